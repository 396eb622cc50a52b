//! What the examples share: the kernel's figures, printing, tables, charts, and checking claims.

mod chart;
mod claims;
mod output;
pub mod process;
mod table;

pub use chart::{Series, chart};
pub use claims::{Claims, conclude};
pub use output::{complain, print_line};
pub use table::{grouped, table};

/// The result of a step that can end an example, with a message for its user.
pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// The manual's pages, so that `cargo test` runs their Rust blocks.
#[cfg(doctest)]
mod docs {
    #[doc = include_str!("../../docs/cancellation.md")]
    mod cancellation {}
    #[doc = include_str!("../../README.md")]
    mod readme {}
    #[doc = include_str!("../../docs/diagnostics.md")]
    mod diagnostics {}
    #[doc = include_str!("../../docs/idioms.md")]
    mod idioms {}
}

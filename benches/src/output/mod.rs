//! Turns samples into the table and the charts.

mod charts;
mod comparison;
mod svg;
mod table;

pub use charts::write_charts;
pub use comparison::{Cell, Comparison};
pub use table::print_table;

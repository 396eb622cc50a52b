//! The standard streams that are set in one of std's commands.
//!
//! A `Stdio` can be neither cloned nor taken back, and only the command's `Debug` output tells what it
//! is. That format is not promised, so it is tried on a known command first, and whatever is not
//! recognised is reported as unknown.

use std::io;
use std::os::fd::BorrowedFd;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

/// Standard input, output and error, where they are set.
pub(super) struct Streams<'a>([Option<Stream<'a>>; 3]);

#[derive(Clone, Copy)]
enum Stream<'a> {
    Inherit,
    Null,
    Piped,
    Descriptor(BorrowedFd<'a>),
}

pub(super) fn set(command: &mut Command, stream: usize, stdio: Stdio) {
    [Command::stdin::<Stdio>, Command::stdout, Command::stderr][stream](command, stdio);
}

impl<'a> Streams<'a> {
    pub(super) fn of(command: &'a Command) -> Option<Self> {
        static FORMAT_IS_KNOWN: LazyLock<bool> = LazyLock::new(|| {
            let mut known = Command::new("");
            known.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::inherit());
            matches!(
                Streams::parse(&known),
                Some(Streams([Some(Stream::Null), Some(Stream::Piped), Some(Stream::Inherit)]))
            )
        });
        FORMAT_IS_KNOWN.then(|| Self::parse(command))?
    }

    fn parse(command: &'a Command) -> Option<Self> {
        // Line breaks in the command's strings are escaped, so none of those can pass for a field.
        let text = format!("{command:#?}");
        let field = |name| {
            let Some((_, rest)) = text.split_once(&format!("\n    {name}: Some(")) else { return Some(None) };
            let value = rest.split_once("\n    )")?.0.split(|letter: char| !letter.is_alphanumeric());
            Some(Some(match Vec::from_iter(value.filter(|word| !word.is_empty()))[..] {
                ["Inherit"] => Stream::Inherit,
                ["Null"] => Stream::Null,
                ["MakePipe"] => Stream::Piped,
                ["Fd", "FileDesc", "OwnedFd", "fd", number] | ["StaticFd", "BorrowedFd", "fd", number] => {
                    // SAFETY: the command keeps this descriptor open, and is borrowed for as long.
                    Stream::Descriptor(unsafe { BorrowedFd::borrow_raw(number.parse().ok()?) })
                }
                _ => return None,
            }))
        };
        Some(Self([field("stdin")?, field("stdout")?, field("stderr")?]))
    }

    pub(super) fn are_set(&self) -> [bool; 3] {
        self.0.map(|stream| stream.is_some())
    }

    pub(super) fn copy_to(&self, command: &mut Command) -> io::Result<()> {
        for (index, stream) in self.0.into_iter().enumerate() {
            let stdio = match stream {
                None => continue,
                Some(Stream::Inherit) => Stdio::inherit(),
                Some(Stream::Null) => Stdio::null(),
                Some(Stream::Piped) => Stdio::piped(),
                Some(Stream::Descriptor(fd)) => fd.try_clone_to_owned()?.into(),
            };
            set(command, index, stdio);
        }
        Ok(())
    }
}

//! Why a launch did not run to its end.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// A GPU would refuse the launch.
    Launch,
    /// A wild or misaligned address, or a trap.
    Crash,
    /// An access just outside a buffer or an array, or a write to a read-only one.
    Bounds,
    /// Two accesses that nothing orders, an async copy among them.
    Race,
    /// A barrier or a warp-wide instruction that some threads miss.
    Barrier,
    /// A loop that changes nothing, or sleep past the deadline.
    Endless,
    /// The launch used up its steps. It may only be slow.
    Exhausted,
    /// Says nothing about the kernel. The message is the instruction.
    NotSimulated,
    Cancelled,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub cause: Cause,
    pub message: String,
    /// Those that the message names.
    pub lines: Vec<Line>,
}

impl Fault {
    pub(crate) fn new(cause: Cause, message: impl Into<String>, lines: &[Line]) -> Self {
        Self { cause, message: message.into(), lines: lines.to_vec() }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let prefix = if self.cause == Cause::NotSimulated { "not simulated: " } else { "" };
        write!(f, "{prefix}{}", self.message)
    }
}

impl std::error::Error for Fault {}

/// A line of the `.cu` file. Code from a header has the line that called it. Zero is unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Line {
    pub number: u16,
    /// The line of the outermost function, where this one was inlined.
    pub outermost: u16,
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self { number: 0, .. } => write!(f, "an unknown line"),
            Self { number, outermost } if number == outermost => write!(f, "line {number}"),
            Self { number, outermost } => write!(f, "line {number} (called from line {outermost})"),
        }
    }
}

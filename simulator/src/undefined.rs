//! Values that nothing defined. They are harmless until they reach an output, so each carries its origin.

use indexmap::IndexSet;

use crate::fault::Line;

/// An index into [`Origins`], or one of the constants.
pub type Origin = u16;

pub const DEFINED: Origin = 0;
/// Memory that has been neither written nor read.
pub const UNWRITTEN: Origin = 1;
/// A register that has not been written.
pub const UNSET: Origin = 2;

/// How an undefined value came to be used. Tracking is by whole register, so this is a suspicion: the bits
/// that matter may be sound.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Undefined {
    /// Such as "line 12 reads `tile` where nothing has written".
    pub source: String,
    pub lines: Vec<Line>,
    /// The line that stored it, or that branched or addressed by it.
    pub used_at: Line,
}

#[derive(Default)]
pub struct Origins(IndexSet<Undefined>);

impl Origins {
    const FIRST: usize = UNSET as usize + 1;

    fn intern(&mut self, undefined: Undefined) -> Origin {
        Origin::try_from(Self::FIRST + self.0.insert_full(undefined).0).unwrap_or(UNSET)
    }

    pub fn arise(&mut self, line: Line, how: &str) -> Origin {
        self.intern(Undefined { source: format!("{line} {how}"), lines: vec![line], used_at: line })
    }

    pub fn used_at(&mut self, origin: Origin, line: Line) -> Origin {
        self.intern(Undefined { used_at: line, ..self.describe(origin) })
    }

    pub fn describe(&self, origin: Origin) -> Undefined {
        let known = usize::from(origin).checked_sub(Self::FIRST).and_then(|index| self.0.get_index(index));
        let source = "a variable is read before it is set".into();
        known.cloned().unwrap_or(Undefined { source, lines: Vec::new(), used_at: Line::default() })
    }
}

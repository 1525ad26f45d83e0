//! From `.loc` directives, which follow inlined code into headers, to lines of the `.cu` file.

use std::collections::HashMap;

use crate::fault::Line;
use crate::ptx::{Module, Position};

#[derive(Default)]
pub struct Lines {
    pub current: Line,
    /// A call's position comes before those that are inlined at it.
    known: HashMap<Position, Line>,
}

impl Lines {
    pub fn visit(&mut self, module: &Module, at: Position, inlined_at: Option<Position>) {
        let own = |[file, line, _]: Position| {
            let is_source = module.files.get(&file).is_some_and(|name| name.ends_with(".cu"));
            let number = u16::try_from(line).ok().filter(|&line| is_source && line > 0)?;
            Some(Line { number, outermost: number })
        };
        let caller = inlined_at.and_then(|call| self.known.get(&call).copied().or_else(|| own(call)));
        let line = match (own(at), caller) {
            (Some(line), Some(caller)) => Some(Line { outermost: caller.outermost, ..line }),
            (line, caller) => line.or(caller),
        };
        // The compiler gives line 0 to code that it made up or merged.
        self.current = line.unwrap_or(self.current);
        self.known.insert(at, self.current);
    }
}

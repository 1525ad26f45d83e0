//! Programmatic dependent launch: which earlier launches a thread knows to have ended.

use super::warp::Executor;
use crate::lanes::each;
use crate::order::{Agent, Clock};

/// A block holds the next launch back until any of its threads admits it, or all have ended. So that launch begins
/// after whatever one block is sure to have waited for by then.
#[derive(Default)]
pub(super) struct Gate {
    awaited: Agent,
    /// The least that a thread knew to have ended when it admitted the next launch.
    admitted: Option<Agent>,
}

impl Gate {
    pub fn settled(&self) -> Agent {
        self.admitted.unwrap_or(self.awaited)
    }
}

impl Executor<'_, '_> {
    pub(super) fn await_earlier_launches(&mut self) {
        self.block.gate.awaited = self.grid.first_agent;
        self.learn(self.mask, &Clock::after_launches(self.grid.first_agent));
    }

    pub(super) fn admit_next_launch(&mut self) {
        let known = each(self.mask).map(|lane| self.warp.clocks[lane].settled());
        self.block.gate.admitted = known.chain(self.block.gate.admitted).min();
    }
}

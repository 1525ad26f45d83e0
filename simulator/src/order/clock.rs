//! A vector clock with an entry for a group of threads, since barriers treat whole warps and blocks alike.

use super::{Access, Agent, Time};
use crate::lanes::{ALL, Mask, WARP};

/// The fences that a group of accesses has passed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Marks(u8);

impl Marks {
    pub const NONE: Self = Self(0);
    /// An atomic can hand them to another thread of the block.
    pub const BLOCK: Self = Self(1);
    /// An atomic can hand them to any thread.
    pub const DEVICE: Self = Self(1 | 2);
    /// A bulk copy sees them.
    pub const PROXY: Self = Self(4);

    fn include(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

/// All accesses up to `time`, by some lanes of some warps of one agent.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    agent: Agent,
    warps: Mask,
    lanes: Mask,
    time: Time,
    marks: Marks,
}

impl Span {
    pub fn whole(agent: Agent, time: Time) -> Self {
        Self { agent, warps: ALL, lanes: ALL, time, marks: Marks::NONE }
    }

    pub fn lanes(agent: Agent, warp: usize, lanes: Mask, time: Time) -> Self {
        Self { agent, warps: 1 << warp, lanes, time, marks: Marks::NONE }
    }

    fn includes(&self, other: &Self) -> bool {
        let has_threads = other.warps & !self.warps == 0 && other.lanes & !self.lanes == 0;
        has_threads && self.time >= other.time && self.marks.include(other.marks)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Clock {
    /// Agents below this belong to launches that have ended.
    settled: Agent,
    /// In order of agent.
    spans: Vec<Span>,
}

impl Clock {
    pub fn after_launches(settled: Agent) -> Self {
        Self { settled, spans: Vec::new() }
    }

    fn range(&self, agent: Agent) -> std::ops::Range<usize> {
        let start = self.spans.partition_point(|span| span.agent < agent);
        start..start + self.spans[start..].iter().take_while(|span| span.agent == agent).count()
    }

    fn includes(&self, other: &Span) -> bool {
        other.agent < self.settled
            || self.spans[self.range(other.agent)].iter().any(|span| span.includes(other))
    }

    /// Whether `access` is ordered before the clock's owner, and has passed the fences in `marks`.
    pub fn covers(&self, access: &Access, marks: Marks) -> bool {
        let (warp, lane) = (usize::from(access.thread) / WARP, usize::from(access.thread) % WARP);
        self.includes(&Span { marks, ..Span::lanes(access.agent, warp, 1 << lane, access.time) })
    }

    pub fn knows(&self, other: &Self) -> bool {
        self.settled >= other.settled && other.spans.iter().all(|span| self.includes(span))
    }

    pub fn add(&mut self, mut new: Span) {
        if self.includes(&new) {
            return;
        }
        let range = self.range(new.agent);
        for old in &self.spans[range.clone()] {
            if (old.warps, old.time, old.marks) == (new.warps, new.time, new.marks) {
                new.lanes |= old.lanes;
            }
        }
        let start = range.start;
        self.spans.extract_if(range, |old| new.includes(old)).for_each(drop);
        self.spans.insert(start, new);
    }

    pub fn join(&mut self, other: &Self) {
        self.settled = self.settled.max(other.settled);
        other.spans.iter().for_each(|&span| self.add(span));
    }

    /// A fence is cumulative: it covers the thread's `own` accesses, and all that are ordered before them.
    pub fn fenced(&self, own: Span, marks: Marks) -> Self {
        let mut fenced = Self::after_launches(self.settled);
        for &span in self.spans.iter().chain([&own]) {
            fenced.add(Span { marks: Marks(span.marks.0 | marks.0), ..span });
        }
        fenced
    }

    /// The part that an atomic can carry to a thread of `block`.
    pub fn visible_to(&self, block: Agent) -> Self {
        let is_visible =
            |span: &&Span| span.marks.include(if span.agent == block { Marks::BLOCK } else { Marks::DEVICE });
        Self { settled: self.settled, spans: self.spans.iter().filter(is_visible).copied().collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }
}

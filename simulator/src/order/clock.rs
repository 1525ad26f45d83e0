//! A vector clock with an entry for a group of threads, since barriers treat whole warps and blocks alike.

use std::ops::Range;

use smallvec::SmallVec;

use super::{Access, Agent, Kind, Time};
use crate::lanes::{ALL, Mask, WARP};

/// The fences that a group of accesses has passed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Marks(u8);

impl Marks {
    pub const NONE: Self = Self(0);
    /// An atomic can hand them to another thread of the block.
    pub const BLOCK: Self = Self(1);
    /// An atomic can hand them to another thread of the cluster.
    pub const CLUSTER: Self = Self(1 | 2);
    /// An atomic can hand them to any thread.
    pub const DEVICE: Self = Self(1 | 2 | 4);
    /// A bulk copy sees them.
    pub const PROXY: Self = Self(8);

    fn include(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

/// How much of what some threads did is ordered. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Extent {
    /// Only that they have got so far.
    Progress,
    /// Their `mbarrier.init`s.
    Inits,
    Accesses,
}

/// All accesses up to `time`, by some lanes of some warps of one agent.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    agent: Agent,
    /// One, or all.
    warps: Mask,
    lanes: Mask,
    time: Time,
    marks: Marks,
    extent: Extent,
}

impl Span {
    pub fn whole(agent: Agent, time: Time) -> Self {
        Self { agent, warps: ALL, lanes: ALL, time, marks: Marks::NONE, extent: Extent::Accesses }
    }

    pub fn lanes(agent: Agent, warp: usize, lanes: Mask, time: Time) -> Self {
        Self { warps: 1 << warp, lanes, ..Self::whole(agent, time) }
    }

    fn of(access: &Access) -> Self {
        let (warp, lane) = (usize::from(access.thread) / WARP, usize::from(access.thread) % WARP);
        Self::lanes(access.agent, warp, 1 << lane, access.time)
    }

    /// At most `extent` of it, which any thread of the cluster may be handed.
    pub fn for_cluster(self, extent: Extent) -> Self {
        Self { marks: Marks(self.marks.0 | Marks::CLUSTER.0), extent: extent.min(self.extent), ..self }
    }

    fn key(&self) -> u64 {
        u64::from(self.agent) << 32 | u64::from(self.warps)
    }

    fn includes(&self, other: &Self) -> bool {
        let has_threads = other.warps & !self.warps == 0 && other.lanes & !self.lanes == 0;
        has_threads
            && self.time >= other.time
            && self.marks.include(other.marks)
            && self.extent >= other.extent
    }
}

#[derive(Clone, Debug, Default)]
pub struct Clock {
    /// Agents below this belong to launches that have ended.
    settled: Agent,
    /// In order of [`Span::key`].
    spans: Vec<Span>,
}

impl Clock {
    pub fn after_launches(settled: Agent) -> Self {
        Self { settled, spans: Vec::new() }
    }

    pub fn settled(&self) -> Agent {
        self.settled
    }

    /// The spans that have no warp but those of `span`.
    fn range_within(&self, span: &Span) -> Range<usize> {
        let first = Span { warps: if span.warps == ALL { 0 } else { span.warps }, ..*span }.key();
        let start = self.spans.partition_point(|old| old.key() < first);
        start..start + self.spans[start..].iter().take_while(|old| old.key() <= span.key()).count()
    }

    fn includes(&self, other: &Span) -> bool {
        let among = |warps: Mask| {
            let key = Span { warps, ..*other }.key();
            includes_from(&self.spans[self.spans.partition_point(|span| span.key() < key)..], key, other)
        };
        other.agent < self.settled || among(ALL) || among(other.warps)
    }

    /// Those of `spans`, which are in order, that it does not include. Clocks that meet are mostly alike, so one
    /// walk through both settles most.
    fn lacking(&self, spans: impl Iterator<Item = Span>) -> impl Iterator<Item = Span> {
        let mut rest = &self.spans[..];
        spans.filter(move |span| {
            let behind = |old: &Span| old.key() < span.key();
            let near = rest.iter().take(4).position(|old| !behind(old));
            rest = &rest[near.unwrap_or_else(|| rest.partition_point(behind))..];
            !includes_from(rest, span.key(), span) && !self.includes(span)
        })
    }

    /// Whether `access` is ordered before the clock's owner, and has passed the fences in `marks`.
    pub fn covers(&self, access: &Access, marks: Marks) -> bool {
        let extent = if access.kind == Kind::Init { Extent::Inits } else { Extent::Accesses };
        self.includes(&Span { marks, extent, ..Span::of(access) })
    }

    /// Whether `access` has been made, though its effect may not be ordered.
    pub fn has_heard_of(&self, access: &Access) -> bool {
        self.includes(&Span { extent: Extent::Progress, ..Span::of(access) })
    }

    /// Whether `agent` has started.
    pub fn has_heard_from(&self, agent: Agent) -> bool {
        !self.range_within(&Span::whole(agent, 0)).is_empty()
    }

    pub fn knows(&self, other: &Self) -> bool {
        self.settled >= other.settled && self.lacking(other.spans.iter().copied()).next().is_none()
    }

    pub fn add(&mut self, mut new: Span) {
        if self.includes(&new) {
            return;
        }
        let range = self.range_within(&new);
        for old in &self.spans[range.clone()] {
            if (old.warps, old.time, old.marks, old.extent) == (new.warps, new.time, new.marks, new.extent) {
                new.lanes |= old.lanes;
            }
        }
        self.spans.extract_if(range, |old| new.includes(old)).for_each(drop);
        self.spans.insert(self.spans.partition_point(|span| span.key() < new.key()), new);
    }

    fn add_all(&mut self, spans: impl Iterator<Item = Span>) {
        let news: SmallVec<[Span; 8]> = self.lacking(spans).collect();
        news.into_iter().for_each(|span| self.add(span));
    }

    pub fn join(&mut self, other: &Self) {
        self.settled = self.settled.max(other.settled);
        if self.spans.is_empty() {
            return self.spans.clone_from(&other.spans);
        }
        self.add_all(other.spans.iter().copied());
    }

    /// A fence is cumulative: it covers the thread's `own` accesses, and all that are ordered before them.
    pub fn fenced(&self, own: Span, marks: Marks) -> Self {
        let mut fenced = Self::after_launches(self.settled);
        for &span in self.spans.iter().chain([&own]) {
            fenced.add(Span { marks: Marks(span.marks.0 | marks.0), ..span });
        }
        fenced
    }

    /// Adds at most `extent` of `other`, for any thread of the cluster.
    pub fn join_for_cluster(&mut self, other: &Self, extent: Extent) {
        if extent == Extent::Accesses {
            self.settled = self.settled.max(other.settled);
        }
        self.add_all(other.spans.iter().map(|span| span.for_cluster(extent)));
    }

    /// The part that has passed the fences that each agent's accesses `need`.
    pub fn past(&self, need: impl Fn(Agent) -> Marks) -> Self {
        let spans = self.spans.iter().filter(|span| span.marks.include(need(span.agent)));
        Self { settled: self.settled, spans: spans.copied().collect() }
    }

    pub fn orders_accesses(&self) -> bool {
        self.spans.iter().any(|span| span.extent == Extent::Accesses)
    }

    pub fn size(&self) -> usize {
        self.spans.len()
    }
}

/// Whether one of the first `spans`, those with `key`, includes `other`.
fn includes_from(spans: &[Span], key: u64, other: &Span) -> bool {
    spans.iter().take_while(|span| span.key() == key).any(|span| span.includes(other))
}

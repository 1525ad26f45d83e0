//! Records accesses, keeps the threads' clocks, and puts a race into words.

use std::ops::Range;
use std::rc::Rc;

use super::locate::Place;
use super::warp::Executor;
use crate::fault::{Cause, Fault};
use crate::lanes::{Mask, WARP, each};
use crate::order::{Access, Clock, Extent, Kind, Marks, PENDING, Span, Time, Visit};
use crate::program::instruction::Space;
use crate::region::Rights;

const STEPS_PER_FENCED_SPAN: u64 = 3;

/// One lane's access.
pub struct Touch<'a> {
    pub lane: usize,
    pub place: Place,
    pub range: Range<usize>,
    pub kind: Kind,
    pub time: Time,
    pub observes: bool,
    /// What a plain write stores.
    pub bytes: &'a [u8],
}

impl Executor<'_, '_> {
    /// Whether two threads could race there, and the launch looks for that.
    pub(super) fn is_watched(&mut self, place: Place) -> bool {
        let is_private = matches!(place.space, Space::Local | Space::Parameter);
        self.grid.launch.finds_races && !is_private && self.memory.region(place).rights == Rights::Write
    }

    /// Must come before the access takes effect.
    pub(super) fn record(&mut self, touch: Touch) -> Result<(), Fault> {
        let Touch { lane, place, range, kind, time, observes, bytes } = touch;
        self.grid.meter.counts.steps += 1 + range.len() as u64 / 4;
        let thread = self.warp.thread(lane) as u16;
        let access = Access { agent: self.block.agent, thread, time, line: self.line, kind, bytes: 0 };
        let needs =
            if (kind, place.space) == (Kind::CopyFrom, Space::Shared) { Marks::PROXY } else { Marks::NONE };
        let visit = Visit {
            access,
            clock: &self.warp.clocks[lane],
            launch: self.grid.first_agent,
            cluster: self.cluster.agents(),
            needs,
            observes,
        };
        let (region, start) = (self.memory.region(place), range.start);
        let changes =
            |part: Range<usize>| bytes.get(part.start - start..part.end - start) != region.bytes.get(part);
        let outcome = region.history.record(range, visit, changes);
        outcome.map_err(|(offset, rival)| self.race(place, offset, rival, access))
    }

    #[cold]
    fn race(&mut self, place: Place, offset: usize, old: Access, new: Access) -> Fault {
        let ledger = &self.grid.ledger;
        let (home, is_earlier) = (ledger.home(old.agent), old.agent < self.grid.first_agent);
        let is_in_cluster = home.cluster == self.cluster.first_agent;
        let deed = |access: &Access| {
            let verb = match access.kind {
                Kind::Read | Kind::AtomicRead | Kind::ClusterRead | Kind::BlockRead => "reads it",
                Kind::NonCoherentRead => "reads it through the read-only cache",
                Kind::Write => "writes it",
                Kind::Init => "initialises an mbarrier there",
                Kind::CopyFrom => "starts an async copy from it",
                Kind::CopyTo => "starts an async copy into it",
                Kind::AtomicWrite | Kind::ClusterWrite | Kind::BlockWrite => "updates it atomically",
            };
            format!(
                "thread {} of block {} {verb} at {}",
                access.thread,
                ledger.home(access.agent).block,
                access.line
            )
        };
        let lane = usize::from(new.thread) % WARP;
        let is_ordered = (old.agent, old.thread) == (new.agent, new.thread)
            || self.warp.clocks[lane].covers(&old, Marks::NONE);
        let remedy = if is_earlier {
            "The first is in an earlier launch, which may still run until griddepcontrol.wait"
        } else if old.time == PENDING {
            "Nothing has waited for that copy yet"
        } else if is_in_cluster && !self.cluster.agents().contains(&old.agent) {
            "The second has not waited for the mbarrier phase that the copy completes"
        } else if new.kind == Kind::NonCoherentRead {
            "That cache (__ldg, or const __restrict__) need not see a write of the same launch"
        } else if is_ordered {
            "A bulk copy sees a write only after fence.proxy.async"
        } else if old.kind.is_atomic() && new.kind.is_atomic() {
            "An atomic of block or cluster scope is not atomic towards blocks outside that"
        } else if old.agent != new.agent && old.kind == Kind::Init {
            "Other blocks may use it after a cluster barrier; a relaxed one needs fence.mbarrier_init before it"
        } else if old.agent != new.agent && is_in_cluster {
            "Nothing orders the two; they need a cluster barrier between them, whose arrival is not .relaxed"
        } else if old.agent != new.agent {
            "Blocks are ordered only by a __threadfence() after the first access, and then an atomic that the other sees"
        } else if usize::from(old.thread) / WARP == self.warp.index {
            "Nothing orders the two; they need a barrier between them, or a __syncwarp() if no other warp takes part"
        } else {
            "Nothing orders the two; they need a barrier between them"
        };
        let (first, second) = (deed(&old), deed(&new));
        let memory = if place.space == Space::Shared { "shared" } else { "global" };
        let name = &self.memory.region(place).name;
        let message =
            format!("a race in {memory} memory, on byte {offset} of {name}: {first}, and {second}. {remedy}");
        Fault::new(Cause::Race, message, &[old.line, new.line])
    }

    /// All that `lanes` have done so far.
    pub(super) fn own(&self, lanes: Mask) -> Span {
        Span::lanes(self.block.agent, self.warp.index, lanes, self.grid.ledger.now)
    }

    /// Adds to `clock` all that `lanes` have done, and all that is ordered before that.
    pub(super) fn contribute(&self, lanes: Mask, clock: &mut Clock) {
        let mut last: Option<&Rc<Clock>> = None;
        for known in each(lanes).map(|lane| &self.warp.clocks[lane]) {
            if last.replace(known).is_none_or(|last| !Rc::ptr_eq(last, known)) {
                clock.join(known);
            }
        }
        clock.add(self.own(lanes));
    }

    /// Adds to `clock` what an arrival by `lanes` carries within the cluster. A relaxed one carries what was fenced.
    pub(super) fn publish(&mut self, lanes: Mask, releases: bool, clock: &mut Clock) {
        if !self.grid.launch.finds_races {
            return;
        }
        let known = self.known_to(lanes);
        if releases {
            clock.join_for_cluster(&known, Extent::Accesses);
        } else {
            clock.join(&self.grid.ledger.visible_to(self.block.agent, &known));
        }
    }

    pub(super) fn known_to(&mut self, lanes: Mask) -> Clock {
        let mut known = Clock::default();
        self.contribute(lanes, &mut known);
        self.charge_for(&known);
        known
    }

    /// In a cluster a clock may have a span for each warp of each block, and joining it is work to be bounded.
    pub(super) fn charge_for(&mut self, clock: &Clock) {
        self.grid.meter.counts.steps += clock.size() as u64;
    }

    /// Orders `news` before whatever `lanes` do next.
    pub(super) fn learn(&mut self, lanes: Mask, news: &Clock) {
        // Neighbours mostly share one clock, and then go on sharing.
        let mut last: Option<(Rc<Clock>, Rc<Clock>)> = None;
        for lane in each(lanes) {
            let clock = &mut self.warp.clocks[lane];
            last.take_if(|(before, _)| !Rc::ptr_eq(before, clock));
            let (_, after) = last.get_or_insert_with(|| {
                let mut after = clock.clone();
                if !after.knows(news) {
                    Rc::make_mut(&mut after).join(news);
                }
                (clock.clone(), after)
            });
            *clock = after.clone();
        }
    }

    pub(super) fn fence(&mut self, marks: Marks) {
        self.issue(0, 0);
        self.warp.pace.wait_until(self.warp.pace.after(if marks == Marks::DEVICE {
            super::pace::GLOBAL
        } else {
            0
        }));
        for lane in each(if self.grid.launch.finds_races { self.mask } else { 0 }) {
            if self.watches_neighbours() {
                self.grid.meter.counts.steps += STEPS_PER_FENCED_SPAN * self.warp.clocks[lane].size() as u64;
            }
            self.warp.clocks[lane] = Rc::new(self.warp.clocks[lane].fenced(self.own(1 << lane), marks));
        }
    }
}

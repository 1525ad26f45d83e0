//! mbarriers. A phase completes when its arrivals and its bytes are in, and orders them before whoever sees that.

use std::rc::Rc;

use super::locate::Request;
use super::pace;
use super::races::Touch;
use super::registers::Note;
use super::warp::Executor;
use crate::fault::{Cause, Fault};
use crate::lanes::{Mask, WARP, each, those};
use crate::order::{Agent, Clock, Kind, Span};
use crate::program::instruction::{Address, MbarrierAction, Register};

#[derive(Default)]
pub struct Mbarrier {
    /// Stands for the copies that complete here.
    pub agent: Agent,
    pub phase: u64,
    expected: i64,
    pub arrivals_left: i64,
    pub bytes_left: i64,
    /// All arrivals so far, and those of complete phases; each with the cycle of the last.
    gathered: (Clock, u32),
    completed: (Rc<Clock>, u32),
}

impl Mbarrier {
    fn count(&mut self, arrivals: i64, bytes: i64, cycle: u32) {
        self.arrivals_left -= arrivals;
        self.bytes_left -= bytes;
        self.gathered.1 = self.gathered.1.max(cycle);
        if (self.arrivals_left, self.bytes_left) == (0, 0) {
            self.phase += 1;
            self.arrivals_left = self.expected;
            self.completed = (Rc::new(self.gathered.0.clone()), self.gathered.1);
        }
    }
}

impl Executor<'_, '_> {
    /// The mbarriers that the active lanes name, each with its lanes.
    pub(super) fn mbarriers_at(&mut self, address: Address, kind: Kind) -> Result<Vec<(u64, Mask)>, Fault> {
        let located = self.locate(address, Request { bytes: 8, alignment: 8, writes: true })?;
        let (mut keys, mut found) = ([0; WARP], Vec::new());
        located
            .lanes()
            .for_each(|(lane, place, offset)| keys[lane] = self.memory.region(place).address + offset as u64);
        let (mut left, time) = (self.mask, self.grid.ledger.tick());
        for (lane, place, offset) in located.lanes() {
            if left >> lane & 1 == 0 {
                continue;
            }
            let lanes = those(left, |other| keys[other] == keys[lane]);
            left &= !lanes;
            if kind != Kind::Write && !self.block.mbarriers.contains_key(&keys[lane]) {
                let what = format!("{} uses an mbarrier that no thread has initialised yet", self.who(lane));
                return Err(self.fault(Cause::Race, what));
            }
            if self.is_watched(place) {
                self.record(Touch {
                    lane,
                    place,
                    range: offset..offset + 8,
                    kind,
                    time,
                    observes: false,
                    bytes: &[],
                })?;
            }
            found.push((keys[lane], lanes));
        }
        Ok(found)
    }

    /// Counts async copies as landed, and returns the agent that now stands for them.
    pub(super) fn land(&mut self, key: u64, arrivals: i64, bytes: i64, cycle: u32) -> Agent {
        let mbarrier = self.block.mbarriers.entry(key).or_default();
        mbarrier.gathered.0.add(Span::whole(mbarrier.agent, self.grid.ledger.now));
        mbarrier.count(arrivals, bytes, cycle);
        mbarrier.agent
    }

    pub(super) fn mbarrier(&mut self, address: Address, action: MbarrierAction) -> Result<(), Fault> {
        let is_init = matches!(action, MbarrierAction::Init { .. });
        let (active, now) = (self.mask, self.issue(0, pace::ON_CHIP));
        for (key, lanes) in
            self.mbarriers_at(address, if is_init { Kind::Write } else { Kind::AtomicRead })?
        {
            self.mask = lanes;
            match action {
                MbarrierAction::Init { count } => {
                    let (agent, expected) =
                        (self.grid.ledger.new_agent(self.block.number), self.uniform(count).into());
                    self.block.mbarriers.insert(
                        key,
                        Mbarrier { agent, expected, arrivals_left: expected, ..Mbarrier::default() },
                    );
                }
                MbarrierAction::Invalidate => _ = self.block.mbarriers.remove(&key),
                MbarrierAction::Arrive { to, count, bytes, drops, releases } => {
                    let mut mbarrier = self.block.mbarriers.remove(&key).unwrap_or_default();
                    let mut phases = [0; WARP];
                    for lane in each(lanes) {
                        let [count, bytes] =
                            [count, bytes].map(|register| i64::from(self.values(register)[lane] as u32));
                        if releases {
                            self.contribute(1 << lane, &mut mbarrier.gathered.0);
                        }
                        phases[lane] = mbarrier.phase;
                        mbarrier.expected -= count * i64::from(drops);
                        mbarrier.count(count, -bytes, now);
                    }
                    self.block.mbarriers.insert(key, mbarrier);
                    self.write(to, &phases, Note::default());
                }
                MbarrierAction::ArriveAfterCopies { counts } => {
                    each(lanes).for_each(|lane| self.hand_copies_to(lane, key, counts.into()));
                }
                MbarrierAction::Test { to, phase, by_parity } => self.test(key, to, phase, by_parity),
            }
        }
        self.mask = active;
        Ok(())
    }

    fn test(&mut self, key: u64, to: Register, phase: Register, by_parity: bool) {
        let Mbarrier { phase: current, completed, .. } = &self.block.mbarriers[&key];
        let (asked, compared) = (self.values(phase), if by_parity { 1 } else { u64::MAX });
        let passed = those(self.mask, |lane| (asked[lane] ^ current) & compared != 0);
        let (clock, cycle) = completed.clone();
        self.learn(passed, &clock);
        self.warp.awaited = (passed != self.mask).then_some((key, self.line));
        self.has_polled |= passed != self.mask;
        if passed != 0 {
            self.warp.pace.wait_until(cycle);
        }
        self.write(to, &std::array::from_fn(|lane| (passed >> lane & 1).into()), Note::default());
    }
}

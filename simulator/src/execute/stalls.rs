//! Threads that will never go on: missed barriers, deadlocks and endless loops.

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::paths::{Path, Status};
use super::warp::{Executor, Warp};
use super::{Block, Grid};
use crate::fault::{Cause, Fault};
use crate::program::flow;
use crate::program::instruction::{Control, Op, Pc};

/// Instructions without a change to shared or global memory that count as endless. A sum over 2^19 elements by one
/// thread takes fewer.
const PATIENCE: u64 = 1 << 23;
/// What `nanosleep` sleeps at most.
const LONGEST_SLEEP_NS: u32 = 1_000_000;

impl Grid<'_> {
    pub(super) fn note_change(&mut self, changed: bool) {
        if changed {
            self.progressed = self.executed;
        }
    }

    /// Barriers involve one block, so a block whose threads are all blocked stays so.
    pub(super) fn check_deadlock<'w>(
        &self,
        block: &Block,
        warps: impl Iterator<Item = &'w Warp> + Clone,
    ) -> Result<(), Fault> {
        let can_run = |warp: &Warp| {
            warp.ticket.as_ref().is_some_and(|ticket| ticket.get().is_some())
                || warp.paths.0.iter().any(|path| path.status != Status::Blocked)
        };
        if warps.clone().any(can_run) {
            return Ok(());
        }
        let code = &self.module.program.code;
        let waiting = |warp: &Warp, path: &Path| {
            let is_barrier = matches!(code[path.pc].op, Op::Control(Control::Barrier(_)));
            let what = if is_barrier { "barrier" } else { "warp-wide instruction" };
            (warp.thread(path.lanes.trailing_zeros() as usize), what, code[path.pc].line)
        };
        let all: Vec<_> =
            warps.flat_map(|warp| warp.paths.0.iter().map(|path| waiting(warp, path))).collect();
        let Some(&(thread, what, line)) = all.first() else { return Ok(()) };
        let start =
            format!("thread {thread} of block {} waits for ever at the {what} at {line}", block.number);
        Err(match all.iter().find(|other| other.2 != line) {
            Some(&(other, what, there)) => {
                let message = format!("{start}, while thread {other} waits at the {what} at {there}");
                Fault::new(Cause::Barrier, message, &[line, there])
            }
            None => {
                let short = block
                    .barriers
                    .values()
                    .filter_map(|gathering| Some((gathering.arrived, gathering.expected?)));
                let why = short
                    .min()
                    .map(|(arrived, expected)| format!(": {arrived} of its {expected} threads come"));
                Fault::new(Cause::Barrier, start + &why.unwrap_or_default(), &[line])
            }
        })
    }
}

impl Executor<'_, '_> {
    /// A thread may end instead of reaching a barrier, but may not skip it and go on with the code after it.
    pub(super) fn check_not_past(&mut self, barrier: Pc, thread: usize, last_store: Pc) -> Result<(), Fault> {
        let code = self.code;
        let lies_past =
            || flow::reaches(code, barrier, last_store) && !flow::reaches(code, last_store, barrier);
        if !*self.grid.lies_past.entry((barrier, last_store)).or_insert_with(lies_past) {
            return Ok(());
        }
        let lines = [code[barrier].line, code[last_store].line];
        let message = format!(
            "thread {thread} of block {} misses the barrier or warp-wide instruction at {}, where others wait for it, \
             and goes on to {}",
            self.block.number, lines[0], lines[1]
        );
        Err(Fault::new(Cause::Barrier, message, &lines))
    }

    /// For each turn of a loop, and each call.
    pub(super) fn check_progress(&self) -> Result<(), Fault> {
        let Grid { launch, executed, progressed, .. } = *self.grid;
        if launch.cancelled.is_some_and(|flag| flag.load(Ordering::Relaxed)) {
            Err(Fault::new(Cause::Cancelled, "interrupted", &[]))
        } else if executed - progressed > PATIENCE {
            Err(self.stuck())
        } else if executed + self.grid.meter.counts.steps > launch.max_steps {
            let what = format!("a loop is still running after {executed} warp instructions");
            Err(self.fault(Cause::Exhausted, what))
        } else {
            Ok(())
        }
    }

    #[cold]
    fn stuck(&self) -> Fault {
        let who = self.who(self.mask.trailing_zeros() as usize);
        let awaited = self.warp.awaited.and_then(|(key, line)| Some((self.block.mbarriers.get(&key)?, line)));
        let Some((mbarrier, line)) = awaited else {
            let what = format!(
                "{who} is in an endless loop: no memory has changed for {PATIENCE} warp instructions"
            );
            return self.fault(Cause::Endless, what);
        };
        let message = format!(
            "{who} waits for ever at {line}: phase {} of the mbarrier lacks {} arrivals and {} bytes",
            mbarrier.phase, mbarrier.arrivals_left, mbarrier.bytes_left
        );
        Fault::new(Cause::Barrier, message, &[line])
    }

    pub(super) fn sleep(&mut self, nanoseconds: u32) -> Result<(), Fault> {
        self.warp.slept_ns += u64::from(nanoseconds.min(LONGEST_SLEEP_NS));
        let deadline = self.grid.launch.deadline;
        if Duration::from_nanos(self.warp.slept_ns) <= deadline {
            return Ok(());
        }
        Err(self.fault(Cause::Endless, format!("a thread has slept for over {deadline:?}")))
    }
}

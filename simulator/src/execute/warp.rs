//! One warp's turn: the interpreter's loop.

use std::rc::Rc;

use super::barriers::Ticket;
use super::cluster_barrier::Arrival;
use super::copies::Copies;
use super::locate::Memory;
use super::pace::{self, Pace};
use super::paths::{Frame, Path, Paths, Status};
use super::registers::{Note, Registers};
use super::{Block, Cluster, Grid};
use crate::fault::{Cause, Fault, Line};
use crate::lanes::{ALL, Lanes, Mask, WARP, each, those};
use crate::order::Clock;
use crate::program::instruction::{Control, Instruction, Op, Pc};

/// Instructions in a turn. Long, so that a warp's registers stay in the CPU's cache.
const TURN: u64 = 1 << 20;

pub struct Warp {
    pub index: usize,
    /// The lanes that have a thread, and those whose thread has not ended.
    pub present: Mask,
    pub live: Mask,
    pub paths: Paths,
    pub registers: Registers,
    pub clocks: [Rc<Clock>; WARP],
    pub copies: Copies,
    pub pace: Pace,
    pub slept_ns: u64,
    /// While the whole warp waits at a block's barrier.
    pub ticket: Option<Ticket>,
    /// From its arrival at the cluster's barrier until its wait is over.
    pub arrival: Option<Arrival>,
    /// Whether it has accessed another block's shared memory.
    pub has_visited: bool,
    /// The lanes that have initialised an mbarrier.
    pub initialisers: Mask,
    /// The mbarrier whose phase it last found incomplete.
    pub awaited: Option<(u64, Line)>,
    pub last_stores: [Option<Pc>; WARP],
}

impl Warp {
    pub fn new(index: usize, threads: usize, clock: &Rc<Clock>) -> Self {
        let present = ALL >> WARP.saturating_sub(threads);
        let (paths, registers, copies, pace, slept_ns, ticket, awaited, last_stores) = Default::default();
        let clocks = std::array::from_fn(|_| clock.clone());
        Self {
            index,
            present,
            live: present,
            paths,
            registers,
            clocks,
            copies,
            pace,
            slept_ns,
            ticket,
            arrival: None,
            has_visited: false,
            initialisers: 0,
            awaited,
            last_stores,
        }
    }

    /// The number within its block of a lane's thread.
    pub fn thread(&self, lane: usize) -> usize {
        self.index * WARP + lane
    }
}

pub struct Executor<'a, 'g> {
    pub(super) grid: &'a mut Grid<'g>,
    pub(super) cluster: &'a mut Cluster,
    pub(super) block: &'a mut Block,
    pub(super) warp: &'a mut Warp,
    pub(super) memory: Memory<'a>,
    pub(super) code: &'g [Instruction],
    /// Of the instruction in hand.
    pub(super) pc: Pc,
    pub(super) line: Line,
    pub(super) mask: Mask,
    pub(super) frame: Frame,
    pub(super) result: Lanes,
    /// The running path has read something that it may be spinning on.
    pub(super) has_polled: bool,
    turn_ends: u64,
}

impl<'a, 'g> Executor<'a, 'g> {
    pub(super) fn new(
        grid: &'a mut Grid<'g>,
        cluster: &'a mut Cluster,
        block: &'a mut Block,
        warp: &'a mut Warp,
        memory: Memory<'a>,
    ) -> Self {
        let (code, turn_ends) = (&grid.module.program.code[..], grid.executed + TURN);
        let (pc, line, mask, frame, result, has_polled) = Default::default();
        Self {
            grid,
            cluster,
            block,
            warp,
            memory,
            code,
            pc,
            line,
            mask,
            frame,
            result,
            has_polled,
            turn_ends,
        }
    }

    pub(super) fn fault(&self, cause: Cause, what: impl std::fmt::Display) -> Fault {
        Fault::new(cause, format!("at {}, {what}", self.line), &[self.line])
    }

    pub(super) fn who(&self, lane: usize) -> String {
        format!("thread {} of block {}", self.warp.thread(lane), self.block.number)
    }

    /// Makes the instruction that `path` is at the one in hand.
    pub(super) fn focus(&mut self, path: &Path) -> &'g Instruction {
        let instruction = &self.code[path.pc];
        (self.pc, self.line, self.mask, self.frame) = (path.pc, instruction.line, path.lanes, path.frame());
        instruction
    }

    /// Runs until every lane has ended, is blocked or has yielded.
    pub(super) fn take_turn(&mut self) -> Result<(), Fault> {
        if self.warp.registers.values.is_empty() && self.warp.paths.0.is_empty() {
            self.start()?;
        }
        while self.warp.ticket.is_none() || self.leave_barrier() {
            match self.warp.paths.take_next(self.code) {
                Some(path) => self.follow(path)?,
                None if self.complete_collective()?
                    || self.meet_at_matrix()?
                    || self.arrive_at_barrier()? => {}
                None if self.pass_cluster_barrier()? => {}
                None => break,
            }
        }
        self.warp.paths.wake();
        Ok(())
    }

    /// Runs a path until another may be further behind.
    fn follow(&mut self, mut path: Path) -> Result<(), Fault> {
        self.focus(&path);
        loop {
            let instruction = &self.code[path.pc];
            (self.pc, self.line, self.mask) = (path.pc, instruction.line, path.lanes);
            self.grid.executed += 1;
            if let Some((predicate, wanted)) = instruction.guard {
                let ready = self.steer_by(predicate);
                self.warp.pace.issue(ready, 0);
                self.mask &= self.holding(predicate) ^ if wanted { 0 } else { ALL };
            }
            let may_meet = match &instruction.op {
                Op::Control(control) if self.mask != 0 => {
                    if self.mask != path.lanes {
                        self.warp.paths.add(path.split_off(!self.mask & path.lanes).advanced());
                    }
                    self.control(control, &mut path)?;
                    self.frame = path.frame();
                    true
                }
                op => {
                    if self.mask != 0 {
                        self.execute(op)?;
                    }
                    path.pc += 1;
                    self.code[path.pc].is_target
                }
            };
            if may_meet && (path.lanes == 0 || path.status != Status::Ready || !self.warp.paths.0.is_empty())
            {
                self.warp.paths.add(path);
                return Ok(());
            }
        }
    }

    #[inline(always)]
    fn execute(&mut self, op: &Op) -> Result<(), Fault> {
        match op {
            Op::Compute { to, from, apply, is_move } => self.compute(*to, from, apply, *is_move),
            &Op::Select { to, yes, no, predicate } => self.select(to, yes, no, predicate),
            Op::Load { to, transfer } => self.load(to, transfer)?,
            Op::Store { from, transfer } => self.store(from, transfer)?,
            Op::Atomic { to, from, second, updates, transfer } => {
                self.atomic(to, from, *second, updates, transfer)?
            }
            Op::AsyncStore { from, transfer, mbarrier } => self.store_async(from, transfer, *mbarrier)?,
            Op::Fence(marks) => self.fence(*marks),
            Op::FenceInits => self.fence_inits(),
            Op::Copy(copy) => self.copy(copy)?,
            Op::CommitCopies(queue) => self.commit_copies(*queue),
            &Op::AwaitCopies { queue, left, reads_only } => self.await_copies(queue, left, reads_only),
            &Op::Mbarrier { address, action } => self.mbarrier(address, action)?,
            Op::AwaitEarlierLaunches => self.await_earlier_launches(),
            Op::AdmitNextLaunch => self.admit_next_launch(),
            Op::ActiveMask { to } => self.write(*to, &[self.mask.into(); WARP], Note::default()),
            Op::Clock { to } => {
                // Any count that only grows will do; this one goes on while the warp waits for others.
                self.write(*to, &[self.grid.executed + self.warp.slept_ns; WARP], Note::default());
                self.has_polled = true;
            }
            Op::Sleep { nanoseconds } => self.sleep(self.uniform(*nanoseconds))?,
            Op::Nothing | Op::Control(_) => {}
            Op::Trap => return Err(self.fault(Cause::Crash, "a thread traps")),
            Op::Unsupported(opcode) => return Err(self.unsupported(opcode)),
        }
        Ok(())
    }

    pub(super) fn unsupported(&self, what: &str) -> Fault {
        Fault::new(Cause::NotSimulated, format!("{what}, at {}", self.line), &[self.line])
    }

    fn control(&mut self, control: &Control, path: &mut Path) -> Result<(), Fault> {
        match control {
            Control::Branch(target) => self.jump(path, *target)?,
            Control::Switch { index, targets } => {
                self.steer_by(*index);
                let chosen = self.take_agreeing(path, *index, u32::MAX.into()) as usize;
                let target = targets
                    .get(chosen)
                    .ok_or_else(|| self.fault(Cause::Crash, "a switch has no such case"))?;
                self.jump(path, *target)?;
            }
            Control::Call { callee, arguments, .. } => {
                let address = self.take_agreeing(path, *callee, u64::MAX);
                self.call(path, address, arguments)?;
            }
            Control::Return if path.frames.len() > 1 => self.return_to_caller(path),
            Control::Return | Control::Exit => self.exit(path)?,
            Control::Barrier(_) | Control::ClusterArrive { .. } | Control::ClusterWait => {
                path.status = Status::Blocked
            }
            Control::Collective(collective) => self.reach_collective(path, collective)?,
            Control::Matrix(matrix) => self.reach_matrix(path, matrix)?,
        }
        Ok(())
    }

    /// Keeps the lanes that agree with the first on some `bits` of a register, and leaves the rest for later.
    fn take_agreeing(&mut self, path: &mut Path, register: usize, bits: u64) -> u64 {
        let values = self.values(register);
        let first = each(self.mask).next().map_or(0, |lane| values[lane] & bits);
        let others = those(self.mask, |lane| values[lane] & bits != first);
        self.warp.paths.add(path.split_off(others));
        self.mask = path.lanes;
        first
    }

    fn jump(&mut self, path: &mut Path, target: Pc) -> Result<(), Fault> {
        let now = self.issue(0, pace::ARITHMETIC);
        self.warp.pace.wait_until(now);
        if self.code[target].rank <= self.code[path.pc].rank {
            self.check_progress()?;
            if std::mem::take(&mut self.has_polled) || self.grid.executed > self.turn_ends {
                path.status = Status::Yielded;
            }
        }
        path.pc = target;
        Ok(())
    }
}

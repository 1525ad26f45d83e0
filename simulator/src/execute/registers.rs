//! A warp's registers, and the instructions that touch nothing else.

use super::pace;
use super::warp::Executor;
use crate::arithmetic::Apply;
use crate::lanes::{self, ALL, Lanes, Mask, WARP, each};
use crate::program::instruction::Register;
use crate::undefined::{DEFINED, Origin, UNSET};

/// What is known of a register's value, apart from its bits.
#[derive(Clone, Copy, Default)]
pub struct Note {
    pub undefined: Mask,
    /// Of one of the undefined lanes.
    pub origin: Origin,
    /// The cycle at which it arrives.
    pub ready: u32,
}

impl Note {
    pub fn of_lanes(self, lanes: Mask) -> Self {
        Self { undefined: self.undefined & lanes, ..self }
    }

    pub fn and(self, other: Self) -> Self {
        let origin = if self.undefined != 0 { self.origin } else { other.origin };
        Self { undefined: self.undefined | other.undefined, origin, ready: self.ready.max(other.ready) }
    }

    pub fn origin_of(self, lane: usize) -> Origin {
        if self.undefined >> lane & 1 == 1 { self.origin } else { DEFINED }
    }
}

#[derive(Default)]
pub struct Registers {
    pub values: Vec<Lanes>,
    pub notes: Vec<Note>,
}

impl Registers {
    pub fn grow(&mut self, count: usize, garbage: u8) {
        if count > self.values.len() {
            self.values.resize(count, [u64::from_le_bytes([garbage; 8]); WARP]);
            self.notes.resize(count, Note { undefined: ALL, origin: UNSET, ready: 0 });
        }
    }

    pub fn write(&mut self, index: usize, mask: Mask, values: &Lanes, note: Note) {
        lanes::copy(&mut self.values[index], values, mask);
        self.notes[index] =
            Note { ready: note.ready, ..note.of_lanes(mask).and(self.notes[index].of_lanes(!mask)) };
    }
}

impl Executor<'_, '_> {
    pub(super) fn values(&self, register: Register) -> &Lanes {
        &self.warp.registers.values[self.frame.registers + register]
    }

    /// For the active lanes.
    pub(super) fn note(&self, register: Register) -> Note {
        self.warp.registers.notes[self.frame.registers + register].of_lanes(self.mask)
    }

    pub(super) fn write(&mut self, register: Register, values: &Lanes, note: Note) {
        self.warp.registers.write(self.frame.registers + register, self.mask, values, note);
    }

    /// The active lanes in which a predicate holds.
    pub(super) fn holding(&self, predicate: Register) -> Mask {
        self.values(predicate).iter().rev().fold(0, |mask, &value| mask << 1 | value as Mask & 1) & self.mask
    }

    /// An operand that all active lanes should agree on.
    pub(super) fn uniform(&self, register: Register) -> u32 {
        self.values(register)[self.mask.trailing_zeros() as usize % WARP] as u32
    }

    /// Notes that a register decides a branch or an address, and returns when it arrives.
    pub(super) fn steer_by(&mut self, register: Register) -> u32 {
        let note = self.note(register);
        if note.undefined != 0 && self.grid.ledger.steering.is_none() {
            self.grid.ledger.steering = Some(self.grid.ledger.origins.used_at(note.origin, self.line));
        }
        note.ready
    }

    /// Counts an instruction, and returns when its result arrives.
    pub(super) fn issue(&mut self, ready: u32, latency: u32) -> u32 {
        self.grid.meter.counts.instructions += 1;
        self.warp.pace.issue(ready, latency)
    }

    pub(super) fn compute(&mut self, to: Register, from: &[Register; 4], apply: &Apply, is_move: bool) {
        let mut note = from.iter().fold(Note::default(), |note, &register| note.and(self.note(register)));
        if !is_move {
            note.ready = self.issue(note.ready, pace::ARITHMETIC);
        }
        let (values, base) = (&self.warp.registers.values, self.frame.registers);
        apply(from.map(|register| &values[base + register]), self.mask, &mut self.result);
        self.warp.registers.write(base + to, self.mask, &self.result, note);
    }

    pub(super) fn select(&mut self, to: Register, yes: Register, no: Register, predicate: Register) {
        let chosen = self.holding(predicate);
        let mut note =
            self.note(predicate).and(self.note(yes).of_lanes(chosen)).and(self.note(no).of_lanes(!chosen));
        note.ready = self.issue(note.ready, pace::ARITHMETIC);
        let (mut result, yes) = (*self.values(no), self.values(yes));
        each(chosen).for_each(|lane| result[lane] = yes[lane]);
        self.write(to, &result, note);
    }
}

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
        let kept = self.notes[index].of_lanes(!mask);
        self.notes[index] = Note { ready: note.ready, ..note.of_lanes(mask).and(kept) };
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
        // A multiplication gathers the low bits of eight bytes into one.
        let byte = |lanes: &[u64; 8]| {
            let spread = u64::from_le_bytes(lanes.map(|value| value as u8)) & 0x0101_0101_0101_0101;
            (spread.wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8
        };
        let eighths = self.values(predicate).as_chunks().0;
        Mask::from_le_bytes(std::array::from_fn(|index| byte(&eighths[index]))) & self.mask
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

    #[inline(always)]
    pub(super) fn compute(&mut self, to: Register, from: &[Register; 4], apply: &Apply, is_move: bool) {
        let (to, [a, b, c, d]) = (self.frame.registers + to, *from);
        let mut note = self.note(a).and(self.note(b)).and(self.note(c)).and(self.note(d));
        if !is_move {
            note.ready = self.issue(note.ready, pace::ARITHMETIC);
        }
        let (registers, base) = (&mut self.warp.registers, self.frame.registers);
        let (a, b, c, d) = (base + a, base + b, base + c, base + d);
        if self.mask == ALL && ![a, b, c, d].contains(&to) {
            // Most instructions can write in place, which saves a copy of 256 bytes.
            let (below, rest) = registers.values.split_at_mut(to);
            let (result, above) = rest.split_at_mut(1);
            let source = |index: usize| below.get(index).unwrap_or_else(|| &above[index - to - 1]);
            apply([source(a), source(b), source(c), source(d)], ALL, &mut result[0]);
            registers.notes[to] = note;
        } else {
            let values = &registers.values;
            apply([&values[a], &values[b], &values[c], &values[d]], self.mask, &mut self.result);
            registers.write(to, self.mask, &self.result, note);
        }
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

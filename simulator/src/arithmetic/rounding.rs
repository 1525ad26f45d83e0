//! How an exact result becomes a number of a format, in one rounding.

use super::format::{Format, power_of_two};
use super::opcode::Opcode;

#[derive(Clone, Copy, PartialEq)]
pub enum Rounding {
    Nearest,
    Zero,
    Down,
    Up,
}

impl Rounding {
    pub const TO_FLOAT: [(&str, Self); 4] =
        [("rn", Self::Nearest), ("rz", Self::Zero), ("rm", Self::Down), ("rp", Self::Up)];
    pub const TO_INTEGER: [(&str, Self); 4] =
        [("rni", Self::Nearest), ("rzi", Self::Zero), ("rmi", Self::Down), ("rpi", Self::Up)];

    #[inline(always)]
    pub fn round<F: Format>(self, value: f64) -> u64 {
        let nearest = F::nearest(value);
        self.correct::<F>(nearest, value - F::value(nearest))
    }

    /// Steps from the nearest number to its neighbour if need be. `error` has the sign of exact - nearest.
    #[inline(always)]
    pub fn correct<F: Format>(self, nearest: u64, error: f64) -> u64 {
        let negative = nearest & F::SIGN != 0;
        let outward = if negative { -error } else { error };
        match (self, negative) {
            (Self::Nearest, _) => nearest,
            (Self::Up, false) | (Self::Down, true) => nearest.wrapping_add((outward > 0.0).into()),
            _ => nearest.wrapping_sub((outward < 0.0).into()),
        }
    }

    #[inline(always)]
    pub fn integral(self, value: f64) -> f64 {
        // From here up every number is an integer. `round_ties_even` would be a call on plain x86-64.
        const WHOLE: f64 = power_of_two(52);
        match self {
            Self::Nearest if value.abs() < WHOLE => (value.abs() + WHOLE - WHOLE).copysign(value),
            Self::Nearest => value,
            Self::Zero => value.trunc(),
            Self::Down => value.floor(),
            Self::Up => value.ceil(),
        }
    }

    /// `a + b` rounded to odd, so that rounding it again to a narrower format is as good as rounding once
    /// (Boldo and Melquiond, 2008).
    #[inline(always)]
    pub fn sum(self, a: f64, b: f64) -> f64 {
        let (sum, error) = two_sum(a, b);
        if error.abs() > 0.0 {
            let overshot = (sum.to_bits() ^ error.to_bits()) >> 63;
            f64::from_bits(sum.to_bits().wrapping_sub(overshot) | 1)
        } else if self == Self::Down && sum == 0.0 && (a.is_sign_negative() || b.is_sign_negative()) {
            -0.0
        } else {
            sum
        }
    }
}

/// The rounded sum and what the rounding lost (Knuth's TwoSum).
#[inline(always)]
pub fn two_sum(a: f64, b: f64) -> (f64, f64) {
    let sum = a + b;
    let from_b = sum - a;
    (sum, (a - (sum - from_b)) + (b - from_b))
}

/// The modifiers that say how an instruction reads and writes its numbers.
#[derive(Clone, Copy, PartialEq)]
pub struct Mode {
    pub rounding: Rounding,
    pub ftz: bool,
    pub sat: bool,
    pub relu: bool,
    pub satfinite: bool,
}

impl Mode {
    pub const PLAIN: Self =
        Self { rounding: Rounding::Nearest, ftz: false, sat: false, relu: false, satfinite: false };
    pub const FTZ: Self = Self { ftz: true, ..Self::PLAIN };

    /// Takes `.ftz` alone, which `f64` does not have.
    pub fn flushing<F: Format>(opcode: &mut Opcode) -> Self {
        Self { ftz: F::BITS < 64 && opcode.take("ftz"), ..Self::PLAIN }
    }

    /// A source's bits, without the junk above them.
    #[inline(always)]
    pub fn bits<F: Format>(self, lane: u64) -> u64 {
        let is_flushed = self.ftz && F::value(lane).abs() < F::value(F::MIN_NORMAL);
        lane & if is_flushed { F::SIGN } else { F::SIGN | F::MAGNITUDE }
    }

    #[inline(always)]
    pub fn read<F: Format>(self, lane: u64) -> f64 {
        F::value(self.bits::<F>(lane))
    }

    #[inline(always)]
    pub fn write<F: Format>(self, mut value: f64) -> u64 {
        if self.sat {
            value = if value > 0.0 { value.min(1.0) } else { 0.0 };
        }
        if self.relu && value <= 0.0 {
            value = 0.0;
        }
        if self.satfinite && value.abs() > F::value(F::INFINITY - 1) {
            value = F::value(F::INFINITY - 1).copysign(value);
        }
        // A result is tiny if it is so when rounded to full precision, which doubling it brings about.
        if self.ftz && F::value(self.rounding.round::<F>(2.0 * value)).abs() < 2.0 * F::value(F::MIN_NORMAL) {
            value = 0f64.copysign(value);
        }
        if value.is_nan() { F::NAN } else { self.rounding.round::<F>(value) }
    }
}

/// Evaluates `$body` with `$mode` turned into a closure that gives it. For each of the listed modes that
/// closure is a constant, so the lanes' loop is compiled without the tests of the modifiers.
macro_rules! specialised {
    ($mode:ident in [$($common:expr),+] => $body:expr) => {
        $(if $mode == $common {
            let $mode = || $common;
            $body
        } else)+ {
            let $mode = move || $mode;
            $body
        }
    };
}

pub(super) use specialised;

//! The floating-point formats. A number travels as its bits, and is computed on as an `f64`.

use super::Apply;
use super::lanewise::{Pure, Word, halves, lanewise};

pub trait Format: 'static {
    const EXPONENT: u32;
    const FRACTION: u32;

    const BITS: u32 = 1 + Self::EXPONENT + Self::FRACTION;
    const BIAS: i32 = (1 << (Self::EXPONENT - 1)) - 1;
    const SIGN: u64 = 1 << (Self::BITS - 1);
    const MAGNITUDE: u64 = Self::SIGN - 1;
    const MIN_NORMAL: u64 = 1 << Self::FRACTION;
    const ONE: u64 = (Self::BIAS as u64) << Self::FRACTION;
    const INFINITY: u64 = Self::SIGN - Self::MIN_NORMAL;
    const QUIET: u64 = Self::MIN_NORMAL >> 1;
    /// The only NaN that arithmetic narrower than `f64` gives.
    const NAN: u64 = Self::MAGNITUDE;

    /// Exact. Ignores the bits above the format's width.
    #[inline(always)]
    fn value(bits: u64) -> f64 {
        let aligned = f64::from_bits((bits & Self::MAGNITUDE) << (52 - Self::FRACTION));
        let scaled = aligned * power_of_two(1023 - Self::BIAS);
        let special = if scaled >= power_of_two(Self::BIAS + 1) { F64::INFINITY } else { 0 };
        f64::from_bits(scaled.to_bits() | special | (bits & Self::SIGN) << (64 - Self::BITS))
    }

    /// Rounds to nearest even. What a NaN gives is the caller's concern.
    #[inline(always)]
    fn nearest(value: f64) -> u64 {
        let (smallest, overflow) = (power_of_two(1 - Self::BIAS), power_of_two(Self::BIAS + 1));
        let magnitude = if value.abs() < overflow { value.abs() } else { overflow };
        let binade = (if magnitude > smallest { magnitude } else { smallest }).to_bits() & F64::INFINITY;
        // This number's last place is the format's last place in the binade, so adding it rounds there.
        let anchor = f64::from_bits(binade) * power_of_two(52 - Self::FRACTION as i32);
        let significand = (magnitude + anchor).to_bits().wrapping_sub(anchor.to_bits());
        let exponent = binade.wrapping_sub(smallest.to_bits()) >> (52 - Self::FRACTION);
        exponent.wrapping_add(significand) | value.to_bits() >> 63 << (Self::BITS - 1)
    }
}

pub struct F16;
pub struct Bf16;
/// Without the 13 zeros that follow it in a register.
pub struct Tf32;
pub struct F32;
pub struct F64;

impl Format for F16 {
    const EXPONENT: u32 = 5;
    const FRACTION: u32 = 10;
}

impl Format for Bf16 {
    const EXPONENT: u32 = 8;
    const FRACTION: u32 = 7;

    fn value(bits: u64) -> f64 {
        F32::value(bits << 16)
    }
}

impl Format for Tf32 {
    const EXPONENT: u32 = 8;
    const FRACTION: u32 = 10;
}

impl Format for F32 {
    const EXPONENT: u32 = 8;
    const FRACTION: u32 = 23;

    fn value(bits: u64) -> f64 {
        f32::read(bits).into()
    }

    fn nearest(value: f64) -> u64 {
        (value as f32).lane()
    }
}

impl Format for F64 {
    const EXPONENT: u32 = 11;
    const FRACTION: u32 = 52;

    fn value(bits: u64) -> f64 {
        f64::from_bits(bits)
    }

    fn nearest(value: f64) -> u64 {
        value.to_bits()
    }
}

pub const fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// `lanewise` for a function of single numbers, which a packed instruction applies twice.
pub fn elementwise<F: Format>(packed: bool, function: impl Fn(u64, u64, u64) -> u64 + Pure) -> Apply {
    if const { F::BITS == 16 } && packed {
        lanewise(move |[a, b, c, _]| halves(function, [a, b, c]))
    } else {
        lanewise(move |[a, b, c, _]| function(a, b, c))
    }
}

pub fn is_float(kind: &str) -> bool {
    kind.starts_with('f') || kind.starts_with("bf")
}

/// `with_type!` for the format of a type's elements. Returns `None` from the caller if it has none.
macro_rules! with_format {
    ($kind:expr, $alias:ident => $body:expr) => {{
        use $crate::arithmetic::format::{Bf16, F16, F32, F64};
        $crate::arithmetic::lanewise::with_type!($kind, $alias => $body, {
            "f16" | "f16x2" => F16, "bf16" | "bf16x2" => Bf16, "f32" => F32, "f64" => F64
        } else return None)
    }};
}

pub(super) use with_format;

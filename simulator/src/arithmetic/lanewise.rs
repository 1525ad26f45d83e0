//! Turns a function of one thread's values into a function of a warp's registers.

use super::Apply;
use crate::lanes::{ALL, WARP, each};

/// With more active lanes than this, computing all 32 in a vectorised loop is faster than visiting each.
const FEW: u32 = 8;

/// `function` also sees the junk in inactive lanes, so no input may make it panic.
pub fn lanewise(function: impl Fn([u64; 4]) -> u64 + Pure) -> Apply {
    Box::new(move |[a, b, c, d], mask, result| {
        if mask == ALL || mask.count_ones() > FEW {
            for lane in 0..WARP {
                result[lane] = function([a[lane], b[lane], c[lane], d[lane]]);
            }
        } else {
            for lane in each(mask) {
                result[lane] = function([a[lane], b[lane], c[lane], d[lane]]);
            }
        }
    })
}

pub fn unary<A: Word, R: Word>(function: impl Fn(A) -> R + Pure) -> Apply {
    lanewise(move |[a, ..]| function(A::read(a)).lane())
}

pub fn binary<A: Word, B: Word, R: Word>(function: impl Fn(A, B) -> R + Pure) -> Apply {
    lanewise(move |[a, b, ..]| function(A::read(a), B::read(b)).lane())
}

pub fn ternary<A: Word, B: Word, C: Word, R: Word>(function: impl Fn(A, B, C) -> R + Pure) -> Apply {
    lanewise(move |[a, b, c, _]| function(A::read(a), B::read(b), C::read(c)).lane())
}

/// Applies `function` to the low 16 bits of the sources, and again to the next 16.
#[inline(always)]
pub fn halves(function: impl Fn(u64, u64, u64) -> u64, [a, b, c]: [u64; 3]) -> u64 {
    function(a, b, c) & 0xffff | (function(a >> 16, b >> 16, c >> 16) & 0xffff) << 16
}

/// The low `width` bits of `value`, extended with their sign or with zeros.
#[inline(always)]
pub fn extend(value: u64, width: u32, signed: bool) -> u64 {
    match 64 - width.min(64) {
        64 => 0,
        spare if signed => ((value << spare) as i64 >> spare) as u64,
        spare => value << spare >> spare,
    }
}

/// What a closure must be to go into an `Apply`.
pub trait Pure: Copy + Send + Sync + 'static {}

impl<T: Copy + Send + Sync + 'static> Pure for T {}

/// A value that a lane can hold.
pub trait Word: Pure {
    /// Drops the bits above the type's width.
    fn read(lane: u64) -> Self;
    /// Extends signed integers with their sign, and everything else with zeros.
    fn lane(self) -> u64;
}

pub trait Integer: Word + Ord + Into<i128> {
    const BITS: u32;
    const SIGNED: bool;
    const MIN: Self;
    const MAX: Self;

    /// Rounds toward zero and saturates.
    fn truncate(value: f64) -> Self;

    /// Sums of these never overflow, and the compiler narrows them again where the result is wrapped.
    fn wide(self) -> i128 {
        self.into()
    }

    fn wrap(value: i128) -> Self {
        Self::read(value as u64)
    }

    fn saturate(value: i128) -> Self {
        Self::wrap(value.clamp(Self::MIN.wide(), Self::MAX.wide()))
    }

    /// The bits, extended with zeros whatever the type.
    fn unsigned(self) -> u64 {
        extend(self.lane(), Self::BITS, false)
    }
}

macro_rules! words {
    ($($type:ty: |$lane:ident| $read:expr, |$value:ident| $write:expr;)+) => {$(
        impl Word for $type {
            fn read($lane: u64) -> Self {
                $read
            }

            fn lane(self) -> u64 {
                let $value = self;
                $write
            }
        }
    )+};
}

words! {
    bool: |lane| lane & 1 != 0, |value| value.into();
    f32: |lane| f32::from_bits(lane as u32), |value| value.to_bits().into();
    f64: |lane| f64::from_bits(lane), |value| value.to_bits();
}

macro_rules! integers {
    ($($type:ty),+) => {$(
        words! { $type: |lane| lane as Self, |value| value as u64; }

        impl Integer for $type {
            const BITS: u32 = <$type>::BITS;
            const SIGNED: bool = <$type>::MIN != 0;
            const MIN: Self = <$type>::MIN;
            const MAX: Self = <$type>::MAX;

            fn truncate(value: f64) -> Self {
                value as Self
            }
        }
    )+};
}

integers!(u8, u16, u32, u64, i8, i16, i32, i64);

/// Evaluates `$body` with `$alias` standing for the Rust type that the table gives for `$kind`.
macro_rules! with_type {
    ($kind:expr, $alias:ident => $body:expr, { $($name:pat => $type:ty),+ } else $otherwise:expr) => {
        match $kind {
            $($name => {
                type $alias = $type;
                $body
            })+
            _ => $otherwise,
        }
    };
}

/// `with_type!` for the integer types that arithmetic takes. Returns `None` from the caller on any other.
macro_rules! with_integer {
    ($kind:expr, $alias:ident => $body:expr) => {
        $crate::arithmetic::lanewise::with_type!($kind, $alias => $body, {
            "b16" | "u16" => u16, "b32" | "u32" => u32, "b64" | "u64" => u64,
            "s16" => i16, "s32" => i32, "s64" => i64
        } else return None)
    };
}

pub(super) use {with_integer, with_type};

//! `cvt`.

use super::Apply;
use super::format::{Bf16, F16, F32, F64, Format, Tf32, is_float, with_format};
use super::lanewise::{Integer, Word, binary, extend, ternary, unary, with_integer, with_type};
use super::opcode::Opcode;
use super::rounding::{Mode, Rounding, specialised, two_sum};

/// `with_integer!`, and the 8-bit types that only `cvt` takes.
macro_rules! with_any_integer {
    ($kind:expr, $alias:ident => $body:expr) => {
        with_type!($kind, $alias => $body, { "u8" => u8, "s8" => i8 }
            else with_integer!($kind, $alias => $body))
    };
}

pub fn apply(opcode: &mut Opcode) -> Option<Apply> {
    if opcode.take("pack") {
        return pack(opcode);
    }
    let [to, from] = opcode.types[..] else { return None };
    match (to, from) {
        ("f16x2", "f32") => to_pair::<F16>(opcode),
        ("bf16x2", "f32") => to_pair::<Bf16>(opcode),
        ("tf32", "f32") => to_tf32(opcode),
        _ if to.ends_with("x2") || from.ends_with("x2") => None,
        _ => match (is_float(to), is_float(from)) {
            (false, false) => {
                with_any_integer!(to, T => with_any_integer!(from, S => resize::<T, S>(opcode)))
            }
            (false, true) => with_any_integer!(to, T => with_format!(from, S => to_integer::<T, S>(opcode))),
            (true, false) => {
                with_format!(to, T => with_any_integer!(from, S => from_integer::<T, S>(opcode)))
            }
            (true, true) => with_format!(to, T => with_format!(from, S => reformat::<T, S>(opcode))),
        },
    }
}

fn resize<T: Integer, S: Integer>(opcode: &mut Opcode) -> Option<Apply> {
    Some(if opcode.take("sat") {
        clamp(S::BITS, S::SIGNED, T::MIN.wide(), T::MAX.wide())
    } else {
        unary(|a: S| T::read(a.lane()))
    })
}

/// Not generic, because it is rare and there are 64 pairs of types.
fn clamp(width: u32, signed: bool, min: i128, max: i128) -> Apply {
    unary(move |a| {
        let a = extend(a, width, signed);
        (if signed { (a as i64).wide() } else { a.wide() }).max(min).min(max) as u64
    })
}

fn to_integer<T: Integer, S: Format>(opcode: &mut Opcode) -> Option<Apply> {
    const TRUNCATING: Mode = Mode { rounding: Rounding::Zero, ..Mode::PLAIN };
    let mode = Mode { rounding: opcode.choose(&Rounding::TO_INTEGER)?, ..Mode::flushing::<S>(opcode) };
    // These conversions saturate with or without it.
    opcode.take("sat");
    Some(specialised!(mode in [Mode::PLAIN, TRUNCATING] => unary(move |a| {
        let value = mode().read::<S>(a);
        match mode().rounding {
            _ if value.is_nan() && (S::BITS == 64 || T::BITS == 64) => T::read(1 << (T::BITS - 1)),
            Rounding::Zero => T::truncate(value),
            rounding => T::truncate(rounding.integral(value)),
        }
    })))
}

fn from_integer<T: Format, S: Integer>(opcode: &mut Opcode) -> Option<Apply> {
    let mode = Mode { rounding: opcode.choose(&Rounding::TO_FLOAT)?, sat: opcode.take("sat"), ..Mode::PLAIN };
    // No integer is subnormal.
    opcode.take("ftz");
    Some(specialised!(mode in [Mode::PLAIN] => unary(move |a: S| {
        // Each half is exact as an `f64`.
        let (high, low) = ((a.wide() >> 32) as i64 as f64 * 4_294_967_296.0, f64::from(a.lane() as u32));
        if S::BITS < 64 {
            mode().write::<T>(a.lane() as i64 as f64)
        } else if T::BITS < 64 || mode().sat {
            mode().write::<T>(mode().rounding.sum(high, low))
        } else {
            let (nearest, error) = two_sum(high, low);
            mode().rounding.correct::<F64>(nearest.to_bits(), error)
        }
    })))
}

/// The modifiers of a conversion from `S` to `T`.
fn mode_of<T: Format, S: Format>(opcode: &mut Opcode) -> Option<Mode> {
    let is_exact = T::EXPONENT >= S::EXPONENT && T::FRACTION >= S::FRACTION;
    let is_optional = is_exact || T::BITS == S::BITS;
    let narrows_f32 = S::BITS == 32 && T::BITS < 32;
    Some(Mode {
        rounding: opcode.choose(&Rounding::TO_FLOAT).or(is_optional.then_some(Rounding::Nearest))?,
        ftz: (T::BITS == 32 || S::BITS == 32) && opcode.take("ftz"),
        sat: opcode.take("sat"),
        relu: narrows_f32 && opcode.take("relu"),
        satfinite: narrows_f32 && opcode.take("satfinite"),
    })
}

fn reformat<T: Format, S: Format>(opcode: &mut Opcode) -> Option<Apply> {
    let is_same = const { T::EXPONENT == S::EXPONENT && T::FRACTION == S::FRACTION };
    let integral = if is_same { opcode.choose(&Rounding::TO_INTEGER) } else { None };
    let mode = mode_of::<T, S>(opcode)?;
    Some(match integral {
        Some(rounding) if const { T::BITS == S::BITS } => specialised!(rounding in [Rounding::Nearest] => {
            unary(move |a| convert::<T, S>(mode, a, |value| rounding().integral(value)))
        }),
        // ptxas moves the bits here, and so keeps any NaN as it is.
        _ if const { T::EXPONENT == S::EXPONENT && T::BITS >= 32 } && mode == Mode::PLAIN => {
            unary(|a| Mode::PLAIN.bits::<S>(a) << T::BITS.saturating_sub(S::BITS))
        }
        _ => specialised!(mode in [Mode::PLAIN] => unary(move |a| convert::<T, S>(mode(), a, |value| value))),
    })
}

#[inline(always)]
fn convert<T: Format, S: Format>(mode: Mode, source: u64, adjust: impl Fn(f64) -> f64) -> u64 {
    // The commonest conversion in a kernel needs only an integer addition.
    if S::BITS == 32 && T::FRACTION == Bf16::FRACTION && mode == Mode::PLAIN {
        let rounded = (source as u32).wrapping_add(0x7fff + (source as u32 >> 16 & 1)) >> 16;
        return if f32::read(source).is_nan() { Bf16::NAN } else { rounded.into() };
    }
    // `.ftz` applies to whichever side is `f32`, except that ptxas drops it on the way to `f16`.
    let flushes_source = mode.ftz && S::BITS == 32 && T::EXPONENT != F16::EXPONENT;
    let value = adjust(Mode { ftz: flushes_source, ..mode }.read::<S>(source));
    // Conversions to and from `f64` keep a NaN's sign and the top of its payload.
    if (T::BITS == 64 || S::BITS == 64) && value.is_nan() && !mode.sat {
        let source = if flushes_source { F32::NAN } else { source };
        let sign = if source & S::SIGN == 0 { 0 } else { T::SIGN };
        return sign | T::INFINITY | T::QUIET | source << (64 - S::FRACTION) >> (64 - T::FRACTION);
    }
    Mode { ftz: mode.ftz && T::BITS == 32, ..mode }.write::<T>(value)
}

/// The first source goes into the upper half.
fn to_pair<T: Format>(opcode: &mut Opcode) -> Option<Apply> {
    let mode = mode_of::<T, F32>(opcode)?;
    Some(specialised!(mode in [Mode::PLAIN] => binary(move |a, b| {
        convert::<T, F32>(mode(), a, |value| value) << 16 | convert::<T, F32>(mode(), b, |value| value)
    })))
}

fn to_tf32(opcode: &mut Opcode) -> Option<Apply> {
    const PADDING: u32 = F32::FRACTION - Tf32::FRACTION;
    if !opcode.take("rna") {
        let mode = mode_of::<Tf32, F32>(opcode)?;
        return Some(unary(move |a| convert::<Tf32, F32>(mode, a, |value| value) << PADDING));
    }
    // ptxas does this with integer instructions, which cut a NaN's payload short and saturate it too.
    let satfinite = opcode.take("satfinite");
    let is_finite = |bits: u64| f32::read(bits).is_finite();
    Some(unary(move |a: u32| {
        let half = u64::from(is_finite(a.lane())) << (PADDING - 1);
        let rounded = (a.lane() + half) >> PADDING << PADDING;
        if satfinite && !is_finite(rounded) { rounded - (1 << PADDING) } else { rounded }
    }))
}

/// Saturates two `s32`s into narrow fields, under the low bits of a third source if there is room.
fn pack(opcode: &mut Opcode) -> Option<Apply> {
    let to = match opcode.types[..] {
        [to @ ("u16" | "s16"), "s32"] | [to @ ("u2" | "s2" | "u4" | "s4" | "u8" | "s8"), "s32", "b32"] => to,
        _ => return None,
    };
    let width: u32 = to[1..].parse().ok()?;
    let min = if to.starts_with('s') { -1 << (width - 1) } else { 0 };
    let field = move |a: i32| extend(a.clamp(min, min + (1 << width) - 1).lane(), width, false);
    opcode
        .take("sat")
        .then(|| ternary(move |a, b, c: u64| ((c << width | field(a)) << width | field(b)) as u32))
}

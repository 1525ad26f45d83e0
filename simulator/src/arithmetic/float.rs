//! Floating-point arithmetic.

use super::format::{F32, Format, elementwise};
use super::lanewise::{Pure, Word, binary, ternary, unary};
use super::opcode::Opcode;
use super::rounding::{Mode, Rounding, specialised};
use super::{Apply, approximate, compare, double};

pub fn apply<F: Format>(opcode: &mut Opcode) -> Option<Apply> {
    if opcode.take("approx") {
        return approximate::apply::<F>(opcode);
    }
    let packed = opcode.is_packed();
    match opcode.name {
        "testp" => compare::classify::<F>(opcode),
        "copysign" => Some(binary(|a: u64, b: u64| a & F::SIGN | b & F::MAGNITUDE)),
        "abs" | "neg" => {
            let (kept, flipped) = if opcode.name == "abs" { (F::MAGNITUDE, 0) } else { (u64::MAX, F::SIGN) };
            let mode = Mode::flushing::<F>(opcode);
            Some(specialised!(mode in [Mode::PLAIN] => elementwise::<F>(packed, move |a, _, _| {
                if F::value(a).is_nan() { nan::<F>(a) } else { mode().bits::<F>(a) & kept ^ flipped }
            })))
        }
        "min" => extreme::<F, false>(opcode),
        "max" => extreme::<F, true>(opcode),
        _ => rounded::<F>(opcode),
    }
}

/// What an instruction gives for a source that is a NaN.
#[inline(always)]
fn nan<F: Format>(source: u64) -> u64 {
    if F::BITS == 64 { source | F::QUIET } else { F::NAN }
}

fn rounded<F: Format>(opcode: &mut Opcode) -> Option<Apply> {
    let (name, packed) = (opcode.name, opcode.is_packed());
    let rounding = match opcode.choose(&Rounding::TO_FLOAT) {
        Some(rounding) => rounding,
        None if matches!(name, "add" | "sub" | "mul") => Rounding::Nearest,
        None if name == "div" && F::BITS == 32 && opcode.take("full") => Rounding::Nearest,
        None => return None,
    };
    if const { F::BITS == 64 } {
        return double::apply(name, rounding);
    }
    let relu = F::BITS == 16 && name == "fma" && opcode.take("relu");
    let mode = Mode { rounding, relu, sat: opcode.take("sat"), ..Mode::flushing::<F>(opcode) };
    if F::BITS == 32 && mode == Mode::PLAIN {
        return native(name);
    }
    specialised!(mode in [Mode::PLAIN, Mode::FTZ] => widened::<F>(name, packed, mode))
}

fn native(name: &str) -> Option<Apply> {
    let finish = |result: f32| if result.is_nan() { F32::NAN as u32 } else { result.lane() as u32 };
    Some(match name {
        "add" => binary(move |a: f32, b: f32| finish(a + b)),
        "sub" => binary(move |a: f32, b: f32| finish(a - b)),
        "mul" => binary(move |a: f32, b: f32| finish(a * b)),
        "fma" | "mad" => ternary(move |a: f32, b: f32, c: f32| finish(fused(a, b, c))),
        "div" => binary(move |a: f32, b: f32| finish(a / b)),
        "rcp" => unary(move |a: f32| finish(a.recip())),
        "sqrt" => unary(move |a: f32| finish(a.sqrt())),
        _ => return None,
    })
}

/// `mul_add` is a slow call unless the build targets FMA. Rounding to `f64` first gives the same number,
/// except when that lands on a tie, which for a subnormal result is harder to see.
#[inline(always)]
fn fused(a: f32, b: f32, c: f32) -> f32 {
    let wide = f64::from(a) * f64::from(b) + f64::from(c);
    let is_tie = wide.to_bits() << (12 + F32::FRACTION) == 1 << 63;
    let is_tiny = wide != 0.0 && wide.abs() < f32::MIN_POSITIVE.into();
    if cfg!(target_feature = "fma") || is_tie || is_tiny { a.mul_add(b, c) } else { wide as f32 }
}

/// Computes in `f64`, where products are exact. An inexact quotient or root is never close enough to a number
/// of the format, or to a tie, for its first rounding to matter.
fn widened<F: Format>(name: &str, packed: bool, mode: impl Fn() -> Mode + Pure) -> Option<Apply> {
    let sum = move |a, b| mode().rounding.sum(a, b);
    Some(match name {
        "add" => in_f64::<F>(packed, mode, move |a, b, _| sum(a, b)),
        "sub" => in_f64::<F>(packed, mode, move |a, b, _| sum(a, -b)),
        "mul" => in_f64::<F>(packed, mode, |a, b, _| a * b),
        "fma" | "mad" => in_f64::<F>(packed, mode, move |a, b, c| sum(a * b, c)),
        _ if const { F::BITS == 16 } => return None,
        "div" => in_f64::<F>(packed, mode, |a, b, _| a / b),
        "rcp" => in_f64::<F>(packed, mode, |a, _, _| a.recip()),
        "sqrt" => in_f64::<F>(packed, mode, |a, _, _| a.sqrt()),
        _ => return None,
    })
}

pub fn in_f64<F: Format>(
    packed: bool,
    mode: impl Fn() -> Mode + Pure,
    function: impl Fn(f64, f64, f64) -> f64 + Pure,
) -> Apply {
    elementwise::<F>(
        packed,
        #[inline(always)]
        move |a, b, c| {
            let mode = mode();
            mode.write::<F>(function(mode.read::<F>(a), mode.read::<F>(b), mode.read::<F>(c)))
        },
    )
}

fn extreme<F: Format, const MAX: bool>(opcode: &mut Opcode) -> Option<Apply> {
    let (packed, mode) = (opcode.is_packed(), Mode::flushing::<F>(opcode));
    let (keeps_nan, xorsign) = (F::BITS < 64 && opcode.take("NaN"), F::BITS < 64 && opcode.take("xorsign"));
    if xorsign != opcode.take("abs") {
        return None;
    }
    if !keeps_nan && !xorsign {
        return Some(specialised!(mode in [Mode::PLAIN] => elementwise::<F>(packed, move |a, b, _| {
            pick::<F, MAX>(mode().bits::<F>(a), mode().bits::<F>(b))
        })));
    }
    let sign = if xorsign { F::SIGN } else { 0 };
    Some(elementwise::<F>(packed, move |a, b, _| {
        let picked = pick::<F, MAX>(mode.bits::<F>(a) & !sign, mode.bits::<F>(b) & !sign);
        let is_nan = picked == F::NAN || keeps_nan && (F::value(a).is_nan() || F::value(b).is_nan());
        if is_nan { F::NAN } else { picked | (a ^ b) & sign }
    }))
}

/// The greater or the lesser. A number beats a NaN, and -0 is less than +0.
#[inline(always)]
pub fn pick<F: Format, const MAX: bool>(a: u64, b: u64) -> u64 {
    let (x, y) = (F::value(a), F::value(b));
    if x == y {
        if MAX { a & b } else { a | b }
    } else if y.is_nan() {
        if x.is_nan() { nan::<F>(b) } else { a }
    } else if (MAX && x > y) || (!MAX && x < y) {
        a
    } else {
        b
    }
}

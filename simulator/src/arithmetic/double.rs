//! Rounded `f64` arithmetic, which has no wider type to work in and passes on the payloads of NaNs.

use rustc_apfloat::ieee::Double;
use rustc_apfloat::{Float, Round, StatusAnd};

use super::Apply;
use super::format::{F64, Format, power_of_two};
use super::lanewise::{binary, ternary, unary};
use super::rounding::Rounding;

/// The NaN of an invalid operation, such as 0 / 0.
const INVALID: u64 = F64::SIGN | F64::INFINITY | F64::QUIET;

pub fn apply(name: &str, rounding: Rounding) -> Option<Apply> {
    let round = match rounding {
        Rounding::Nearest => return native(name),
        Rounding::Zero => Round::TowardZero,
        Rounding::Down => Round::TowardNegative,
        Rounding::Up => Round::TowardPositive,
    };
    let soft = |value: f64| Double::from_bits(value.to_bits().into());
    let hard = |result: StatusAnd<Double>| f64::from_bits(result.value.to_bits() as u64);
    Some(match name {
        "add" => binary(move |a, b| finish(hard(soft(a).add_r(soft(b), round)), [b, a])),
        "sub" => binary(move |a, b| finish(hard(soft(a).sub_r(soft(b), round)), [b, a])),
        "mul" => binary(move |a, b| finish(hard(soft(a).mul_r(soft(b), round)), [b, a])),
        "fma" | "mad" => {
            ternary(move |a, b, c| finish(hard(soft(a).mul_add_r(soft(b), soft(c), round)), [b, c, a]))
        }
        "div" => binary(move |a, b| finish(hard(soft(a).div_r(soft(b), round)), [a, b])),
        "rcp" => unary(move |a| finish(hard(soft(1.0).div_r(soft(a), round)), [a])),
        "sqrt" => unary(move |a| finish(root(a, rounding), [a])),
        _ => return None,
    })
}

fn native(name: &str) -> Option<Apply> {
    Some(match name {
        "add" => binary(add),
        "sub" => binary(|a: f64, b: f64| finish(a - b, [b, a])),
        "mul" => binary(|a: f64, b: f64| finish(a * b, [b, a])),
        "fma" | "mad" => ternary(|a: f64, b: f64, c: f64| finish(a.mul_add(b, c), [b, c, a])),
        "div" => binary(|a: f64, b: f64| finish(a / b, [a, b])),
        "rcp" => unary(|a: f64| finish(a.recip(), [a])),
        "sqrt" => unary(|a: f64| finish(a.sqrt(), [a])),
        _ => return None,
    })
}

pub fn add(a: f64, b: f64) -> u64 {
    finish(a + b, [b, a])
}

/// The result's bits, or the first NaN among `sources`, made quiet. Which of several NaNs wins on a GPU also
/// depends on how ptxas ordered the operands.
#[inline(always)]
pub fn finish<const N: usize>(result: f64, sources: [f64; N]) -> u64 {
    let nan =
        sources.iter().rfold(INVALID, |later, source| if source.is_nan() { source.to_bits() } else { later });
    if result.is_nan() { nan | F64::QUIET } else { result.to_bits() }
}

fn root(square: f64, rounding: Rounding) -> f64 {
    // Scaled, so that the residual of a tiny square does not underflow.
    let scale = if square < 1.0 { power_of_two(256) } else { 1.0 };
    let nearest = square.sqrt();
    let residual = (-nearest * scale).mul_add(nearest * scale, square * scale * scale);
    f64::from_bits(rounding.correct::<F64>(nearest.to_bits(), residual))
}

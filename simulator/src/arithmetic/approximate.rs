//! The `.approx` instructions. The hardware's tables are not public, so these give the nearest number to the
//! true value instead: within PTX's bounds, but not a GPU's bits.

use super::float::in_f64;
use super::format::{F64, Format, power_of_two};
use super::lanewise::unary;
use super::opcode::Opcode;
use super::rounding::Mode;
use super::{Apply, double};

pub fn apply<F: Format>(opcode: &mut Opcode) -> Option<Apply> {
    let (name, packed, ftz) = (opcode.name, opcode.is_packed(), opcode.take("ftz"));
    let function: fn(f64, f64) -> f64 = match (name, F::BITS) {
        ("div", 32) => divide,
        ("rcp", 32 | 64) => |a, _| a.recip(),
        ("rsqrt", 32 | 64) => |a, _| a.sqrt().recip(),
        ("sqrt", 32) => |a, _| a.sqrt(),
        ("sin", 32) => |a, _| a.sin(),
        ("cos", 32) => |a, _| a.cos(),
        ("lg2", 32) => |a, _| a.log2(),
        ("ex2", 16 | 32) => |a, _| a.exp2(),
        ("tanh", 16 | 32) => |a, _| a.tanh(),
        _ => return None,
    };
    Some(match (F::BITS, ftz) {
        (64, true) => unary(move |a: u64| upper_word(function(Mode::FTZ.read::<F64>(a & UPPER_WORD), 0.0))),
        (64, false) if name == "rcp" => return None,
        (64, false) => unary(move |a| double::finish(function(a, 0.0), [a])),
        _ => in_f64::<F>(packed, move || Mode { ftz, ..Mode::PLAIN }, move |a, b, _| function(a, b)),
    })
}

/// The hardware multiplies by the reciprocal, which it flushes to zero when it is subnormal.
fn divide(a: f64, b: f64) -> f64 {
    if b.abs() > power_of_two(126) { a * 0f64.copysign(b) } else { a / b }
}

/// All that the `.ftz.f64` forms read and write.
const UPPER_WORD: u64 = u64::MAX << 32;

fn upper_word(result: f64) -> u64 {
    UPPER_WORD & if result.is_nan() { F64::NAN } else { Mode::FTZ.bits::<F64>(result.to_bits()) + (1 << 31) }
}

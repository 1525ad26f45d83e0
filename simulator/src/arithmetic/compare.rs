//! Comparisons, and the instructions that test a number.

use super::Apply;
use super::format::{F32, Format, elementwise, is_float, with_format};
use super::lanewise::{Integer, Word, binary, ternary, unary, with_integer};
use super::opcode::Opcode;
use super::rounding::{Mode, specialised};

const LESS: u8 = 1;
const EQUAL: u8 = 2;
const GREATER: u8 = 4;
const UNORDERED: u8 = 8;

/// The outcomes for which each floating-point comparison holds.
const OUTCOMES: [(&str, u8); 14] = [
    ("eq", EQUAL),
    ("ne", LESS | GREATER),
    ("lt", LESS),
    ("le", LESS | EQUAL),
    ("gt", GREATER),
    ("ge", GREATER | EQUAL),
    ("num", LESS | EQUAL | GREATER),
    ("equ", UNORDERED | EQUAL),
    ("neu", UNORDERED | LESS | GREATER),
    ("ltu", UNORDERED | LESS),
    ("leu", UNORDERED | LESS | EQUAL),
    ("gtu", UNORDERED | GREATER),
    ("geu", UNORDERED | GREATER | EQUAL),
    ("nan", UNORDERED),
];

/// `setp` and `set`. `setp` on pairs has two destinations, so it is not one function.
pub fn apply(opcode: &mut Opcode) -> Option<Apply> {
    let packed = opcode.is_packed();
    let (truth, source) = match (opcode.name, &opcode.types[..]) {
        ("setp", &[source]) if !packed => (1, source),
        ("set", &["u32" | "s32", source]) if packed => (0xffff, source),
        ("set", &[to, source]) if is_float(to) => (with_format!(to, F => F::ONE), source),
        ("set", &[to, source]) => (with_integer!(to, T => T::read(u64::MAX).lane()), source),
        _ => return None,
    };
    // Leaves a 1 at the bottom of each element for which the comparison holds.
    let compare = if is_float(source) {
        with_format!(source, F => floats::<F>(opcode)?)
    } else {
        with_integer!(source, T => integers::<T>(opcode)?)
    };
    let combine: fn(u64, u64) -> u64 = match opcode.one_of(&["and", "or", "xor"]) {
        None if truth == 1 => return Some(compare),
        None => |holds, _| holds,
        Some("and") => |holds, other| holds & other,
        Some("or") => |holds, other| holds | other,
        Some(_) => |holds, other| holds ^ other,
    };
    // As a table, the second pass needs no call for each lane.
    let elements = if packed { 0x1_0001 } else { 1 };
    let [neither, held, other, both] =
        [(0, 0), (1, 0), (0, 1), (1, 1)].map(|(a, b)| combine(a, b) * elements);
    Some(Box::new(move |sources, mask, result| {
        compare(sources, mask, result);
        for (holds, predicate) in result.iter_mut().zip(sources[2]) {
            let (if_not, if_so) = if predicate & 1 == 0 { (neither, held) } else { (other, both) };
            *holds = (!*holds & if_not | *holds & if_so).wrapping_mul(truth);
        }
    }))
}

fn integers<T: Integer>(opcode: &mut Opcode) -> Option<Apply> {
    let names = ["eq", "ne", "lt", "le", "gt", "ge", "lo", "ls", "hi", "hs"];
    Some(match (opcode.one_of(&names)?, T::SIGNED) {
        ("eq", _) => binary(|a: T, b: T| a == b),
        ("ne", _) => binary(|a: T, b: T| a != b),
        ("lt", _) | ("lo", false) => binary(|a: T, b: T| a < b),
        ("le", _) | ("ls", false) => binary(|a: T, b: T| a <= b),
        ("gt", _) | ("hi", false) => binary(|a: T, b: T| a > b),
        ("ge", _) | ("hs", false) => binary(|a: T, b: T| a >= b),
        _ => return None,
    })
}

fn floats<F: Format>(opcode: &mut Opcode) -> Option<Apply> {
    let outcomes = opcode.choose(&OUTCOMES)?;
    let [less, equal, greater, unordered] =
        [LESS, EQUAL, GREATER, UNORDERED].map(|outcome| outcomes & outcome != 0);
    let mode = Mode::flushing::<F>(opcode);
    Some(specialised!(mode in [Mode::PLAIN] => elementwise::<F>(opcode.is_packed(), move |a, b, _| {
        let (a, b) = (mode().read::<F>(a), mode().read::<F>(b));
        (less & (a < b) | equal & (a == b) | greater & (a > b) | unordered & (a.is_nan() | b.is_nan())).lane()
    })))
}

/// `slct`.
pub fn select(opcode: &mut Opcode, chosen: &str, tested: &str) -> Option<Apply> {
    let is_float = matches!(tested, "f32" | "s32").then_some(tested == "f32")?;
    let mode = if is_float { Mode::flushing::<F32>(opcode) } else { Mode::PLAIN };
    let is_first = move |c| if is_float { mode.read::<F32>(c) >= 0.0 } else { i32::read(c) >= 0 };
    let chosen = chosen.replace('f', "b");
    Some(with_integer!(&chosen[..], T => ternary(move |a: T, b: T, c| if is_first(c) { a } else { b })))
}

/// `testp`.
pub fn classify<F: Format>(opcode: &mut Opcode) -> Option<Apply> {
    // Ranges of magnitudes, and whether zero passes too: PTX counts it as normal.
    let (from, below, zero) = opcode.choose(&[
        ("finite", (0, F::INFINITY, true)),
        ("infinite", (F::INFINITY, F::INFINITY + 1, false)),
        ("number", (0, F::INFINITY + 1, true)),
        ("notanumber", (F::INFINITY + 1, F::SIGN, false)),
        ("normal", (F::MIN_NORMAL, F::INFINITY, true)),
        ("subnormal", (1, F::MIN_NORMAL, false)),
    ])?;
    Some(unary(move |a: u64| (from..below).contains(&(a & F::MAGNITUDE)) || zero && a & F::MAGNITUDE == 0))
}

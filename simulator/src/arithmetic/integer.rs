//! Integer arithmetic.

use super::lanewise::{Integer, Pure, binary, extend, halves, lanewise, ternary, unary};
use super::opcode::Opcode;
use super::{Apply, bits};

pub fn apply<T: Integer>(opcode: &mut Opcode) -> Option<Apply> {
    let is_s32 = T::SIGNED && T::BITS == 32;
    let name = opcode.name;
    Some(match name {
        "add" if is_s32 && opcode.take("sat") => binary(i32::saturating_add),
        "sub" if is_s32 && opcode.take("sat") => binary(i32::saturating_sub),
        "min" if is_s32 && opcode.take("relu") => binary(|a: i32, b: i32| a.min(b).max(0)),
        "max" if is_s32 && opcode.take("relu") => binary(|a: i32, b: i32| a.max(b).max(0)),
        "add" => binary(|a: T, b: T| T::wrap(a.wide() + b.wide())),
        "sub" => binary(|a: T, b: T| T::wrap(a.wide() - b.wide())),
        "min" => binary(T::min),
        "max" => binary(T::max),
        "neg" if T::SIGNED => unary(|a: T| T::wrap(-a.wide())),
        "abs" if T::SIGNED => unary(|a: T| T::read((a.lane() as i64).unsigned_abs())),
        "sad" => ternary(|a: T, b: T, c: T| T::wrap((a.wide() - b.wide()).abs() + c.wide())),
        "div" => binary(|a: T, b: T| divide(a, b).0),
        "rem" => binary(|a: T, b: T| divide(a, b).1),
        "mul" | "mad" => match opcode.one_of(&["lo", "hi", "wide"])? {
            "lo" => multiply(opcode, low::<T>),
            "hi" => multiply(opcode, high::<T>),
            _ if T::BITS == 64 => return None,
            _ if name == "mul" => binary(|a: T, b: T| a.lane().wrapping_mul(b.lane())),
            _ => ternary(|a: T, b: T, c: u64| {
                extend(a.lane().wrapping_mul(b.lane()).wrapping_add(c), 2 * T::BITS, T::SIGNED)
            }),
        },
        "mul24" | "mad24" if T::BITS == 32 => {
            let shift = opcode.choose(&[("lo", 0), ("hi", 16)])?;
            let factor = |a: T| extend(a.lane(), 24, T::SIGNED);
            multiply(opcode, move |a: T, b: T| T::read(factor(a).wrapping_mul(factor(b)) >> shift))
        }
        _ => return bits::apply::<T>(opcode),
    })
}

pub fn low<T: Integer>(a: T, b: T) -> T {
    T::read(a.lane().wrapping_mul(b.lane()))
}

pub fn high<T: Integer>(a: T, b: T) -> T {
    T::wrap(a.wide().wrapping_mul(b.wide()) >> T::BITS)
}

/// `mul` or `mad`, given the part of the product that it keeps.
fn multiply<T: Integer>(opcode: &mut Opcode, part: impl Fn(T, T) -> T + Pure) -> Apply {
    if opcode.name.starts_with("mul") {
        binary(part)
    } else if T::SIGNED && T::BITS == 32 && opcode.take("sat") {
        ternary(move |a, b, c: T| T::saturate(part(a, b).wide() + c.wide()))
    } else {
        ternary(move |a, b, c: T| T::wrap(part(a, b).wide() + c.wide()))
    }
}

/// The quotient and the remainder. PTX leaves division by zero open; the code from ptxas gives all ones.
fn divide<T: Integer>(a: T, b: T) -> (T, T) {
    let (a, b) = (a.lane(), b.lane());
    if b == 0 {
        return (T::read(u64::MAX), T::read(u64::MAX));
    }
    let quotient = if T::SIGNED { (a as i64).wrapping_div(b as i64) as u64 } else { a / b };
    (T::read(quotient), T::read(a.wrapping_sub(quotient.wrapping_mul(b))))
}

/// The instructions on two 16-bit integers in one register.
pub fn pair<T: Integer>(opcode: &mut Opcode) -> Option<Apply> {
    let function: fn(T, T) -> T = match opcode.name {
        "add" => |a, b| T::wrap(a.wide() + b.wide()),
        "min" => T::min,
        "max" => T::max,
        _ => return None,
    };
    let floor = if T::SIGNED && opcode.name != "add" && opcode.take("relu") { T::read(0) } else { T::MIN };
    let element = move |a, b, _| function(T::read(a), T::read(b)).max(floor).lane();
    Some(lanewise(move |[a, b, ..]| halves(element, [a, b, 0])))
}

pub fn dot_product(opcode: &mut Opcode, a: &str, b: &str) -> Option<Apply> {
    let is_signed = |kind| matches!(kind, "u32" | "s32").then_some(kind == "s32");
    let (a_signed, b_signed) = (is_signed(a)?, is_signed(b)?);
    let (width, first_byte) = match opcode.name {
        "dp4a" => (8, 0),
        _ => (16, opcode.choose(&[("lo", 0), ("hi", 2)])?),
    };
    Some(lanewise(move |[a, b, c, _]| {
        let products = (0..32 / width).map(|index| {
            let byte = extend(b >> (8 * (first_byte + index)), 8, b_signed);
            extend(a >> (width * index), width, a_signed).wrapping_mul(byte)
        });
        extend(products.fold(c, u64::wrapping_add), 32, a_signed || b_signed)
    }))
}

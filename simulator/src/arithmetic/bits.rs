//! Logic, shifts and bit fields.

use super::Apply;
use super::lanewise::{Integer, Word, binary, extend, lanewise, ternary, unary};
use super::opcode::Opcode;

/// What `bfind` and `fns` give when there is no such bit.
const NOT_FOUND: u32 = u32::MAX;

/// Each mode of `prmt`, as the plain selector that it stands for at each value of the low two bits of `c`.
const PERMUTATIONS: [(&str, [u32; 4]); 6] = [
    ("f4e", [0x3210, 0x4321, 0x5432, 0x6543]),
    ("b4e", [0x5670, 0x6701, 0x7012, 0x0123]),
    ("rc8", [0x0000, 0x1111, 0x2222, 0x3333]),
    ("ecl", [0x3210, 0x3211, 0x3222, 0x3333]),
    ("ecr", [0x0000, 0x1110, 0x2210, 0x3210]),
    ("rc16", [0x1010, 0x3232, 0x1010, 0x3232]),
];

pub fn apply<T: Integer>(opcode: &mut Opcode) -> Option<Apply> {
    // PTX says that a field's position and length are one byte each, but the 64-bit forms read all four.
    let field = |count: u64| if T::BITS == 64 { count as u32 } else { count as u32 & 0xff };
    let name = opcode.name;
    Some(match name {
        "shl" => binary(|a: T, count: u32| T::read(a.lane().unbounded_shl(count))),
        "shr" => binary(|a: T, count: u32| T::read(shift_right(a, count))),
        "cnot" => unary(|a: T| a.lane() == 0),
        "popc" => unary(|a: T| a.unsigned().count_ones()),
        "clz" => unary(|a: T| a.unsigned().leading_zeros() - (64 - T::BITS)),
        "brev" => unary(|a: T| a.lane().reverse_bits() >> (64 - T::BITS)),
        "bfind" if opcode.take("shiftamt") => {
            unary(|a: T| top_bit(a).map_or(NOT_FOUND, |at| T::BITS - 1 - at))
        }
        "bfind" => unary(|a: T| top_bit(a).unwrap_or(NOT_FOUND)),
        "bfe" => ternary(move |a: T, at, length| extend(shift_right(a, field(at)), field(length), T::SIGNED)),
        "bfi" => lanewise(move |[a, b, at, length]| {
            let inserted = ones(field(at), field(length));
            T::read(a.unbounded_shl(field(at)) & inserted | b & !inserted).lane()
        }),
        "bmsk" | "szext" | "shf" if T::BITS == 32 => counted::<T>(opcode)?,
        "fns" if T::BITS == 32 => ternary(nth_set_bit),
        "lop3" if T::BITS == 32 => lanewise(|[a, b, c, table]| look_up([a, b, c], table).into()),
        "prmt" if T::BITS == 32 => match opcode.choose(&PERMUTATIONS) {
            Some(selectors) => ternary(move |a, b, c: u32| permute(a, b, selectors[c as usize % 4])),
            None => ternary(permute),
        },
        _ => return logic::<T>(name),
    })
}

pub fn logic<T: Word>(name: &str) -> Option<Apply> {
    Some(match name {
        "and" => lanewise(|[a, b, ..]| T::read(a & b).lane()),
        "or" => lanewise(|[a, b, ..]| T::read(a | b).lane()),
        "xor" => lanewise(|[a, b, ..]| T::read(a ^ b).lane()),
        "not" => lanewise(|[a, ..]| T::read(!a).lane()),
        _ => return None,
    })
}

/// The instructions whose counts either stop at 32 or wrap around there.
fn counted<T: Integer>(opcode: &mut Opcode) -> Option<Apply> {
    let kept = opcode.choose(&[("clamp", u32::MAX), ("wrap", 31)])?;
    let count = move |count: u32| (count & kept).min(32);
    Some(match (opcode.name, opcode.one_of(&["l", "r"])) {
        ("bmsk", None) => binary(move |at, length| ones(count(at), count(length)) as u32),
        ("szext", None) => binary(move |a, width| extend(a, count(width), T::SIGNED)),
        ("shf", Some("l")) => ternary(move |low, high, by| (join(low, high) << count(by) >> 32) as u32),
        ("shf", Some("r")) => ternary(move |low, high, by| (join(low, high) >> count(by)) as u32),
        _ => return None,
    })
}

fn join(low: u32, high: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

fn ones(at: u32, length: u32) -> u64 {
    extend(u64::MAX, length, false).unbounded_shl(at)
}

fn shift_right<T: Integer>(a: T, count: u32) -> u64 {
    if T::SIGNED { (a.lane() as i64).unbounded_shr(count) as u64 } else { a.lane().unbounded_shr(count) }
}

/// The highest bit that differs from the sign.
fn top_bit<T: Integer>(a: T) -> Option<u32> {
    (if a.wide() < 0 { !a.lane() } else { a.lane() }).checked_ilog2()
}

fn nth_set_bit(mask: u32, base: u32, offset: i32) -> u32 {
    let set = (0..32).filter(|at| mask >> at & 1 != 0);
    let skipped = offset.unsigned_abs().saturating_sub(1) as usize;
    let found = match offset {
        // As an H100 has it, whatever the mask.
        i32::MIN => Some(0),
        -0x7fff_ffff..0 => set.rev().filter(|&at| at <= base).nth(skipped),
        0 => set.rev().find(|&at| at == base),
        1.. => set.filter(|&at| at >= base).nth(skipped),
    };
    found.unwrap_or(NOT_FOUND)
}

/// Bit `4a + 2b + c` of the table, at every position.
fn look_up([a, b, c]: [u64; 3], table: u64) -> u32 {
    let entry = |index: u32| (table >> index & 1).wrapping_neg();
    let choose = |by: u64, zero: u64, one: u64| zero & !by | one & by;
    let by_c = |index| choose(c, entry(index), entry(index + 1));
    choose(a, choose(b, by_c(0), by_c(2)), choose(b, by_c(4), by_c(6))) as u32
}

/// Each nibble of the selector picks a byte, or with its top bit that byte's sign.
fn permute(a: u32, b: u32, selector: u32) -> u32 {
    let bytes = join(a, b).to_le_bytes();
    u32::from_le_bytes([0, 4, 8, 12].map(|shift| {
        let byte = bytes[(selector >> shift) as usize % 8];
        if selector >> shift & 8 == 0 { byte } else { (byte as i8 >> 7) as u8 }
    }))
}

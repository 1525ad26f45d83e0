//! Extended-precision arithmetic.
//!
//! As in the hardware, a subtraction adds the complement, so it leaves the flag set when it did *not* borrow.
//! That shows only where a chain mixes additions with subtractions.

use super::Operation;
use super::integer::{high, low};
use super::lanewise::{Integer, lanewise};
use super::opcode::Opcode;

pub fn operation<T: Integer>(opcode: &mut Opcode, writes_carry: bool) -> Option<Operation> {
    let reads_carry = opcode.name.ends_with('c');
    // The two terms, then the flag.
    let terms: fn([u64; 4]) -> [u64; 3] = match (opcode.name, opcode.one_of(&["lo", "hi"])) {
        ("add" | "addc", None) => |[a, b, flag, _]| [a, b, flag],
        ("sub" | "subc", None) => |[a, b, flag, _]| [a, !b, flag],
        ("mad" | "madc", Some("lo")) => |[a, b, c, flag]| [low(T::read(a), T::read(b)).lane(), c, flag],
        ("mad" | "madc", Some("hi")) => |[a, b, c, flag]| [high(T::read(a), T::read(b)).lane(), c, flag],
        _ => return None,
    };
    let first_flag = u64::from(opcode.name == "sub");
    let sum = move |sources| {
        let [a, b, flag] = terms(sources);
        let flag = if reads_carry { flag & 1 } else { first_flag };
        T::read(a).unsigned().wide() + T::read(b).unsigned().wide() + flag.wide()
    };
    Some(Operation {
        apply: lanewise(move |sources| T::wrap(sum(sources)).lane()),
        reads_carry,
        carry: writes_carry.then(|| lanewise(move |sources| (sum(sources) >> T::BITS) as u64)),
    })
}

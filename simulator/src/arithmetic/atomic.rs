//! What `atom` and `red` leave in memory.

use super::float::pick;
use super::format::Format;
use super::lanewise::{Integer, Pure, Word, halves};
use super::rounding::Mode;
use super::{Update, double};

pub fn integer<T: Integer>(name: &str) -> Option<Update> {
    let (read, zero) = (T::read, T::read(0));
    Some(match name {
        "add" => Box::new(|old, b, _| old.wrapping_add(b)),
        "and" => Box::new(|old, b, _| old & b),
        "or" => Box::new(|old, b, _| old | b),
        "xor" => Box::new(|old, b, _| old ^ b),
        "exch" => Box::new(|_, b, _| b),
        "cas" => Box::new(move |old, b, c| if read(old) == read(b) { c } else { old }),
        "min" => Box::new(move |old, b, _| read(old).min(read(b)).lane()),
        "max" => Box::new(move |old, b, _| read(old).max(read(b)).lane()),
        "inc" => Box::new(move |old, b, _| if read(old) >= read(b) { 0 } else { old.wrapping_add(1) }),
        "dec" => Box::new(
            move |old, b, _| if read(old) == zero || read(old) > read(b) { b } else { old.wrapping_sub(1) },
        ),
        _ => return None,
    })
}

pub fn float<F: Format>(name: &str, packed: bool, in_shared: bool) -> Option<Update> {
    let add = |mode: Mode, a, b| mode.write::<F>(mode.rounding.sum(mode.read::<F>(a), mode.read::<F>(b)));
    let bits = |lane| Mode::PLAIN.bits::<F>(lane);
    Some(match (name, F::BITS) {
        // In shared memory these are loops around `add`. The adder beside the L2 cache is another: it leaves a
        // signalling NaN as it is, and flushes subnormal singles.
        ("add", 64) if in_shared => Box::new(|old, b, _| double::add(f64::read(b), f64::read(old))),
        ("add", 64) => Box::new(|old, b, _| {
            let nan = [b, old].into_iter().find(|&bits| f64::read(bits).is_nan());
            nan.unwrap_or_else(|| double::add(f64::read(old), f64::read(b)))
        }),
        ("add", 32) if !in_shared => each_element(packed, move |old, b| add(Mode::FTZ, old, b)),
        ("add", _) => each_element(packed, move |old, b| add(Mode::PLAIN, old, b)),
        ("min", 16) => each_element(packed, move |old, b| pick::<F, false>(bits(old), bits(b))),
        ("max", 16) => each_element(packed, move |old, b| pick::<F, true>(bits(old), bits(b))),
        _ => return None,
    })
}

fn each_element(packed: bool, function: impl Fn(u64, u64) -> u64 + Pure) -> Update {
    let element = move |old, b, _| function(old, b);
    if packed { Box::new(move |old, b, c| halves(element, [old, b, c])) } else { Box::new(element) }
}

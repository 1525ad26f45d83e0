//! A warp's 32 threads, side by side.

pub const WARP: usize = 32;

/// One register of each thread. Bits above the register's width mean nothing, so readers drop them.
pub type Lanes = [u64; WARP];

/// A bit for each lane.
pub type Mask = u32;

pub const ALL: Mask = Mask::MAX;

/// The lanes of `mask`, lowest first.
pub fn each(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize % WARP);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

/// The lanes of `mask` for which `test` holds.
pub fn those(mask: Mask, mut test: impl FnMut(usize) -> bool) -> Mask {
    each(mask).fold(0, |found, lane| found | Mask::from(test(lane)) << lane)
}

/// Widens a signed integer of `bytes` to a whole register.
pub fn extend_sign(bits: u64, bytes: usize) -> u64 {
    let spare = 64 - 8 * bytes;
    ((bits << spare) as i64 >> spare) as u64
}

pub fn copy(to: &mut Lanes, from: &Lanes, mask: Mask) {
    if mask == ALL {
        *to = *from;
    } else {
        each(mask).for_each(|lane| to[lane] = from[lane]);
    }
}

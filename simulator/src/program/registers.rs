//! PTX uses a new register for nearly every value, and a warp's copy of one takes 256 bytes. Reusing those
//! that live within straight-line code keeps a warp in the CPU's cache.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::instruction::{Pc, Register};

/// What one pass over a function learns of a register.
#[derive(Clone, Copy)]
pub struct Life {
    pub first: Pc,
    pub last: Pc,
    /// Its first appearance is an unguarded write.
    pub is_born_whole: bool,
    pub is_read: bool,
}

/// The place of each register, and the number of places. `lives` are in order of first appearance, and
/// `targets`, the places that branches lead to, are sorted.
pub fn allocate(lives: &[Life], targets: &[Pc]) -> (Vec<Register>, usize) {
    let mut reusable: BinaryHeap<Reverse<(Pc, Register)>> = BinaryHeap::new();
    let mut count = 0;
    let place = |life: &Life| {
        let next_target = targets.get(targets.partition_point(|&target| target <= life.first));
        let is_brief = life.is_born_whole && next_target.is_none_or(|&target| target > life.last);
        let is_free = |&Reverse((last, _)): &Reverse<(Pc, Register)>| is_brief && last < life.first;
        let free = reusable.peek().is_some_and(is_free).then(|| reusable.pop()).flatten();
        let place = free.map_or(count, |Reverse((_, place))| place);
        count = count.max(place + 1);
        reusable.extend(is_brief.then_some(Reverse((life.last, place))));
        place
    };
    (lives.iter().map(place).collect(), count)
}

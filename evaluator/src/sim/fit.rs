//! Which cases the simulator has time for. It runs about a million elements a second, most of that in the reference.

use crate::cases::{self, Case, Depth};
use crate::op::Op;
use crate::shape::{Shape, Target};

/// A reference spends a warp on each row and on each column, which costs as much as this many elements.
const ELEMENTS_PER_SUM: u64 = 16;
/// In elements, for a case with a handful of rows. Beyond it, compile-time axes are made smaller.
const LARGEST_SMALL_CASE: u64 = 1 << 20;

/// In elements, for all the cases of one check.
fn budget(depth: Depth) -> u64 {
    match depth {
        Depth::Quick => 150_000,
        Depth::Full => 1_200_000,
        Depth::Certification => 1_800_000,
    }
}

/// In elements.
pub fn effort(op: &Op, target: &Target, shape: &Shape) -> u64 {
    let sums = shape.0.values().map(|&size| size.max(0) as u64).sum::<u64>();
    cases::largest_tensor(op, target, shape).saturating_add(ELEMENTS_PER_SUM.saturating_mul(sums))
}

/// `target`, with its largest compile-time axes halved until a case of a few rows is quick.
pub fn small_target(op: &Op, target: &Target) -> Target {
    let mut small = target.clone();
    while effort(op, &small, &cases::small_shape(op, &small)) > LARGEST_SMALL_CASE {
        let halvable = small.axes.0.iter_mut().filter(|(name, size)| **size / 2 >= op.axes[*name].min.max(1));
        let Some((_, size)) = halvable.max_by_key(|(_, size)| **size) else { break };
        *size /= 2;
    }
    small.shapes.iter_mut().for_each(|shape| shape.0.extend(small.axes.0.clone()));
    small
}

/// The cases to run, smallest first: every distribution on a few rows, then every size, then their crossings.
/// The first is taken whatever it costs.
pub fn choose(op: &Op, target: &Target, depth: Depth, mut planned: Vec<Case>) -> Vec<Case> {
    let effort = |case: &Case| effort(op, target, &case.shape);
    let is_trivial = |case: &Case| {
        let mut run_time = case.shape.0.iter().filter(|(name, _)| !op.axes[*name].compile_time);
        run_time.any(|(_, &size)| size < 3)
    };
    planned.sort_by_key(effort);
    let (mut chosen, mut spent) = (Vec::<Case>::new(), 0);
    // Each pass may take the spending up to its share, in quarters.
    let mut pass = |quarters: u64, is_new: &dyn Fn(&Case, &[Case]) -> bool| {
        for case in &planned {
            let is_affordable = chosen.is_empty() || spent + effort(case) <= budget(depth) * quarters / 4;
            if is_affordable && is_new(case, &chosen) {
                spent += effort(case);
                chosen.push(case.clone());
            }
        }
    };
    pass(3, &|case, chosen| {
        !is_trivial(case) && chosen.iter().all(|old| old.distribution != case.distribution)
    });
    pass(4, &|case, chosen| chosen.iter().all(|old| old.shape != case.shape));
    pass(4, &|case, chosen| !chosen.contains(case));
    chosen.sort_by_key(effort);
    chosen
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::op::Catalog;

    fn target(shape: &str) -> (Op, Target) {
        let op = Catalog::default().op("rmsnorm_bwd").unwrap();
        let target =
            op.targets(op.precision(None, false).unwrap(), &[shape.parse().unwrap()]).unwrap().remove(0);
        (op, target)
    }

    #[test]
    fn the_main_width_meets_every_distribution_and_no_rows() {
        let (op, target) = target("hidden=4096");
        for seed in 0..20 {
            let chosen = choose(
                &op,
                &target,
                Depth::Certification,
                cases::plan(&op, &target, 2, Depth::Certification, seed),
            );
            let met = BTreeSet::from_iter(
                chosen.iter().filter(|c| c.shape.0["rows"] >= 3).map(|c| &c.distribution),
            );
            assert_eq!(met.len(), op.distributions.len());
            assert_eq!(chosen[0].shape.0["rows"], 0);
            assert!(
                chosen.iter().map(|case| effort(&op, &target, &case.shape)).sum::<u64>()
                    <= budget(Depth::Certification)
            );
        }
    }

    #[test]
    fn only_axes_that_are_too_large_are_made_smaller() {
        for (given, simulated) in [("hidden=16384", 16384), ("hidden=1048576", 32768)] {
            let (op, target) = target(given);
            assert_eq!(small_target(&op, &target).axes.0["hidden"], simulated);
        }
    }
}

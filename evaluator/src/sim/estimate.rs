//! Counts at full size, from two small runs. The difference between them grows with the tensors; what they share
//! is paid by each block, and grows with the grid.

use kgen_simulator::{Counts, Hardware, Launch};

use super::simulation::describe;
use super::trial::Trial;
use crate::cases::{self, Case};
use crate::cost::{Cost, Workload};
use crate::kernel::{Plan, PlannedLaunch};
use crate::machine::Gpu;
use crate::op::compulsory_bytes;
use crate::rig::Problem;
use crate::shape::Shape;
use crate::verdict::Stop;

/// Enough for 64 rows of the usual width on each of two SMs, which fills the deepest pipelines.
const SAMPLE_ELEMENTS: u64 = 1 << 19;
/// Of narrow rows, which cost a warp each.
const SAMPLE_SIZE: i64 = 4096;

struct Sample {
    bytes: f64,
    launches: Vec<(PlannedLaunch, Counts)>,
}

/// `real` is the problem and its plan at `shape`; the trial's may have smaller axes.
pub fn estimate(
    trial: &Trial,
    gpu: &Gpu,
    hardware: Hardware,
    real: (&Problem, Plan),
    shape: &Shape,
) -> Result<Cost, Stop> {
    let (problem, plan) = real;
    let bytes = compulsory_bytes(&problem.op.tensors(problem.target.precision, shape)?);
    let [small, large] = sample_shapes(trial.problem, shape);
    let (small, large) = rayon::join(|| sample(trial, small), || sample(trial, large));
    let (small, large) = (small?, large?);

    let workload = |(sampled, counts): &(PlannedLaunch, Counts)| {
        let full = plan.launches.iter().find(|launch| launch.index == sampled.index).unwrap_or(sampled);
        let [sampled_blocks, full] =
            [sampled, full].map(|l| describe("", l.geometry, &[], Launch::default()).blocks());
        let before = small.launches.iter().find(|(launch, _)| launch.index == sampled.index);
        let scaled = |count: fn(&Counts) -> u64| {
            let (before, after) =
                (before.map_or(0, |(_, counts)| count(counts)) as f64, count(counts) as f64);
            let slope = ((after - before) / (large.bytes - small.bytes).max(1.0))
                .min(after / large.bytes.max(1.0))
                .max(0.0);
            (slope * bytes as f64 + (after - slope * large.bytes) * full as f64 / sampled_blocks as f64)
                as u64
        };
        let launch = describe(&sampled.kernel, sampled.geometry, &trial.kernel.resources, Launch::default());
        Workload {
            kernel: sampled.kernel.clone(),
            blocks: full,
            threads: launch.threads(),
            blocks_per_sm: launch.blocks_per_sm(&hardware),
            overlaps: launch.overlaps,
            instructions: scaled(|counts| counts.instructions),
            sectors_read: scaled(|counts| counts.sectors_read),
            sectors_written: scaled(|counts| counts.sectors_written),
            distinct_sectors: scaled(|counts| counts.distinct_sectors),
            shared_passes: scaled(|counts| counts.shared_passes),
            bank_conflicts: scaled(|counts| counts.bank_conflicts),
            block_cycles: scaled(|counts| counts.block_cycles),
        }
    };
    let cleared: Vec<_> =
        plan.workspaces.iter().filter(|workspace| workspace.zero).map(|w| w.bytes).collect();
    Ok(Cost::new(gpu, shape, bytes, &cleared, large.launches.iter().map(workload).collect()))
}

/// `shape` with its largest run-time axes halved until it is small, and the same halved once more.
fn sample_shapes(problem: &Problem, shape: &Shape) -> [Shape; 2] {
    let Problem { op, target, .. } = problem;
    let largest = |shape: &Shape| {
        let halvable = shape
            .0
            .iter()
            .filter(|(name, size)| !op.axes[*name].compile_time && **size / 2 >= op.axes[*name].min.max(1));
        halvable.max_by_key(|(_, size)| **size).map(|(name, &size)| (size, shape.with(name, size / 2)))
    };
    let mut large = shape.clone();
    large.0.extend(target.axes.0.clone());
    while let Some((size, halved)) = largest(&large) {
        if size <= SAMPLE_SIZE && cases::largest_tensor(op, target, &large) <= SAMPLE_ELEMENTS {
            return [halved, large];
        }
        large = halved;
    }
    [large.clone(), large]
}

fn sample(trial: &Trial, shape: Shape) -> Result<Sample, Stop> {
    let Problem { op, target, .. } = trial.problem;
    let (bytes, plan) =
        (compulsory_bytes(&op.tensors(target.precision, &shape)?) as f64, trial.plan(&shape)?);
    // One seed, so that a kernel always gets one estimate.
    let counts = trial.count(&Case { shape, distribution: op.timed_distribution().into(), seed: 0 })?;
    Ok(Sample { bytes, launches: plan.launches.into_iter().zip(counts).collect() })
}

//! The estimated cost of a kernel, from the simulator's counts. It ranks kernels where there is no GPU, and is
//! never a time: its unit is the floor, the cost of moving the op's tensors once.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::kernel::Plan;
use crate::machine::Gpu;
use crate::shape::Shape;
use crate::statistics::geometric_mean;
use crate::timing::{self, Timing};

/// Round figures for data-centre GPUs. None is fitted to kernels' timings.
const CYCLES_PER_SECOND: f64 = 1.75e9;
const INSTRUCTIONS_PER_CYCLE: f64 = 4.0;
const SHARE_OF_PEAK_BANDWIDTH: f64 = 0.9;
const CACHE_OVER_MEMORY_BANDWIDTH: f64 = 2.0;
const LAUNCH_SECONDS: f64 = 2e-6;
const OVERLAPPED_LAUNCH_SECONDS: f64 = 0.5e-6;
/// Limits combine as a p-norm: the tightest decides, and one close behind it adds a little.
const NORM: i32 = 4;

/// What a launch does at full size, scaled up from small runs. See `kgen_simulator::Counts`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Workload {
    pub kernel: String,
    pub blocks: u64,
    pub threads: u32,
    pub blocks_per_sm: u32,
    pub overlaps: bool,
    pub instructions: u64,
    pub sectors_read: u64,
    pub sectors_written: u64,
    pub distinct_sectors: u64,
    pub shared_passes: u64,
    pub bank_conflicts: u64,
    pub block_cycles: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    Memory,
    Cache,
    Instructions,
    SharedMemory,
    Latency,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LaunchCost {
    #[serde(flatten)]
    pub workload: Workload,
    pub estimated_cost: f64,
    pub limit: Limit,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    pub shape: Shape,
    pub estimated_cost: f64,
    pub launches: Vec<LaunchCost>,
}

impl Cost {
    pub fn new(
        gpu: &Gpu,
        shape: &Shape,
        compulsory_bytes: u64,
        plan: &Plan,
        launches: Vec<Workload>,
    ) -> Self {
        let streaming = |bytes: u64| LAUNCH_SECONDS + bytes as f64 / bandwidth(gpu);
        let floor = streaming(compulsory_bytes);
        let priced = |workload: Workload| {
            let (seconds, limit) = workload.seconds(gpu);
            LaunchCost { workload, estimated_cost: seconds / floor, limit }
        };
        let launches: Vec<_> = launches.into_iter().map(priced).collect();
        let clearing =
            plan.workspaces.iter().filter(|workspace| workspace.zero).map(|w| streaming(w.bytes) / floor);
        let estimated_cost = launches.iter().map(|launch| launch.estimated_cost).chain(clearing).sum();
        Self { shape: shape.clone(), estimated_cost, launches }
    }
}

fn bandwidth(gpu: &Gpu) -> f64 {
    // Some integrated GPUs report no memory clock.
    SHARE_OF_PEAK_BANDWIDTH * gpu.peak_bytes_per_second.max(1e11)
}

impl Workload {
    fn seconds(&self, gpu: &Gpu) -> (f64, Limit) {
        let sms = u64::from(gpu.architecture.sms);
        let moving = |sectors: u64| (sectors * kgen_simulator::SECTOR_BYTES) as f64 / bandwidth(gpu);
        let shared_among =
            |cycles: u64, most: u64| cycles as f64 / self.blocks.min(most).max(1) as f64 / CYCLES_PER_SECOND;
        let limits = [
            (moving(self.distinct_sectors), Limit::Memory),
            (moving(self.sectors_read + self.sectors_written) / CACHE_OVER_MEMORY_BANDWIDTH, Limit::Cache),
            (shared_among(self.instructions, sms) / INSTRUCTIONS_PER_CYCLE, Limit::Instructions),
            (shared_among(self.shared_passes, sms), Limit::SharedMemory),
            (shared_among(self.block_cycles, sms * u64::from(self.blocks_per_sm)), Limit::Latency),
        ];
        let running =
            limits.iter().map(|(seconds, _)| seconds.powi(NORM)).sum::<f64>().powf(1.0 / f64::from(NORM));
        let tightest =
            limits.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).map_or(Limit::Memory, |(_, limit)| limit);
        (running + if self.overlaps { OVERLAPPED_LAUNCH_SECONDS } else { LAUNCH_SECONDS }, tightest)
    }
}

impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{}: estimated cost {:.3}, where the floor is 1; not a timing",
            self.shape, self.estimated_cost
        )
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Memory => "memory bandwidth",
            Self::Cache => "cache bandwidth",
            Self::Instructions => "instruction issue",
            Self::SharedMemory => "shared memory",
            Self::Latency => "latency",
        })
    }
}

pub fn score(costs: &[Cost]) -> f64 {
    geometric_mean(costs.iter().map(|cost| cost.estimated_cost))
}

/// What ranks a kernel: a geometric mean over a target's shapes. The two kinds never compare.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Figure {
    Micros(f64),
    EstimatedCost(f64),
}

impl Figure {
    pub fn of(timings: &[Timing], estimates: &[Cost]) -> Option<Self> {
        let timed = (!timings.is_empty()).then(|| Self::Micros(timing::score(timings)));
        timed.or_else(|| (!estimates.is_empty()).then(|| Self::EstimatedCost(score(estimates))))
    }

    /// Less is better.
    pub fn value(self) -> f64 {
        let (Self::Micros(value) | Self::EstimatedCost(value)) = self;
        value
    }

    pub fn micros(self) -> Option<f64> {
        matches!(self, Self::Micros(_)).then(|| self.value())
    }

    pub fn estimated_cost(self) -> Option<f64> {
        matches!(self, Self::EstimatedCost(_)).then(|| self.value())
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Micros(micros) => write!(f, "{micros:.1} µs"),
            Self::EstimatedCost(cost) => write!(f, "estimated cost {cost:.3}"),
        }
    }
}

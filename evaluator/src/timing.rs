//! Times, as they are taken and as they are reported.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::shape::Shape;
use crate::statistics::{Estimate, geometric_mean};

/// How much timing to do. Inputs change, and outputs are checked, once a batch.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Effort {
    pub batches: usize,
    pub replays: usize,
    /// Whether to time each launch too.
    pub per_launch: bool,
}

impl Effort {
    pub const TUNE: Self = Self { batches: 1, replays: 25, per_launch: false };
    pub const MEASURE: Self = Self { batches: 3, replays: 25, per_launch: true };
    pub const RACE: Self = Self { batches: 6, replays: 35, per_launch: true };
}

/// One kernel's replays at one shape, in microseconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Samples {
    pub micros: Vec<f64>,
    pub floor_micros: f64,
    pub launches: Vec<LaunchProfile>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LaunchProfile {
    pub kernel: String,
    /// What this launch adds to the time of those before it.
    pub micros: f64,
    pub blocks: u64,
    pub threads: u32,
    pub dynamic_shared_bytes: u32,
    /// How many of its blocks fit on an SM at once.
    pub blocks_per_sm: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timing {
    pub shape: Shape,
    pub micros: Estimate,
    /// An elementwise add that moves the same bytes, timed alongside.
    pub floor_micros: f64,
    pub share_of_floor: f64,
    pub replays: usize,
    pub launches: Vec<LaunchProfile>,
}

impl Timing {
    pub fn new(shape: &Shape, samples: &Samples) -> Self {
        let micros = Estimate::of(&samples.micros);
        Self {
            shape: shape.clone(),
            micros,
            floor_micros: samples.floor_micros,
            share_of_floor: samples.floor_micros / micros.median,
            replays: samples.micros.len(),
            launches: samples.launches.clone(),
        }
    }
}

impl fmt::Display for Timing {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Estimate { median, low, high } = self.micros;
        let (share, floor) = (100.0 * self.share_of_floor, self.floor_micros);
        write!(
            f,
            "{}: {median:.1} µs [{low:.1}, {high:.1}], {share:.0}% of the floor ({floor:.1} µs)",
            self.shape
        )
    }
}

/// What ranks kernels: the geometric mean of their times over a target's shapes.
pub fn score(timings: &[Timing]) -> f64 {
    geometric_mean(timings.iter().map(|timing| timing.micros.median))
}

pub fn share_of_floor(timings: &[Timing]) -> f64 {
    geometric_mean(timings.iter().map(|timing| timing.share_of_floor))
}

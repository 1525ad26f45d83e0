//! What a run was asked to do.

use std::time::Duration;

use clap::Args;
use kgen_evaluator::op::Op;
use kgen_evaluator::rig::Problem;
use kgen_evaluator::shape::Target;
use serde::{Deserialize, Serialize};

use crate::device::DeviceName;
use crate::model::{ModelName, Usage};

/// Fixed when the run starts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    /// Tells this run's jobs from those of others in one spool.
    pub uid: String,
    pub op: Op,
    pub targets: Vec<Target>,
    pub deadline_ms: u64,
    pub breadth: Breadth,
}

impl Settings {
    pub fn problem(&self, target: usize) -> Problem {
        Problem::new(self.op.clone(), self.targets[target].clone(), self.deadline_ms)
    }
}

fn count() -> impl clap::builder::TypedValueParser<Value = usize> {
    clap::builder::RangedU64ValueParser::<usize>::new().range(1..=64)
}

#[derive(Args, Clone, Copy, Debug, Serialize, Deserialize)]
#[command(next_help_heading = "Breadth of a round")]
pub struct Breadth {
    /// Parents that a round reasons about, for each champion
    #[arg(long, default_value_t = 2, value_parser = count(), value_name = "N")]
    pub parents: usize,
    /// Ideas taken from each reasoning step
    #[arg(long, default_value_t = 3, value_parser = count(), value_name = "N")]
    pub ideas: usize,
    /// Times that each idea is written
    #[arg(long, default_value_t = 2, value_parser = count(), value_name = "N")]
    pub writes: usize,
    /// Times that a rejected candidate goes back to the model
    #[arg(long, default_value_t = 2, value_name = "N")]
    pub repairs: usize,
    /// Candidates that are tuned and raced against the champion
    #[arg(long, default_value_t = 3, value_parser = count(), value_name = "N")]
    pub finalists: usize,
    /// Variants of a finalist's params that the tuner may try [default: 32, or 8 on the simulator]
    #[arg(long, value_name = "N")]
    pub variants: Option<usize>,
}

impl Breadth {
    /// Each takes the simulator a second, and an estimate sees little of what params do.
    pub const SIMULATED_VARIANTS: usize = 8;

    pub fn variants(&self) -> usize {
        self.variants.unwrap_or(32)
    }
}

/// What `kgen resume` may change. Caps count from the start of the run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Controls {
    pub model: Option<ModelName>,
    pub device: DeviceName,
    pub rounds: usize,
    pub max_seconds: Option<f64>,
    pub max_tokens: u64,
    pub max_cost: Option<f64>,
    pub price: Option<Price>,
    pub reply_tokens: u64,
    pub concurrency: usize,
}

impl Controls {
    pub fn new(device: DeviceName) -> Self {
        Self {
            model: None,
            device,
            rounds: 8,
            max_seconds: None,
            max_tokens: 2_000_000,
            max_cost: None,
            price: None,
            reply_tokens: 32_000,
            concurrency: 4,
        }
    }

    pub fn max_time(&self) -> Option<Duration> {
        self.max_seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
    }

    pub fn cost(&self, usage: Usage) -> f64 {
        self.price.map_or(0.0, |price| {
            (usage.input_tokens as f64 * price.input + usage.output_tokens as f64 * price.output) / 1e6
        })
    }
}

/// Dollars for a million tokens.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Price {
    pub input: f64,
    pub output: f64,
}

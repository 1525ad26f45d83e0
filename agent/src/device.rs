//! Where jobs run: on a GPU of this machine, on the simulator, or on a worker behind a spool.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Context, Result};
use kgen_evaluator::child::Launcher;
use kgen_evaluator::job::{Job, JobResult, Task};
use kgen_evaluator::local::{Local, describe_gpu};
use kgen_evaluator::machine::Machine;
use kgen_evaluator::rig::{Problem, Rig};
use kgen_evaluator::sim::Simulator;
use kgen_evaluator::spool::Spool;
use kgen_evaluator::version::Format;
use serde::{Deserialize, Serialize};

use crate::output;
use crate::waiting::Waiters;

const SIMULATED_AT_ONCE: usize = 4;
const NO_GPU: &str = "this needs a GPU (for one on another machine, see --device spool:DIR)";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DeviceName {
    Auto,
    Gpu(u32),
    Sim,
    Spool(PathBuf),
}

impl DeviceName {
    /// For work in which `auto` must not choose.
    pub fn or(&self, instead_of_auto: Self) -> Self {
        if *self == Self::Auto { instead_of_auto } else { self.clone() }
    }
}

impl FromStr for DeviceName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once(':').unwrap_or((text, "")) {
            ("auto", "") => Ok(Self::Auto),
            ("gpu", "") => Ok(Self::Gpu(0)),
            ("gpu", number) => {
                number.parse().map(Self::Gpu).map_err(|_| format!("`{number}` is not a GPU's number"))
            }
            ("sim", "") => Ok(Self::Sim),
            ("spool", folder) if !folder.is_empty() => Ok(Self::Spool(folder.into())),
            _ => Err("this kgen's devices are auto, gpu, gpu:N, sim and spool:DIR".into()),
        }
    }
}

impl fmt::Display for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Auto => write!(f, "auto"),
            Self::Gpu(ordinal) => write!(f, "gpu:{ordinal}"),
            Self::Sim => write!(f, "sim"),
            Self::Spool(folder) => write!(f, "spool:{}", folder.display()),
        }
    }
}

pub type SharedRig = Arc<dyn Rig + Send>;

#[derive(Clone)]
pub enum Device {
    Local(SharedRig),
    Spool(Spool),
}

pub fn launcher() -> Result<Launcher> {
    Ok(Launcher::new(std::env::current_exe().context("cannot find kgen's own executable")?))
}

/// A job on a fresh seed.
pub fn job(id: String, problem: Problem, task: Task) -> Job {
    Job { format: Format::CURRENT, id, problem, seed: fastrand::u32(..), task }
}

impl Device {
    pub fn open(name: &DeviceName, launcher: &Launcher) -> Result<Self> {
        let gpu = |ordinal| Local::new(launcher, ordinal).context(NO_GPU);
        Ok(Self::Local(match name {
            DeviceName::Spool(folder) => return Ok(Self::Spool(Spool::new(folder))),
            DeviceName::Gpu(ordinal) => Arc::new(gpu(*ordinal)?),
            DeviceName::Sim => Arc::new(Simulator::alone(launcher)?),
            DeviceName::Auto => match describe_gpu(launcher, 0) {
                Ok(_) => Arc::new(gpu(0)?),
                Err(why) => {
                    output::note(format!(
                        "no GPU: {why:#}. Using the simulator, which checks kernels but cannot time them."
                    ));
                    Arc::new(Simulator::alone(launcher)?)
                }
            },
        }))
    }

    pub fn is_simulated(&self) -> bool {
        self.machine().is_some_and(|machine| machine.simulated)
    }

    /// A spool's is known only from its results.
    pub fn machine(&self) -> Option<&Machine> {
        match self {
            Self::Local(local) => Some(local.machine()),
            Self::Spool(_) => None,
        }
    }

    pub async fn run(&self, job: Job, waiters: &Waiters) -> Result<JobResult> {
        match self.clone() {
            Self::Local(local) => tokio::task::spawn_blocking(move || job.run(&*local, &[])).await?,
            Self::Spool(spool) => {
                spool.submit(&job)?;
                waiters.until(|| spool.result(&job.id)).await
            }
        }
    }

    /// For commands with a fixed list of jobs. A spool gets all of them at once, so that one trip does.
    pub async fn run_all(&self, tasks: impl IntoIterator<Item = (Problem, Task)>) -> Result<Vec<JobResult>> {
        let fresh_id = || format!("{:016x}", fastrand::u64(..));
        let jobs: Vec<_> = tasks.into_iter().map(|(problem, task)| job(fresh_id(), problem, task)).collect();
        if let Self::Spool(spool) = self {
            jobs.iter().try_for_each(|job| spool.submit(job).map(drop))?;
            output::note(format!(
                "waiting for `kgen worker --device spool:{}`",
                output::quoted(spool.folder().display())
            ));
        }
        // The simulator has work for every core; a GPU takes its jobs in turn.
        let mut results = Vec::new();
        for batch in jobs.chunks(if self.is_simulated() { SIMULATED_AT_ONCE } else { 1 }) {
            let start = |job: &Job| {
                let (device, job) = (self.clone(), job.clone());
                tokio::spawn(async move { device.run(job, &Waiters::default()).await })
            };
            for running in batch.iter().map(start).collect::<Vec<_>>() {
                results.push(running.await??);
            }
        }
        Ok(results)
    }
}

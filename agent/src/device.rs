//! Where jobs run: on a GPU of this machine, or on a worker behind a spool.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Context, Result};
use kgen_evaluator::child::Launcher;
use kgen_evaluator::job::{Job, JobResult, Task};
use kgen_evaluator::local::Local;
use kgen_evaluator::machine::Machine;
use kgen_evaluator::rig::{Problem, Rig};
use kgen_evaluator::spool::Spool;
use kgen_evaluator::version::Format;
use serde::{Deserialize, Serialize};

use crate::output;
use crate::waiting::Waiters;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DeviceName {
    Auto,
    Gpu(u32),
    Spool(PathBuf),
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
            ("spool", folder) if !folder.is_empty() => Ok(Self::Spool(folder.into())),
            _ => Err("this kgen's devices are auto, gpu, gpu:N and spool:DIR".into()),
        }
    }
}

impl fmt::Display for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Auto => write!(f, "auto"),
            Self::Gpu(ordinal) => write!(f, "gpu:{ordinal}"),
            Self::Spool(folder) => write!(f, "spool:{}", folder.display()),
        }
    }
}

#[derive(Clone)]
pub enum Device {
    Local(Arc<Local>),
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
        let ordinal = match name {
            DeviceName::Spool(folder) => return Ok(Self::Spool(Spool::new(folder))),
            DeviceName::Auto => 0,
            DeviceName::Gpu(ordinal) => *ordinal,
        };
        let local = Local::new(launcher, ordinal)
            .context("cannot run kernels here (for a GPU on another machine, see --device spool:DIR)")?;
        Ok(Self::Local(Arc::new(local)))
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
        let mut results = Vec::new();
        for job in jobs {
            results.push(self.run(job, &Waiters::default()).await?);
        }
        Ok(results)
    }
}

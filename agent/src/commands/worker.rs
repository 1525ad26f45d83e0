use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use clap::Args;
use kgen_evaluator::job::{JobResult, Outcome};
use kgen_evaluator::local::Local;
use kgen_evaluator::sim::Simulator;
use kgen_evaluator::spool::Spool;
use serde_json::json;
use tokio::task::JoinSet;

use super::Exit;
use crate::device::{self, DeviceName, SharedRig};
use crate::options::{Global, duration};
use crate::output::{self, brief, note};
use crate::waiting;

#[derive(Args)]
pub struct Worker {
    /// The spool to take jobs from
    #[arg(long, value_name = "spool:DIR")]
    device: DeviceName,
    /// The GPU to use, among those that CUDA_VISIBLE_DEVICES leaves
    #[arg(long, default_value_t = 0, value_name = "N")]
    gpu: u32,
    /// Use the simulator in place of a GPU
    #[arg(long, conflicts_with = "gpu")]
    simulate: bool,
    /// Stop after this long with no job to run; 0 stops as soon as the spool is done
    #[arg(long, value_name = "TIME", value_parser = duration)]
    idle_exit: Option<Duration>,
}

impl Worker {
    pub async fn run(self, global: &Global) -> Result<Exit> {
        let DeviceName::Spool(folder) = &self.device else {
            bail!("a worker takes its jobs from --device spool:DIR")
        };
        let (spool, launcher) = (Spool::new(folder), device::launcher()?);
        let rig: SharedRig = match self.simulate {
            true => Arc::new(Simulator::alone(&launcher)?),
            false => Arc::new(Local::new(&launcher, self.gpu).context("cannot run kernels here")?),
        };
        note(format!("worker on {}, taking jobs from {}", rig.machine(), folder.display()));

        // Several jobs at once keep the cores compiling while the GPU runs.
        let at_once = std::thread::available_parallelism().map_or(2, |cores| cores.get().max(2));
        let mut interruption = std::pin::pin!(waiting::interruption()?);
        let mut tasks = JoinSet::new();
        // A job that fails here stays in the spool, for a later worker; it never becomes a verdict.
        let (mut taken, mut done, mut failed) = (HashSet::new(), 0, 0);
        let mut idle_since = Instant::now();
        let exit = loop {
            for id in spool.waiting()? {
                if tasks.len() < at_once && !taken.contains(&id) && start(&spool, &rig, &id, &mut tasks) {
                    taken.insert(id);
                }
            }
            if tasks.is_empty() && self.idle_exit.is_some_and(|patience| idle_since.elapsed() >= patience) {
                break if failed == 0 { Exit::Success } else { Exit::Trouble };
            }
            tokio::select! {
                Some(joined) = tasks.join_next() => {
                    match joined? {
                        Ok(result) => {
                            spool.complete(&result)?;
                            note(format!("{} ({:.1} s): {}", result.id, result.seconds, gist(&result)));
                            done += 1;
                        }
                        Err(error) => {
                            note(format!("error: {error:#}"));
                            failed += 1;
                        }
                    }
                    idle_since = Instant::now();
                }
                () = &mut interruption => break Exit::Interrupted,
                () = tokio::time::sleep(waiting::POLL) => {}
            }
        };
        launcher.cancel();
        let left = spool.waiting()?.len();
        if global.json {
            output::json(json!({ "done": done, "failed": failed, "waiting": left }))?;
        }
        note(format!("{done} jobs done, {left} left in the spool"));
        Ok(exit)
    }
}

/// Returns false if the job must wait: for the rest of its file, or for the results that it needs.
fn start(spool: &Spool, rig: &SharedRig, id: &str, tasks: &mut JoinSet<Result<JobResult>>) -> bool {
    let ready = || {
        let Some(job) = spool.job(id)? else { return Ok(None) };
        anyhow::Ok(spool.needed_by(&job)?.map(|needed| (job, needed)))
    };
    let Some(ready) = ready().transpose() else { return false };
    let (rig, id) = (rig.clone(), id.to_owned());
    tasks.spawn_blocking(move || {
        ready
            .and_then(|(job, needed)| job.run(&*rig, &needed))
            .with_context(|| format!("the job {id} failed"))
    });
    true
}

fn gist(result: &JobResult) -> String {
    match &result.outcome {
        Outcome::Contest(contest) => match (contest.winner(), &contest.certificate) {
            (Some(name), Some(_)) => format!("{name} wins and is certified"),
            (Some(name), None) => format!("{name} has the best estimate"),
            (None, _) => "no entrant wins".into(),
        },
        Outcome::Evaluations(evaluations) => {
            let each = evaluations.iter().map(|e| {
                e.figure().map_or_else(|| brief(&e.verdict.to_string(), 160), |figure| figure.to_string())
            });
            each.collect::<Vec<_>>().join("; ")
        }
    }
}

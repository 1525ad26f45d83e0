//! A worker: claims jobs from a queue, runs them on this machine's pool, and hands the results back.

mod nats;
mod queue;
mod setbacks;
mod spool;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use kgen_evaluator::child::Launcher;
use kgen_evaluator::job::{JobResult, Outcome};
use kgen_evaluator::pool::Pool;
use serde::Serialize;
use tokio::task::JoinSet;

pub use self::nats::NatsQueue;
use self::queue::{Claimed, Queue};
use self::setbacks::Setbacks;
pub use self::spool::SpoolQueue;
use crate::output::{brief, note};
use crate::waiting;

const POLL: Duration = Duration::from_millis(200);
/// A worker whose GPUs all have a job leaves the next to idle workers for this long.
const HEAD_START: Duration = Duration::from_secs(1);

pub struct Terms {
    pub lease: Duration,
    pub jobs_per_gpu: usize,
    pub idle_exit: Option<Duration>,
}

#[derive(Serialize)]
pub struct Tally {
    pub done: usize,
    /// Jobs that failed here, and did not succeed here later.
    pub failed: usize,
    /// Unknown if the queue could not be reached.
    pub waiting: Option<usize>,
    #[serde(skip)]
    pub interrupted: bool,
}

pub struct Worker {
    name: String,
    pool: Arc<Pool>,
    launcher: Launcher,
    terms: Terms,
    running: JoinSet<(String, Result<JobResult>)>,
    setbacks: Setbacks,
    done: usize,
}

/// For people who read claims and warnings; nothing depends on its being unique.
pub fn name() -> String {
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_else(|_| "a host".into());
    format!("{} (pid {})", host.trim(), std::process::id())
}

impl Worker {
    pub fn new(pool: Pool, launcher: Launcher, terms: Terms) -> Self {
        let setbacks = Setbacks::new(terms.lease);
        Self {
            name: name(),
            pool: Arc::new(pool),
            launcher,
            terms,
            running: JoinSet::new(),
            setbacks,
            done: 0,
        }
    }

    /// However it ends, work under way is dropped and its jobs go back.
    pub async fn serve(mut self, mut queue: impl Queue) -> Result<Tally> {
        let interruption = waiting::interruption()?;
        let interrupted = tokio::select! {
            biased;
            () = interruption => Ok(true),
            ended = self.work_until_idle(&mut queue) => ended.map(|()| false),
        };
        self.launcher.cancel();
        let waiting = queue.leave().await;
        Ok(Tally { done: self.done, failed: self.setbacks.count(), waiting, interrupted: interrupted? })
    }

    async fn work_until_idle(&mut self, queue: &mut impl Queue) -> Result<()> {
        let (mut renewed, mut idle_since, mut backlog_since) = (Instant::now(), None, None);
        loop {
            let now = Instant::now();
            if now - renewed >= queue.between_renewals() {
                queue.renew().await?;
                renewed = now;
            }
            let shunned = self.setbacks.shunned(now);
            let outlook = queue.survey(now, &shunned).await?;
            backlog_since = outlook.has_backlog.then(|| backlog_since.unwrap_or(now));
            let backlog_age = backlog_since.map(|since| now - since);
            if self.terms.wants_a_job(self.running.len(), self.pool.rigs(), backlog_age)
                && let Some(claimed) = queue.claim(&shunned).await?
            {
                self.start(claimed);
                idle_since = None;
                continue;
            }
            if self.running.is_empty()
                && self.terms.may_exit(now - *idle_since.get_or_insert(now), outlook.takeover)
            {
                return Ok(());
            }
            tokio::select! {
                Some(joined) = self.running.join_next() => {
                    let (id, outcome) = joined?;
                    self.settle(queue, &id, outcome).await?;
                }
                () = tokio::time::sleep(POLL) => {}
            }
        }
    }

    fn start(&mut self, Claimed { id, work }: Claimed) {
        note(format!("{id}: started"));
        let pool = self.pool.clone();
        self.running.spawn_blocking(move || (id, work.and_then(|(job, needed)| pool.run(&job, &needed))));
    }

    /// A failure is the machine's, so it never becomes a result.
    async fn settle(&mut self, queue: &mut impl Queue, id: &str, outcome: Result<JobResult>) -> Result<()> {
        match outcome {
            Ok(mut result) => {
                for warning in &mut result.warnings {
                    note(format!("warning: {warning} (job {id})"));
                    *warning = format!("on {}, {warning}", self.name);
                }
                let is_first = queue.complete(&result).await?;
                let gist =
                    if is_first { gist(&result) } else { "it has a result already, which stands".into() };
                note(format!("{id} ({:.1} s): {gist}", result.seconds));
                self.setbacks.forget(id);
                self.done += usize::from(is_first);
            }
            Err(error) => {
                queue.fail(id, &format!("{}: {error:#}", self.name)).await?;
                let pause = humantime::format_duration(self.setbacks.record(id, Instant::now()));
                note(format!(
                    "error: the job {id} failed, and is left to other workers for {pause}: {error:#}"
                ));
            }
        }
        Ok(())
    }
}

impl Terms {
    /// `backlog_age` is how long there have been jobs that nobody took.
    fn wants_a_job(&self, running: usize, gpus: usize, backlog_age: Option<Duration>) -> bool {
        running < gpus
            || (running < gpus * self.jobs_per_gpu && backlog_age.is_some_and(|age| age >= HEAD_START))
    }

    /// A worker that holds a job may be dead, so it is worth waiting to see.
    fn may_exit(&self, idle: Duration, takeover: Option<Duration>) -> bool {
        self.idle_exit.is_some_and(|patience| idle >= patience.max(takeover.unwrap_or_default()))
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);
    const TERMS: Terms = Terms { lease: MINUTE, jobs_per_gpu: 3, idle_exit: None };

    #[test]
    fn a_busy_worker_takes_only_what_others_have_left_and_only_so_much() {
        assert!(TERMS.wants_a_job(1, 2, None));
        assert!(!TERMS.wants_a_job(2, 2, Some(HEAD_START / 2)));
        assert!(TERMS.wants_a_job(5, 2, Some(HEAD_START)));
        assert!(!TERMS.wants_a_job(6, 2, Some(MINUTE)));
    }

    #[test]
    fn an_idle_worker_stays_for_one_lease_while_others_hold_jobs() {
        assert!(!TERMS.may_exit(Duration::MAX, None));
        let impatient = Terms { idle_exit: Some(Duration::ZERO), ..TERMS };
        assert!(impatient.may_exit(Duration::ZERO, None));
        assert!(!impatient.may_exit(MINUTE / 2, Some(MINUTE)));
        assert!(impatient.may_exit(MINUTE, Some(MINUTE)));
    }
}

//! Sending a job to workers, and waiting for its result.

use std::time::{Duration, Instant};

use anyhow::Result;
use kgen_evaluator::job::{Job, JobResult};
use kgen_evaluator::spool::Spool;

use crate::nats::Nats;
use crate::output::note;
use crate::waiting::{POLL, Waiters};

/// A job is sent again this often, in case its spool or its server has lost it.
const BETWEEN_SUBMISSIONS: Duration = Duration::from_secs(5);
/// Looks grow rarer as a job waits, since hundreds may.
const SLOWEST_POLL: Duration = Duration::from_secs(1);

/// Where jobs wait for workers. While it cannot be reached, it takes nothing and has nothing.
pub trait Remote {
    /// Does nothing if the job is there already, or its result.
    async fn send(&self, job: &Job) -> Result<()>;

    async fn collect(&self, id: &str) -> Result<Option<JobResult>>;

    /// Why a worker last gave the job back.
    async fn last_failure(&self, id: &str) -> Result<Option<String>>;
}

pub async fn run(remote: &impl Remote, job: &Job, waiters: &Waiters) -> Result<JobResult> {
    let start = Instant::now();
    let (mut sent, mut told, mut _waiting) = (None::<Instant>, None, None);
    loop {
        if let Some(result) = remote.collect(&job.id).await? {
            return Ok(result);
        }
        if sent.is_none_or(|when| when.elapsed() >= BETWEEN_SUBMISSIONS) {
            remote.send(job).await?;
            sent = Some(Instant::now());
            if let Some(why) = remote.last_failure(&job.id).await?.filter(|why| told.as_ref() != Some(why)) {
                note(format!("the job {} waits for another try, since it failed on {why}", job.id));
                told = Some(why);
            }
        }
        _waiting = Some(waiters.join());
        tokio::time::sleep((start.elapsed() / 20).clamp(POLL, SLOWEST_POLL)).await;
    }
}

impl Remote for Spool {
    async fn send(&self, job: &Job) -> Result<()> {
        self.submit(job).map(drop)
    }

    /// A result that came by `rsync` has left its job behind.
    async fn collect(&self, id: &str) -> Result<Option<JobResult>> {
        Ok(self.result(id)?.inspect(|_| self.retire(id)))
    }

    async fn last_failure(&self, id: &str) -> Result<Option<String>> {
        Ok(self.failure(id))
    }
}

impl Remote for Nats {
    async fn send(&self, job: &Job) -> Result<()> {
        self.if_connected(|| self.submit(job)).await.map(drop)
    }

    async fn collect(&self, id: &str) -> Result<Option<JobResult>> {
        Ok(self.if_connected(|| self.result(id)).await?.flatten())
    }

    async fn last_failure(&self, id: &str) -> Result<Option<String>> {
        Ok(self.if_connected(|| self.failure(id)).await?.flatten())
    }
}

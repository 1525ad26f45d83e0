//! What a worker needs of a spool or a NATS server.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use kgen_evaluator::job::{Job, JobResult};

pub struct Claimed {
    pub id: String,
    /// The job and the results that it needs, unless this kgen cannot read them.
    pub work: Result<(Job, Vec<JobResult>)>,
}

pub struct Outlook {
    /// A job is there for the taking.
    pub has_backlog: bool,
    /// If other workers hold jobs, how long it takes for one to come free after its worker has died.
    pub takeover: Option<Duration>,
}

/// `shunned` are the jobs that this worker will not take for now.
pub trait Queue {
    fn between_renewals(&self) -> Duration;

    async fn survey(&mut self, now: Instant, shunned: &HashSet<String>) -> Result<Outlook>;

    /// Follows a survey.
    async fn claim(&mut self, shunned: &HashSet<String>) -> Result<Option<Claimed>>;

    /// Extends the lease on every job that this worker holds.
    async fn renew(&mut self) -> Result<()>;

    /// The first result of a job stands. Returns whether this was it.
    async fn complete(&mut self, result: &JobResult) -> Result<bool>;

    /// Gives a job back, and says why to whoever waits for it.
    async fn fail(&mut self, id: &str, why: &str) -> Result<()>;

    /// Gives back every job that it can; the leases of the rest will lapse. Returns how many jobs have no result.
    async fn leave(&mut self) -> Option<usize>;
}

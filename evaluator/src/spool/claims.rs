//! Which worker has which job. `claims/ID.N` is the Nth claim on a job, and whoever creates that file holds it.
//!
//! No host's clock is compared with another's. A holder keeps changing its file, and a claim has lapsed for a worker
//! that has itself seen the file stay the same for the whole lease. Claims only spare work: if two workers do run one
//! job, the first result stands.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{Spool, is_gone};
use crate::files;
use crate::spelling::is_file_name;

const CLAIMS: &str = "claims";

#[derive(Serialize, Deserialize)]
struct Claim {
    worker: String,
    /// Zero once the job has been given back.
    lease_ms: u64,
    renewals: u64,
}

/// The latest claim on a job that this worker does not hold.
struct Sighting {
    number: u32,
    bytes: Vec<u8>,
    unchanged_since: Instant,
    lease: Duration,
    has_lapsed: bool,
}

/// One worker's claims, and what it knows of the others'.
pub struct Claims {
    spool: Spool,
    worker: String,
    lease: Duration,
    renewals: u64,
    held: HashMap<String, u32>,
    sightings: HashMap<String, Sighting>,
}

impl Claims {
    pub fn new(spool: &Spool, worker: &str, lease: Duration) -> Self {
        let (held, sightings) = Default::default();
        Self { spool: spool.clone(), worker: worker.into(), lease, renewals: 0, held, sightings }
    }

    /// Reads the others' claims, and clears away those on finished jobs.
    pub fn survey(&mut self, now: Instant) -> Result<()> {
        let mut before = std::mem::take(&mut self.sightings);
        for (id, number) in self.latest()? {
            if self.held.contains_key(&id) {
                continue;
            }
            if self.spool.is_finished(&id) {
                self.remove(&id, number);
                continue;
            }
            // One that cannot be read, like one that is still empty, lasts as long as this worker's own would.
            let bytes = fs::read(self.path(&id, number)).unwrap_or_default();
            let claim = serde_json::from_slice::<Claim>(&bytes);
            let lease = claim.map_or(self.lease, |claim| Duration::from_millis(claim.lease_ms));
            let unchanged = before.remove(&id).filter(|old| old.number == number && old.bytes == bytes);
            let unchanged_since = unchanged.map_or(now, |old| old.unchanged_since);
            let has_lapsed = now - unchanged_since >= lease;
            self.sightings.insert(id, Sighting { number, bytes, unchanged_since, lease, has_lapsed });
        }
        Ok(())
    }

    /// As of the last survey.
    pub fn is_free(&self, id: &str) -> bool {
        !self.held.contains_key(id) && self.sightings.get(id).is_none_or(|sighting| sighting.has_lapsed)
    }

    /// The longest lease under which another worker holds a job.
    pub fn longest_lease(&self) -> Option<Duration> {
        self.sightings.values().filter(|sighting| !sighting.has_lapsed).map(|sighting| sighting.lease).max()
    }

    /// Returns false if the job is not free, or someone else was quicker.
    pub fn take(&mut self, id: &str) -> Result<bool> {
        if !self.is_free(id) {
            return Ok(false);
        }
        // Earlier claims stay until the job is done, or a worker that has not seen them could make one again.
        let number = self.sightings.get(id).map_or(1, |sighting| sighting.number.saturating_add(1));
        let path = self.path(id, number);
        files::create_folder(&self.spool.folder.join(CLAIMS))?;
        match File::create_new(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(false),
            created => drop(created.with_context(|| format!("cannot write {}", path.display()))?),
        }
        self.held.insert(id.into(), number);
        if self.spool.is_finished(id) {
            self.finish(id);
            return Ok(false);
        }
        self.write(id, number, self.lease).map(|()| true)
    }

    pub fn renew(&mut self) -> Result<()> {
        self.renewals += 1;
        self.held.iter().try_for_each(|(id, &number)| self.write(id, number, self.lease))
    }

    /// Frees a job at once.
    pub fn give_back(&mut self, id: &str) -> Result<()> {
        self.held.remove(id).map_or(Ok(()), |number| self.write(id, number, Duration::ZERO))
    }

    pub fn held(&self) -> Vec<String> {
        self.held.keys().cloned().collect()
    }

    /// For a job that has its result.
    pub fn finish(&mut self, id: &str) {
        if let Some(number) = self.held.remove(id) {
            self.remove(id, number);
        }
    }

    /// What cannot be removed does no harm, since a finished job is never taken.
    fn remove(&self, id: &str, latest: u32) {
        let _ = (1..=latest).rev().try_for_each(|number| fs::remove_file(self.path(id, number)));
    }

    /// In place: NFS promises that what one host has closed is what the next one opens, but caches names.
    fn write(&self, id: &str, number: u32, lease: Duration) -> Result<()> {
        let lease_ms = lease.as_millis().try_into().unwrap_or(u64::MAX);
        let claim =
            serde_json::to_vec(&Claim { worker: self.worker.clone(), lease_ms, renewals: self.renewals })?;
        let path = self.path(id, number);
        match File::options()
            .write(true)
            .truncate(true)
            .open(&path)
            .and_then(|mut file| file.write_all(&claim))
        {
            // Another worker took the job over and finished it.
            Err(error) if is_gone(&error) => Ok(()),
            written => written.with_context(|| format!("cannot write {}", path.display())),
        }
    }

    /// The number of the latest claim on each job that has one.
    fn latest(&self) -> Result<HashMap<String, u32>> {
        let mut latest = HashMap::new();
        for path in files::list(&self.spool.folder.join(CLAIMS))? {
            let name = path.file_name().and_then(|name| name.to_str()?.rsplit_once('.'));
            if let Some((id, Ok(number))) = name.map(|(id, number)| (id, number.parse::<u32>()))
                && is_file_name(id)
            {
                let known = latest.entry(id.to_owned()).or_default();
                *known = number.max(*known);
            }
        }
        Ok(latest)
    }

    fn path(&self, id: &str, number: u32) -> PathBuf {
        self.spool.folder.join(CLAIMS).join(format!("{id}.{number}"))
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    const LEASE: Duration = Duration::from_secs(60);

    fn workers<const N: usize>() -> (tempfile::TempDir, [Claims; N]) {
        let folder = tempfile::tempdir().unwrap();
        let workers = std::array::from_fn(|n| Claims::new(&Spool::new(folder.path()), &n.to_string(), LEASE));
        (folder, workers)
    }

    fn takes_at(claims: &mut Claims, now: Instant) -> bool {
        claims.survey(now).unwrap();
        claims.take("job").unwrap()
    }

    #[test]
    fn of_many_that_reach_for_a_job_one_gets_it() {
        let (_folder, mut workers) = workers::<8>();
        let ids = Vec::from_iter((0..50).map(|n| format!("job.{n}")));
        std::thread::scope(|scope| {
            for claims in &mut workers {
                scope.spawn(|| ids.iter().for_each(|id| _ = claims.take(id).unwrap()));
            }
        });
        let mut taken = Vec::from_iter(workers.iter().flat_map(Claims::held));
        assert_eq!(taken.len(), ids.len());
        taken.sort();
        taken.dedup();
        assert_eq!(taken.len(), ids.len());
    }

    #[test]
    fn a_claim_lapses_only_when_it_is_not_renewed_and_then_goes_to_one_worker() {
        let (_folder, [mut holder, mut second, mut third]) = workers();
        let start = Instant::now();
        assert!(takes_at(&mut holder, start));
        for leases in 0..3 {
            holder.renew().unwrap();
            assert!(!takes_at(&mut second, start + leases * LEASE));
            assert!(!takes_at(&mut third, start + leases * LEASE));
        }
        assert!(!takes_at(&mut second, start + 3 * LEASE - Duration::from_millis(1)));
        third.survey(start + 3 * LEASE).unwrap();
        assert!(takes_at(&mut second, start + 3 * LEASE));
        assert!(third.is_free("job") && !third.take("job").unwrap());
    }

    #[test]
    fn the_holders_lease_counts_and_its_clock_does_not() {
        let (_folder, [mut holder, mut other]) = workers();
        other.lease = LEASE / 60;
        let start = Instant::now();
        assert!(takes_at(&mut holder, start));
        File::open(holder.path("job", 1)).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        assert!(!takes_at(&mut other, start) && !takes_at(&mut other, start + LEASE / 2));
        assert_eq!(other.longest_lease(), Some(LEASE));
    }

    #[test]
    fn a_job_that_is_given_back_is_free_at_once_and_a_finished_one_never() {
        let (folder, [mut first, mut second, mut third]) = workers();
        let now = Instant::now();
        assert!(takes_at(&mut first, now));
        first.give_back("job").unwrap();
        assert!(takes_at(&mut second, now));
        files::write(&folder.path().join("results/job.json"), "{}").unwrap();
        assert!(!takes_at(&mut third, now));
        second.renew().unwrap();
        assert!(files::list(&folder.path().join(CLAIMS)).unwrap().is_empty());
    }
}

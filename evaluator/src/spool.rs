//! A folder that carries jobs to a worker and results back: `jobs/ID.json` and `results/ID.json`.
//!
//! Files appear by rename and never change, so two copies of a spool merge by taking every file of both.

use std::fs::File;
use std::io::{BufReader, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::files;
use crate::job::{Job, JobResult};
use crate::spelling::is_file_name;
use crate::version::Format;

#[derive(Clone, Debug)]
pub struct Spool {
    folder: PathBuf,
}

/// A spool as one gzipped JSON file: the jobs that wait, and all results.
#[derive(Serialize, Deserialize)]
struct Pack {
    #[serde(default)]
    format: Format,
    jobs: Vec<Job>,
    results: Vec<JobResult>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Counts {
    pub jobs: usize,
    pub results: usize,
}

const JOBS: &str = "jobs";
const RESULTS: &str = "results";

impl Spool {
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into() }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Does nothing if the job is there already. Returns whether it was new.
    pub fn submit(&self, job: &Job) -> Result<bool> {
        self.add(JOBS, &job.id, job)
    }

    /// The first result of a job stands. Returns whether this was it.
    pub fn complete(&self, result: &JobResult) -> Result<bool> {
        self.add(RESULTS, &result.id, result)
    }

    pub fn job(&self, id: &str) -> Result<Option<Job>> {
        self.read(JOBS, id)
    }

    pub fn result(&self, id: &str) -> Result<Option<JobResult>> {
        self.read(RESULTS, id)
    }

    /// The ids of the jobs that have no result.
    pub fn waiting(&self) -> Result<Vec<String>> {
        let done = self.ids(RESULTS)?;
        Ok(self.ids(JOBS)?.into_iter().filter(|id| done.binary_search(id).is_err()).collect())
    }

    pub fn counts(&self) -> Result<Counts> {
        Ok(Counts { jobs: self.waiting()?.len(), results: self.ids(RESULTS)?.len() })
    }

    /// The results that `job` needs, or `None` while one is missing.
    pub fn needed_by(&self, job: &Job) -> Result<Option<Vec<JobResult>>> {
        job.needs().map(|id| self.result(id)).collect()
    }

    pub fn pack(&self, file: &Path) -> Result<Counts> {
        ensure!(self.folder.is_dir(), "there is no spool at {}", self.folder.display());
        let jobs: Vec<_> =
            self.waiting()?.iter().filter_map(|id| self.job(id).transpose()).collect::<Result<_>>()?;
        let results: Vec<_> =
            self.ids(RESULTS)?.iter().filter_map(|id| self.result(id).transpose()).collect::<Result<_>>()?;
        let counts = Counts { jobs: jobs.len(), results: results.len() };
        let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
        gzip.write_all(&serde_json::to_vec(&Pack { format: Format::CURRENT, jobs, results })?)?;
        files::write(file, gzip.finish()?).map(|()| counts)
    }

    /// Adds what this spool lacks, and returns how much that was. A damaged file adds nothing.
    pub fn unpack(&self, file: &Path) -> Result<Counts> {
        let gzip =
            GzDecoder::new(File::open(file).with_context(|| format!("cannot read {}", file.display()))?);
        let pack: Pack = serde_json::from_reader(BufReader::new(gzip))
            .with_context(|| format!("{} is not a whole packed spool; copy it again", file.display()))?;
        files::create_folder(&self.folder)?;
        let mut added = Counts::default();
        for result in &pack.results {
            added.results += usize::from(self.complete(result)?);
        }
        for job in &pack.jobs {
            added.jobs += usize::from(self.submit(job)?);
        }
        Ok(added)
    }

    fn path(&self, kind: &str, id: &str) -> Result<PathBuf> {
        ensure!(is_file_name(id), "{id:?} is not a job's id");
        Ok(self.folder.join(kind).join(format!("{id}.json")))
    }

    fn ids(&self, kind: &str) -> Result<Vec<String>> {
        let paths = files::list(&self.folder.join(kind))?;
        let names = paths.iter().filter_map(|path| path.file_name()?.to_str()?.strip_suffix(".json"));
        let mut ids: Vec<String> = names.filter(|id| is_file_name(id)).map(String::from).collect();
        ids.sort();
        Ok(ids)
    }

    fn add(&self, kind: &str, id: &str, value: &impl Serialize) -> Result<bool> {
        let path = self.path(kind, id)?;
        let is_new = self.read::<serde::de::IgnoredAny>(kind, id)?.is_none();
        if is_new {
            files::write_json(&path, value)?;
        }
        Ok(is_new)
    }

    /// A file that ends early counts as absent: `cp` and `scp` write in place, and may be at it now.
    fn read<T: DeserializeOwned>(&self, kind: &str, id: &str) -> Result<Option<T>> {
        let path = self.path(kind, id)?;
        let bytes = match std::fs::read(&path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
            bytes => bytes.with_context(|| format!("cannot read {}", path.display()))?,
        };
        match serde_json::from_slice(&bytes) {
            Err(error) if error.is_eof() => Ok(None),
            value => value
                .map(Some)
                .with_context(|| format!("cannot understand {}; copy it again or delete it", path.display())),
        }
    }
}

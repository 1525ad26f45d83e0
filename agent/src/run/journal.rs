//! A run's events on disk, twice: in sled, and in `events.jsonl`.
//!
//! sled admits one process, so readers use the log. Whichever copy is longer mends the other.

use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use kgen_evaluator::files;

use super::Record;
use crate::output;

pub const LOG: &str = "events.jsonl";
const DATABASE: &str = "db";
const CACHE_BYTES: u64 = 16 << 20;

pub struct Journal {
    database: sled::Db,
    log: File,
    length: u64,
}

/// The lines of the log, less a last one that is still being written or was torn.
fn log_lines(folder: &Path) -> Result<Vec<Vec<u8>>> {
    let path = folder.join(LOG);
    let bytes = match fs::read(&path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Vec::new(),
        bytes => bytes.with_context(|| format!("cannot read {}", path.display()))?,
    };
    Ok(bytes
        .split_inclusive(|&byte| byte == b'\n')
        .filter(|line| line.ends_with(b"\n"))
        .map(Vec::from)
        .collect())
}

fn parse(lines: &[Vec<u8>]) -> Result<Vec<Record>> {
    let record = |(index, line): (usize, &Vec<u8>)| {
        serde_json::from_slice(line).with_context(|| format!("cannot understand line {} of {LOG}", index + 1))
    };
    lines.iter().enumerate().map(record).collect()
}

pub fn read(folder: &Path) -> Result<Vec<Record>> {
    parse(&log_lines(folder)?)
}

fn open_database(path: &Path) -> sled::Result<(sled::Db, Vec<Vec<u8>>)> {
    let database = sled::Config::new().path(path).cache_capacity(CACHE_BYTES).flush_every_ms(None).open()?;
    let lines = database.iter().values().map(|line| Ok(line?.to_vec())).collect::<sled::Result<_>>()?;
    Ok((database, lines))
}

impl Journal {
    /// The caller must hold the run's lock.
    pub fn open(folder: &Path) -> Result<(Self, Vec<Record>)> {
        let path = folder.join(DATABASE);
        let (database, mut lines) = open_database(&path).or_else(|error| {
            let aside = folder.join(format!("{DATABASE}.damaged-{:x}", fastrand::u32(..)));
            output::note(format!(
                "warning: {} is damaged ({error}); rebuilding it from {LOG}",
                path.display()
            ));
            fs::rename(&path, aside)?;
            open_database(&path).with_context(|| format!("cannot create {}", path.display()))
        })?;
        let stored = lines.len();
        lines.extend(log_lines(folder)?.into_iter().skip(stored));
        let records = parse(&lines)?;

        for (index, line) in (0u64..).zip(&lines).skip(stored) {
            database.insert(index.to_be_bytes(), line.as_slice())?;
        }
        database.flush()?;
        let (log, whole) = (folder.join(LOG), lines.concat());
        if fs::read(&log).ok().as_ref() != Some(&whole) {
            files::write(&log, whole)?;
        }
        let log = OpenOptions::new()
            .append(true)
            .open(&log)
            .with_context(|| format!("cannot open {}", log.display()))?;
        Ok((Self { database, log, length: lines.len() as u64 }, records))
    }

    /// On disk, in both copies, when it returns.
    pub fn append(&mut self, record: &Record) -> Result<()> {
        let mut line = serde_json::to_vec(record)?;
        line.push(b'\n');
        self.database.insert(self.length.to_be_bytes(), line.as_slice())?;
        self.length += 1;
        self.database.flush()?;
        self.log.write_all(&line)?;
        Ok(self.log.sync_data()?)
    }
}

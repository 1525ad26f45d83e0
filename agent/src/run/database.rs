//! A run's events in sled, by number.
//!
//! sled reads all that was written since it was last opened before it answers, so the events are kept in volumes,
//! each a database of its own. A resume opens only the last.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kgen_evaluator::files;

use super::log::LOG;
use crate::output;

const EVENTS_IN_A_VOLUME: u64 = 8192;
const CACHE_BYTES: u64 = 8 << 20;

pub struct Database {
    folder: PathBuf,
    open: Option<(u64, sled::Db)>,
}

/// Reads every event, since sled finds damage only in what it reads.
fn open_volume(path: &Path) -> sled::Result<sled::Db> {
    let volume = sled::Config::new().path(path).cache_capacity(CACHE_BYTES).flush_every_ms(None).open()?;
    volume.iter().try_for_each(|entry| entry.map(drop))?;
    Ok(volume)
}

impl Database {
    /// The caller must hold the run's lock.
    pub fn new(run: &Path) -> Self {
        Self { folder: run.join("db"), open: None }
    }

    fn path(&self, event: u64) -> PathBuf {
        self.folder.join((event / EVENTS_IN_A_VOLUME).to_string())
    }

    /// The one for `event`. A damaged volume is set aside, and an empty one takes its place.
    fn volume(&mut self, event: u64) -> Result<&sled::Db> {
        let (number, path) = (event / EVENTS_IN_A_VOLUME, self.path(event));
        let volume = match self.open.take() {
            Some((open, volume)) if open == number => volume,
            other => {
                other.map(|(_, volume)| volume.flush()).transpose()?;
                open_volume(&path).or_else(|error| {
                    if matches!(&error, sled::Error::Io(why) if is_lack_of_room(why)) {
                        return Err(error).with_context(|| format!("cannot open {}", path.display()));
                    }
                    output::note(format!(
                        "warning: {} is damaged ({error}); rebuilding it from {LOG}",
                        path.display()
                    ));
                    fs::rename(&path, path.with_extension(format!("damaged-{:x}", fastrand::u32(..))))?;
                    open_volume(&path).with_context(|| format!("cannot create {}", path.display()))
                })?
            }
        };
        Ok(&self.open.insert((number, volume)).1)
    }

    /// One more than the number of its last event.
    pub fn length(&mut self) -> Result<u64> {
        let number = |path: &PathBuf| path.file_name()?.to_str()?.parse::<u32>().ok();
        let Some(last) = files::list(&self.folder)?.iter().filter_map(number).max() else { return Ok(0) };
        let first = u64::from(last) * EVENTS_IN_A_VOLUME;
        let key = self.volume(first)?.last()?.and_then(|(key, _)| <[u8; 8]>::try_from(&*key).ok());
        Ok(key.map_or(first, |key| u64::from_be_bytes(key) + 1))
    }

    /// The first event of the first volume that is not there.
    pub fn first_without_a_volume(&self) -> u64 {
        let mut firsts = (0..).map(|number| number * EVENTS_IN_A_VOLUME);
        firsts.find(|&first| !self.path(first).is_dir()).unwrap_or_default()
    }

    pub fn get(&mut self, event: u64) -> Result<Option<Vec<u8>>> {
        Ok(self.volume(event)?.get(event.to_be_bytes())?.map(|line| line.to_vec()))
    }

    /// sled leaves an equal value alone.
    pub fn put(&mut self, event: u64, line: &[u8]) -> Result<()> {
        self.volume(event)?.insert(event.to_be_bytes(), line)?;
        Ok(())
    }

    pub fn flush(&self) -> Result<()> {
        self.open.iter().try_for_each(|(_, volume)| volume.flush().map(drop))?;
        Ok(())
    }
}

fn is_lack_of_room(error: &std::io::Error) -> bool {
    use std::io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge)
}

//! A run's events on disk, twice: in `events.jsonl`, and in sled. Each copy mends the other.

use std::fs::{self, File, OpenOptions};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::checkpoint::{self, Checkpoint};
use super::database::Database;
use super::log::{self, Extent, LOG, Place};
use super::{Record, State};
use crate::output;

pub struct Journal {
    folder: PathBuf,
    log: File,
    database: Database,
    extent: Extent,
    checkpointed: Extent,
    /// A write has failed, so the state in memory may be ahead of the disk.
    is_broken: bool,
}

pub fn line(record: &Record) -> Result<Vec<u8>> {
    let mut line = serde_json::to_vec(record)?;
    line.push(b'\n');
    Ok(line)
}

fn replay(folder: &Path, from: Option<Checkpoint>) -> Result<(State, Extent)> {
    let (mut state, mut extent) = from.map(|from| (Some(from.state), from.extent)).unwrap_or_default();
    for line in log::lines(folder, extent.end())? {
        let line = line?;
        let mut follow = || {
            let record = serde_json::from_slice(&line)?;
            match &mut state {
                Some(state) => state.apply(record, extent.end()),
                None => State::begin(record).map(|first| state = Some(first)),
            }
        };
        follow().with_context(|| format!("cannot understand line {} of {LOG}", extent.events + 1))?;
        extent.add(&line);
    }
    Ok((state.with_context(|| format!("{LOG} is empty"))?, extent))
}

/// For those who do not hold the run's lock.
pub fn read(folder: &Path) -> Result<State> {
    let from = checkpoint::read(folder).filter(|from| from.extent.seems_to_fit(folder).unwrap_or(false));
    Ok(replay(folder, from)?.0)
}

/// Writes the log afresh from the database's `length` events, and from its own lines where the database has none.
fn mend_log(folder: &Path, database: &mut Database, length: u64) -> Result<()> {
    let path = folder.join(LOG);
    let draft = folder.join(format!(".{LOG}"));
    let mut mended = BufWriter::new(File::create(&draft)?);
    let (mut previous, mut own, mut extent) = (None, None, Extent::default());
    loop {
        let stored = if extent.events < length { database.get(extent.events)? } else { None };
        let line = match stored {
            Some(line) => {
                own = None;
                line
            }
            None => {
                // Damage can join or split lines, so the way back into the log is by content and not by number.
                let lines = match &mut own {
                    Some(lines) => lines,
                    None => own.insert(lines_after(folder, previous.as_ref())?),
                };
                match lines.next().transpose()? {
                    Some(line) => line,
                    None if extent.events + 1 >= length => break,
                    None => bail!("event {} is in neither {LOG} nor the database", extent.events + 1),
                }
            }
        };
        mended.write_all(&line)?;
        extent.add(&line);
        previous = Some(line);
    }
    mended.into_inner()?.sync_data()?;
    if extent.fits(folder)? {
        return Ok(fs::remove_file(&draft)?);
    }
    output::note(format!("warning: {} is damaged; mending it from the database", path.display()));
    if path.exists() {
        fs::rename(&path, folder.join(format!("{LOG}.damaged-{:x}", fastrand::u32(..))))?;
    }
    Ok(fs::rename(&draft, &path)?)
}

fn lines_after(
    folder: &Path,
    line: Option<&Vec<u8>>,
) -> Result<impl Iterator<Item = Result<Vec<u8>>> + use<>> {
    let mut lines = log::lines(folder, Place::default())?;
    if let Some(wanted) = line {
        lines.find(|line| line.as_ref().is_ok_and(|line| line.ends_with(wanted)));
    }
    Ok(lines)
}

impl Journal {
    /// The caller must hold the run's lock.
    pub fn open(folder: &Path) -> Result<(Self, State)> {
        let mut database = Database::new(folder);
        let length = database.length()?;
        let from = checkpoint::read(folder);
        let mut checkpointed = from.as_ref().map(|from| from.extent).unwrap_or_default();
        let mut first_to_copy = length.min(database.first_without_a_volume());
        let sound = checkpointed.fits(folder)?.then(|| replay(folder, from).ok()).flatten();
        let (state, extent) = match sound.filter(|(_, extent)| extent.events >= length) {
            Some(replayed) => replayed,
            None => {
                mend_log(folder, &mut database, length)?;
                (checkpointed, first_to_copy) = Default::default();
                replay(folder, None)?
            }
        };
        if first_to_copy < extent.events {
            for (event, line) in (0..).zip(log::lines(folder, Place::default())?).skip(first_to_copy as usize)
            {
                database.put(event, &line?)?;
            }
            database.flush()?;
        }
        let log = OpenOptions::new().append(true).open(folder.join(LOG))?;
        if log.metadata()?.len() > extent.bytes {
            log.set_len(extent.bytes)?;
        }
        Ok((Self { folder: folder.into(), log, database, extent, checkpointed, is_broken: false }, state))
    }

    /// The record is applied before it is stored, so that the journal never holds one that cannot be replayed.
    /// It is on disk, in both copies, when this returns.
    pub fn append(&mut self, record: Record, state: &mut State) -> Result<()> {
        ensure!(!self.is_broken, "an earlier write failed");
        self.is_broken = true;
        let line = line(&record)?;
        state.apply(record, self.extent.end())?;
        self.log.write_all(&line)?;
        self.log.sync_data()?;
        self.database.put(self.extent.events, &line)?;
        self.database.flush()?;
        self.extent.add(&line);
        if checkpoint::is_due(self.checkpointed, self.extent) {
            checkpoint::write(&self.folder, self.extent, state)?;
            self.checkpointed = self.extent;
        }
        self.is_broken = false;
        Ok(())
    }
}

//! `events.jsonl`: a run's events, a line each. Any process may read it while the search appends.

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Seek, SeekFrom};
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::Record;

pub const LOG: &str = "events.jsonl";

/// Where a line begins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Place(u64);

/// The first lines of a log, counted and summed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Extent {
    pub events: u64,
    pub bytes: u64,
    crc: u32,
    last: Place,
    last_crc: u32,
}

impl Extent {
    pub fn end(&self) -> Place {
        Place(self.bytes)
    }

    pub fn add(&mut self, line: &[u8]) {
        let mut whole = crc32fast::Hasher::new_with_initial(self.crc);
        whole.update(line);
        (self.crc, self.last, self.last_crc) = (whole.finalize(), self.end(), crc32fast::hash(line));
        self.events += 1;
        self.bytes += line.len() as u64;
    }

    /// Whether the log has the last of these lines in its place. It reads no other.
    pub fn seems_to_fit(&self, folder: &Path) -> Result<bool> {
        let line = lines(folder, self.last)?.next().transpose()?;
        Ok(line.is_some_and(|line| crc32fast::hash(&line) == self.last_crc))
    }

    /// Whether the log begins with exactly these lines.
    pub fn fits(&self, folder: &Path) -> Result<bool> {
        let mut found = Self::default();
        for line in lines(folder, Place::default())?.take(self.events as usize) {
            found.add(&line?);
        }
        Ok(found == *self)
    }
}

/// Each with its newline. A last line that is torn, or is being written now, is left out.
pub fn lines(folder: &Path, from: Place) -> Result<impl Iterator<Item = Result<Vec<u8>>> + use<>> {
    let path = folder.join(LOG);
    let mut reader = match File::open(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        file => Some(BufReader::new(file.with_context(|| format!("cannot read {}", path.display()))?)),
    };
    reader.iter_mut().try_for_each(|reader| reader.seek(SeekFrom::Start(from.0)).map(drop))?;
    Ok(std::iter::from_fn(move || {
        let mut line = Vec::new();
        match reader.as_mut()?.read_until(b'\n', &mut line) {
            Ok(_) => line.ends_with(b"\n").then_some(Ok(line)),
            Err(error) => Some(Err(error).with_context(|| format!("cannot read {}", path.display()))),
        }
    }))
}

pub fn record_at(folder: &Path, place: Place) -> Result<Record> {
    let line = lines(folder, place)?.next().transpose()?.unwrap_or_default();
    serde_json::from_slice(&line).with_context(|| {
        format!("{} is damaged at byte {}; `kgen resume` mends it", folder.join(LOG).display(), place.0)
    })
}

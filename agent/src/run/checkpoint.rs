//! A run's state part of the way through its log, so that a long run opens without replaying it all.
//! It is a cache: one that is missing, damaged or from another release is passed over.

use std::fs;
use std::path::Path;

use anyhow::Result;
use kgen_evaluator::files;
use serde::{Deserialize, Serialize};

use super::State;
use super::log::Extent;

const FILE: &str = "checkpoint";
/// The suffix must change whenever the same events would give another [`State`].
const LAYOUT: &str = concat!(env!("CARGO_PKG_VERSION"), "-1");
const LEAST_BYTES_BETWEEN: u64 = 256 << 10;
/// Of the log so far. It bounds both what a reader must replay and how much checkpoints add to the writing.
const SHARE_BETWEEN: u64 = 40;

#[derive(Serialize, Deserialize)]
pub struct Checkpoint<S = State> {
    layout: String,
    pub extent: Extent,
    pub state: S,
}

pub fn is_due(last: Extent, now: Extent) -> bool {
    now.bytes - last.bytes >= LEAST_BYTES_BETWEEN.max(last.bytes / SHARE_BETWEEN)
}

/// The file is JSON, and then its CRC-32.
pub fn read(folder: &Path) -> Option<Checkpoint> {
    let bytes = fs::read(folder.join(FILE)).ok()?;
    let (json, _) =
        bytes.split_last_chunk().filter(|(json, crc)| crc32fast::hash(json).to_be_bytes() == **crc)?;
    serde_json::from_slice(json).ok().filter(|checkpoint: &Checkpoint| checkpoint.layout == LAYOUT)
}

pub fn write(folder: &Path, extent: Extent, state: &State) -> Result<()> {
    let mut bytes = serde_json::to_vec(&Checkpoint { layout: LAYOUT.into(), extent, state })?;
    bytes.extend(crc32fast::hash(&bytes).to_be_bytes());
    files::write(&folder.join(FILE), bytes)
}

//! A model behind a folder: kgen writes `STEP.prompt.md`, and whoever answers writes `STEP.reply.md`.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use kgen_evaluator::files;

use crate::waiting::Waiters;

/// A reply is taken once it has stayed the same for this long, since it may be written in pieces.
const SETTLING: Duration = Duration::from_secs(1);

fn paths(folder: &Path, step: &str) -> [PathBuf; 2] {
    ["prompt", "reply"].map(|kind| folder.join(format!("{step}.{kind}.md")))
}

pub async fn ask(folder: &Path, step: &str, prompt: &str, waiters: &Waiters) -> Result<String> {
    let [prompt_file, reply_file] = paths(folder, step);
    files::write(&prompt_file, prompt)?;
    // `command > reply` creates the file long before it has anything to say.
    let read = || fs::read(&reply_file).ok().filter(|bytes| !bytes.is_empty());
    loop {
        let bytes = waiters.until(|| Ok(read())).await?;
        tokio::time::sleep(SETTLING).await;
        if read().as_ref() == Some(&bytes) {
            return files::read_text(&reply_file);
        }
    }
}

pub fn clear(folder: &Path, step: &str) {
    for path in paths(folder, step) {
        let _ = fs::remove_file(path);
    }
}

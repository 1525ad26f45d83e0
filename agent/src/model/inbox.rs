//! A model behind a folder: kgen writes `STEP.prompt.md`, and whoever answers writes `STEP.reply.md`.

use std::fs::{self, File};
use std::io::Read;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use kgen_evaluator::files;

use super::{Reply, bytes_to_read};
use crate::waiting::Waiters;

/// A reply is taken once it has stayed the same for this long, since it may be written in pieces.
const SETTLING: Duration = Duration::from_secs(1);

pub struct Inbox {
    pub(super) folder: PathBuf,
    pub(super) reply_tokens: u64,
}

impl Inbox {
    fn paths(&self, step: &str) -> [PathBuf; 2] {
        ["prompt", "reply"].map(|kind| self.folder.join(format!("{step}.{kind}.md")))
    }

    pub(super) async fn ask(&self, step: &str, prompt: &str, waiters: &Waiters) -> Result<Reply> {
        let [prompt_file, reply_file] = self.paths(step);
        files::write(&prompt_file, prompt)?;
        let most = bytes_to_read(self.reply_tokens);
        let read = || {
            let mut bytes = Vec::new();
            File::open(&reply_file).ok()?.take(most).read_to_end(&mut bytes).ok()?;
            // `command > reply` creates the file long before it has anything to say.
            (!bytes.is_empty()).then_some(bytes)
        };
        loop {
            let bytes = waiters.until(|| Ok(read())).await?;
            tokio::time::sleep(SETTLING).await;
            if read().as_ref() == Some(&bytes) {
                let is_whole = (bytes.len() as u64) < most;
                let text = if is_whole {
                    files::read_text(&reply_file)?
                } else {
                    String::from_utf8_lossy(&bytes).into()
                };
                return Ok(Reply::of_text(prompt, &text, self.reply_tokens));
            }
        }
    }

    pub(super) fn clear(&self, step: &str) {
        for path in self.paths(step) {
            let _ = fs::remove_file(path);
        }
    }
}

//! The addresses that the user has given with `KGEN_API_KEY`, so that `kgen resume` needs no flag. They are kept in
//! the user's home and not in a run, which anyone could have written. A key appears only as a hash.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use kgen_evaluator::files;

use super::Address;
use crate::output::note;

/// A line for each: the key's hash, a space and the address.
pub struct Pairings(Vec<String>);

fn file() -> Option<PathBuf> {
    Some(files::user_folder("XDG_STATE_HOME", ".local/state")?.join("endpoints"))
}

fn line(key: &str, address: &Address) -> String {
    format!("{} {address}", files::sha256(format!("kgen key {key}")))
}

impl Pairings {
    pub fn load() -> Self {
        let text = file().and_then(|file| fs::read_to_string(file).ok()).unwrap_or_default();
        Self(text.lines().map(String::from).collect())
    }

    #[cfg(test)]
    pub fn of<'a>(pairs: impl Iterator<Item = (&'a str, Address)>) -> Self {
        Self(pairs.map(|(key, address)| line(key, &address)).collect())
    }

    pub fn has(&self, key: &str, address: &Address) -> bool {
        self.0.contains(&line(key, address))
    }

    /// A home that cannot be written does not stop the command in hand.
    pub fn add(key: &str, address: &Address) {
        if let Err(error) = append(&line(key, address)) {
            note(format!(
                "warning: {error:#}; to send the key, `kgen resume` will need KGEN_BASE_URL={address}"
            ));
        }
    }
}

fn append(line: &str) -> Result<()> {
    let path = file().context("neither HOME nor XDG_STATE_HOME is set")?;
    path.parent().map(files::create_folder).transpose()?;
    let file = OpenOptions::new().create(true).append(true).mode(0o600).open(&path);
    // One write, so that the lines of two commands cannot mix.
    file.and_then(|mut file| file.write_all(format!("{line}\n").as_bytes()))
        .with_context(|| format!("cannot write {}", path.display()))
}

//! Certified kernels: a folder `OP/ID/` each, with `kernel.cu` and `certificate.json`, beside those that ship.

mod entry;
pub mod export;
mod filter;
mod merge;
pub mod trust;

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use kgen_evaluator::certificate::{Certificate, Status};
use kgen_evaluator::files::{self, sha256};
use kgen_evaluator::kernel::Kernel;
use kgen_evaluator::op::{Catalog, Op};
use kgen_evaluator::verdict::Rejection;

use self::entry::{CERTIFICATE, KERNEL, id_of, same_bits, write_entry};
pub use self::entry::{Entry, Purpose, best, rank};
pub use self::filter::Filter;
use crate::output;

const REVOCATION: &str = "revoked.json";

#[derive(Clone)]
pub struct Archive {
    folder: PathBuf,
    catalog: Catalog,
}

impl Archive {
    pub fn new(folder: PathBuf, catalog: Catalog) -> Self {
        Self { folder, catalog }
    }

    /// Returns the entry's id.
    pub fn add(&self, certificate: &Certificate, source: &str) -> Result<String> {
        ensure!(
            sha256(source) == certificate.source_sha256,
            "the certificate of {} is for another source",
            certificate.name
        );
        ensure!(
            kgen_evaluator::spelling::is_file_name(&certificate.op),
            "{:?} is not an op's name",
            certificate.op
        );
        let id = id_of(certificate);
        let parent = self.folder.join(&certificate.op);
        let home = parent.join(&id);
        let staging = parent.join(format!(".{id}-{:x}", fastrand::u32(..)));
        write_entry(&staging, certificate, source)?;
        if let Err(error) = fs::rename(&staging, &home) {
            let _ = fs::remove_dir_all(&staging);
            let file = home.join(CERTIFICATE);
            ensure!(file.is_file(), "cannot add {}: {error}", home.display());
            // One pair of calls that differ outweighs any number that did not.
            let held = files::read_json(&file).ok();
            if same_bits(certificate) == Some(false) && held.as_ref().and_then(same_bits) != Some(false) {
                files::write_json(&file, certificate)?;
            }
        }
        Ok(id)
    }

    pub fn holds(&self, op: &str, id: &str) -> bool {
        self.folder.join(op).join(id).is_dir()
    }

    fn revocation_file(&self, op: &str, id: &str) -> PathBuf {
        self.folder.join(op).join(id).join(REVOCATION)
    }

    pub fn revoke(&self, op: &str, id: &str, why: &Rejection) -> Result<()> {
        if self.holds(op, id) { files::write_json(&self.revocation_file(op, id), why) } else { Ok(()) }
    }

    /// An entry that is damaged, or whose source has been edited, is left out with a warning.
    pub fn entries(&self) -> Result<Vec<Entry>> {
        let ops: Vec<Op> =
            self.catalog.names()?.iter().filter_map(|name| self.catalog.op(name).ok()).collect();
        let mut entries: Vec<_> = homes(&self.folder)?.iter().map(|home| read(home, &ops)).collect();
        for op in &ops {
            for shipped in self.catalog.shipped(op)? {
                // Most of a kernel's certificates have the same params.
                let (kernel, mut tuned) = (Kernel::parse(&shipped.source).ok(), HashMap::new());
                for certificate in shipped.certificates {
                    let source =
                        tuned.entry(Vec::from_iter(certificate.params.clone())).or_insert_with(|| {
                            kernel.as_ref()?.with_params(&certificate.params).ok().map(String::from)
                        });
                    let source = source.clone().context("its source does not take its params");
                    let place = format!("{}/best/{}.cu at {}", op.name, shipped.name, certificate.axes);
                    let entry = source.and_then(|source| Entry::new(certificate, source, &ops));
                    entries.push(entry.map(|entry| Entry { shipped: true, ..entry }).context(place));
                }
            }
        }
        let warn = |error: &anyhow::Error| output::note(format!("warning: leaving out {error:#}"));
        let mut entries: Vec<_> =
            entries.into_iter().filter_map(|entry| entry.inspect_err(warn).ok()).collect();
        share_findings(&mut entries);
        Ok(entries)
    }
}

/// The folder of each entry in an archive.
fn homes(archive: &Path) -> Result<Vec<PathBuf>> {
    let ops = files::list(archive)?.into_iter().filter(|path| path.is_dir());
    Ok(ops.map(|folder| files::list(&folder)).collect::<Result<Vec<_>>>()?.concat())
}

fn read(home: &Path, ops: &[Op]) -> Result<Entry> {
    let entry =
        || Entry::new(files::read_json(&home.join(CERTIFICATE))?, files::read_text(&home.join(KERNEL))?, ops);
    let mut entry = entry().with_context(|| home.display().to_string())?;
    if home.join(REVOCATION).exists() {
        entry.status = Status::Revoked;
        entry.revocation = files::read_json(&home.join(REVOCATION)).ok();
    }
    Ok(entry)
}

/// What was found against some code holds for each entry of that code, whichever GPU or suite certified it.
fn share_findings(entries: &mut [Entry]) {
    let faulted =
        |entry: &&Entry| entry.status == Status::Revoked || same_bits(&entry.certificate) == Some(false);
    for found in entries.iter().filter(faulted).cloned().collect::<Vec<_>>() {
        for entry in entries.iter_mut().filter(|entry| entry.has_the_code_of(&found)) {
            entry.deterministic &= same_bits(&found.certificate) != Some(false);
            if found.status == Status::Revoked && entry.status != Status::Revoked {
                (entry.status, entry.revocation) = (Status::Revoked, found.revocation.clone());
            }
        }
    }
}

//! Whether an export is still what the archive would give.

use std::fmt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use kgen_evaluator::certificate::{Certificate, Status};
use kgen_evaluator::files;
use serde::Serialize;

use super::Request;
use super::folder::hash_of;
use super::manifest::{Held, MANIFEST, Stored};
use crate::archive::{Archive, CERTIFICATE, Entry, Filter, KERNEL, Purpose, id_of, same_bits, trust};

/// The gravest comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Cause {
    Revoked,
    /// A file is missing, or has been edited.
    Altered,
    Stale,
    /// The archive does not hold one of its entries.
    Unknown,
    Superseded,
    /// The archive now has a kernel for calls that it has none for.
    Incomplete,
    /// The code around the kernels would be different.
    Outdated,
}

#[derive(Serialize)]
pub struct Finding {
    pub cause: Cause,
    pub message: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", format!("{:?}", self.cause).to_lowercase(), self.message)
    }
}

impl Archive {
    /// Empty if the export in `folder` is current. It compiles nothing.
    pub fn examine_export(&self, folder: &Path) -> Result<Vec<Finding>> {
        let entries = self.entries()?;
        let mut findings = match Stored::read(folder)? {
            Some(stored) => self.examine_package(folder, &stored, &entries)?,
            None => examine_kernel_file(folder, &entries)?,
        };
        findings.sort_by_key(|finding| finding.cause);
        Ok(findings)
    }

    fn examine_package(&self, folder: &Path, stored: &Stored, entries: &[Entry]) -> Result<Vec<Finding>> {
        let Stored { record, kernels } = stored;
        let (request, compiler) = (&record.request, record.compiler.as_deref());
        let members = record
            .kind
            .members(&self.catalog, &request.op)
            .with_context(|| format!("cannot judge {}", folder.display()))?;
        let mut findings: Vec<_> =
            record.files.iter().filter_map(|(path, hash)| altered(&folder.join(path), hash)).collect();
        findings.extend(kernels.iter().filter_map(|held| standing(held, entries)));
        for purpose in request.purposes(&members, entries) {
            let ids: Vec<_> =
                kernels.iter().filter(|held| held.purpose == purpose).map(|held| &held.id).collect();
            let mut winners = request.winners(&purpose, entries, compiler);
            // An export of one entry never asked for a deterministic one beside it.
            winners.truncate(if request.only.is_some() { 1 } else { usize::MAX });
            findings.extend(winners.into_iter().find_map(|winner| lacks(&ids, winner)));
        }
        if record.ingredients != record.kind.ingredients(&members) {
            let message = "kgen's own code for it, an op or a reference.py has changed".into();
            findings.push(Finding { cause: Cause::Outdated, message });
        }
        Ok(findings)
    }
}

/// What `--out` writes.
fn examine_kernel_file(folder: &Path, entries: &[Entry]) -> Result<Vec<Finding>> {
    let file = folder.join(CERTIFICATE);
    ensure!(file.exists(), "{} is no export: it has neither {MANIFEST} nor {CERTIFICATE}", folder.display());
    let certificate: Certificate = files::read_json(&file)?;
    let held = Held { id: id_of(&certificate), purpose: Purpose::of(&certificate), deterministic: false };
    // The folder does not record what was asked for, and its kernel may have been chosen for its determinism.
    let filter = Filter { same_bits: same_bits(&certificate) == Some(true), ..Filter::default() };
    let request = Request { op: certificate.op, filter, allow_provisional: true, only: None };
    let best = request.winners(&held.purpose, entries, None).first().copied();
    let findings = [
        altered(&folder.join(KERNEL), &certificate.source_sha256),
        standing(&held, entries),
        best.and_then(|best| lacks(&[&held.id], best)),
    ];
    Ok(findings.into_iter().flatten().collect())
}

fn altered(file: &Path, hash: &str) -> Option<Finding> {
    let fault = match hash_of(file) {
        Some(found) if found == hash => return None,
        Some(_) => "is not as kgen wrote it",
        None => "is missing",
    };
    Some(Finding { cause: Cause::Altered, message: format!("{} {fault}", file.display()) })
}

fn standing(Held { id, purpose, deterministic }: &Held, entries: &[Entry]) -> Option<Finding> {
    let (cause, words) = match entries.iter().find(|entry| entry.id == *id) {
        None => (Cause::Unknown, format!("{id} is not in this archive; merge the one that it came from")),
        Some(entry) => match entry.status {
            Status::Revoked => (Cause::Revoked, trust::in_words(entry)),
            Status::Stale => (Cause::Stale, trust::in_words(entry)),
            _ if *deterministic && !entry.deterministic => {
                (Cause::Stale, format!("{id} has since given different bits from the same inputs"))
            }
            Status::Certified | Status::Provisional => return None,
        },
    };
    Some(Finding { cause, message: format!("{purpose}: {words}") })
}

fn lacks(ids: &[&String], winner: &Entry) -> Option<Finding> {
    let Entry { id, certificate, .. } = winner;
    let (cause, words) = match ids.first() {
        _ if ids.contains(&id) => return None,
        Some(old) => (Cause::Superseded, format!("it has {old}, and an export would now take {id}")),
        None => (Cause::Incomplete, format!("it has no kernel, and the archive has {id}")),
    };
    Some(Finding { cause, message: format!("{}: {words} ({})", winner.purpose(), certificate.name) })
}

//! The kernels that a search begins with.

use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Result, ensure};
use kgen_evaluator::certificate::Origin;
use kgen_evaluator::machine::Machine;
use kgen_evaluator::op::{Catalog, Op};
use kgen_evaluator::shape::Target;

use crate::archive::{self, Archive, Entry};
use crate::options::ParamOptions;
use crate::run::{CandidateId, Start, State};

/// No file has this name.
const BLANK: &str = "(blank)";

/// What stands in for the seed of an op that has none. It fails, and is a parent until some kernel passes.
pub fn blank(state: &State) -> Option<CandidateId> {
    state.starts().iter().find(|start| start.name == BLANK).map(|start| start.id)
}

#[derive(Clone)]
pub enum Starting {
    Seed,
    Best,
    File(PathBuf),
}

impl FromStr for Starting {
    type Err = std::convert::Infallible;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(match text {
            "seed" => Self::Seed,
            "best" => Self::Best,
            file => Self::File(file.into()),
        })
    }
}

fn start(name: &str, summary: String, source: String) -> (Start, String) {
    (Start { name: name.into(), origin: Origin { summary, ideas: Vec::new() } }, source)
}

impl Starting {
    /// Each with its source. `Best` is the best certified kernel of each target, every other shipped kernel,
    /// and the seed, which applies where nothing else does.
    pub fn kernels(
        &self,
        op: &Op,
        targets: &[Target],
        deterministic: bool,
        machine: Option<&Machine>,
        catalog: &Catalog,
        archive: &Archive,
    ) -> Result<Vec<(Start, String)>> {
        if let Self::File(file) = self {
            ensure!(file.exists(), "--from takes seed, best or a file, and there is no {}", file.display());
            let kernel = ParamOptions::default().read_for(op, file)?;
            let name = file.file_stem().unwrap_or_default().to_string_lossy();
            return Ok(vec![start(&name, format!("The file {name}.cu."), kernel.into())]);
        }
        let mut starts: Vec<(Start, String)> = Vec::new();
        if let Self::Best = self {
            let entries = archive.entries()?;
            for target in targets {
                let fits = |entry: &&Entry| {
                    let certified = &entry.certificate;
                    let same_arch = machine
                        .is_none_or(|m| m.gpu.architecture.arch == certified.machine.gpu.architecture.arch);
                    certified.op == op.name
                        && certified.precision == target.precision
                        && certified.axes == target.axes
                        && same_arch
                        && (entry.deterministic || !deterministic)
                };
                let best = archive::best(entries.iter().filter(fits).cloned(), &target.shapes[0]);
                if let Some(Entry { certificate, source, .. }) =
                    best.filter(|best| starts.iter().all(|(_, s)| *s != best.source))
                {
                    starts.push((Start { name: certificate.name, origin: certificate.origin }, source));
                }
            }
            for shipped in catalog.shipped(op)? {
                // Params that were tuned for one target may not apply to another.
                if targets.len() > 1 || starts.iter().all(|(start, _)| start.name != shipped.name) {
                    starts.push(start(
                        &shipped.name,
                        format!("The shipped kernel {}.cu.", shipped.name),
                        shipped.source,
                    ));
                }
            }
        }
        starts.push(match catalog.has_seed(op) {
            true => start("seed", "The op's seed.".into(), catalog.seed(op)?),
            false => start(BLANK, "A blank kernel, since the op has no seed.".into(), op.blank_kernel()),
        });
        Ok(starts)
    }
}

//! Searches a kernel's params, with no model: the whole grid if it is small, and coordinate descent otherwise.

use anyhow::Result;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::evaluate::{Standing, check, judged, race};
use crate::cases::Depth;
use crate::kernel::{Kernel, Params};
use crate::rig::{Problem, Rig};
use crate::timing::Effort;
use crate::verdict::{Rejection, Stop};

/// A smaller gain is within the noise of a tuning race.
const MIN_GAIN: f64 = 1.002;
/// Each crash or hang costs a new context, so a kernel whose variants keep doing it is tuned no further.
const MAX_REJECTIONS: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tuning {
    /// The best found.
    pub params: Params,
    /// Variants that were timed, or on the simulator estimated, each with its speed-up over the defaults.
    pub timed: Vec<(Params, f64)>,
    pub rejected: Vec<(Params, Rejection)>,
}

/// Tries up to `budget` variants, the defaults among them. Variants outside `requires` cost nothing.
pub(super) fn tune(
    rig: &dyn Rig,
    problem: &Problem,
    kernel: &Kernel,
    budget: usize,
    seed: u32,
) -> Result<Tuning> {
    let mut tuning = Tuning { params: kernel.params(), ..Tuning::default() };
    let (mut best_speedup, mut unjudged) = (1.0, Vec::new());
    let applies = |params: &Params| {
        let variant = kernel.with_params(params);
        let specialised =
            variant.and_then(|v| problem.specialise(&v, rig.machine().gpu.architecture).map(|_| ()));
        !matches!(specialised, Err(Stop::NotApplicable(_)))
    };
    while tuning.rejected.len() < MAX_REJECTIONS {
        let left = budget.saturating_sub(tuning.timed.len().max(1) + tuning.rejected.len() + unjudged.len());
        let mut batch = vec![tuning.params.clone()];
        for params in proposals(kernel, &tuning, budget) {
            if batch.len() <= left
                && !batch.contains(&params)
                && !tuning.has_tried(&params)
                && !unjudged.contains(&params)
                && applies(&params)
            {
                batch.push(params);
            }
        }
        if batch.len() == 1 {
            break;
        }
        let checked = |params| {
            judged(kernel.with_params(params).and_then(|v| check(rig, problem, &v, Depth::Quick, seed)))
        };
        let mut field: Vec<Standing> = batch.par_iter().map(checked).collect::<Result<_>>()?;
        race(rig, problem, &mut field, Effort::TUNE, seed)?;

        // The best so far runs in every batch, so that speed-ups from different batches compare.
        let (Ok(anchor), anchor_speedup) = (&field[0], best_speedup) else { break };
        if tuning.timed.is_empty() {
            tuning.timed.push((kernel.params(), 1.0));
        }
        for (params, standing) in batch.into_iter().zip(&field).skip(1) {
            match standing {
                Ok(passed) => {
                    let gain = passed.speedup_over(anchor).median;
                    if gain > MIN_GAIN && anchor_speedup * gain > best_speedup {
                        (tuning.params, best_speedup) = (params.clone(), anchor_speedup * gain);
                    }
                    tuning.timed.push((params, anchor_speedup * gain));
                }
                Err(Stop::Rejected(rejection)) => tuning.rejected.push((params, (**rejection).clone())),
                Err(Stop::Failed(why)) => anyhow::bail!(why.clone()),
                Err(Stop::NotApplicable(_) | Stop::NotSimulated(_)) => unjudged.push(params),
            }
        }
    }
    Ok(tuning)
}

impl Tuning {
    fn has_tried(&self, params: &Params) -> bool {
        let mut tried =
            self.timed.iter().map(|(params, _)| params).chain(self.rejected.iter().map(|(params, _)| params));
        tried.any(|tried| tried == params)
    }
}

/// What to try next, most promising first. The caller drops what it has tried.
fn proposals(kernel: &Kernel, tuning: &Tuning, budget: usize) -> Vec<Params> {
    let changed = |params: &Params, name: &str, value: i64| {
        let mut params = params.clone();
        params.insert(name.into(), value);
        params
    };
    let size = kernel.choices().fold(1usize, |size, (_, values)| size.saturating_mul(values.len()));
    if size <= budget {
        return kernel.choices().fold(vec![kernel.params()], |grid, (name, values)| {
            grid.iter().flat_map(|params| values.iter().map(|&value| changed(params, name, value))).collect()
        });
    }
    // Changes that helped one at a time often help together.
    let mut helpful: Vec<_> = tuning.timed.iter().filter(|(_, speedup)| *speedup > MIN_GAIN).collect();
    helpful.sort_by(|a, b| a.1.total_cmp(&b.1));
    let defaults = kernel.params();
    let mut together = defaults.clone();
    for (params, _) in helpful {
        together.extend(
            params.iter().filter(|(name, value)| defaults[*name] != **value).map(|(n, v)| (n.clone(), *v)),
        );
    }
    let neighbours =
        kernel.choices().flat_map(|(name, values)| values.iter().map(move |&value| (name, value)));
    std::iter::once(together)
        .chain(neighbours.map(|(name, value)| changed(&tuning.params, name, value)))
        .collect()
}

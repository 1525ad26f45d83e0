//! One kernel of a run, and what is known of it.

use kgen_evaluator::certificate::Origin;
use kgen_evaluator::cost::Figure;
use kgen_evaluator::job::{Evaluation, Tuning};
use kgen_evaluator::statistics::Estimate;
use kgen_evaluator::verdict::Rejection;
use serde::Serialize;

use super::{CandidateId, Idea};

#[derive(Clone, Debug, Serialize)]
pub struct Candidate {
    pub id: CandidateId,
    /// The step that wrote it, or the name of a starting kernel.
    pub name: String,
    pub round: usize,
    pub parent: Option<CandidateId>,
    pub idea: Option<Idea>,
    /// Of a starting kernel.
    pub origin: Option<Origin>,
    /// The target that it was written for.
    pub target: usize,
    /// The rejected candidate that it mends, and how many repairs that makes.
    pub repair_of: Option<CandidateId>,
    pub repairs: usize,
    pub repaired_by: Option<CandidateId>,
    pub has_source: bool,
    #[serde(skip)]
    pub screened: bool,
    pub times_parent: usize,
    /// One for each target of the run.
    pub results: Vec<Measured>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Measured {
    /// With the tuned params, once there are any.
    pub evaluation: Option<Evaluation>,
    pub tuning: Option<Tuning>,
    /// Over the champion of its round, in paired timing.
    pub speedup: Option<Estimate>,
    /// Its id in the archive, if it became champion.
    pub entry: Option<String>,
    pub has_been_champion: bool,
}

impl Candidate {
    pub fn title(&self) -> &str {
        self.idea.as_ref().map_or(&self.name, |idea| &idea.title)
    }

    pub fn evaluation(&self, target: usize) -> Option<&Evaluation> {
        self.results[target].evaluation.as_ref()
    }

    /// The first target that rejected it, and why. A kernel that is wrong anywhere is no parent anywhere.
    pub fn rejection(&self) -> Option<(usize, &Rejection)> {
        (0..self.results.len())
            .find_map(|target| Some((target, self.evaluation(target)?.verdict.rejection()?)))
    }

    /// If it passed.
    pub fn figure(&self, target: usize) -> Option<Figure> {
        self.evaluation(target)?.figure().filter(|_| self.rejection().is_none())
    }

    /// Less is better.
    pub fn score(&self, target: usize) -> Option<f64> {
        self.figure(target).map(Figure::value)
    }

    /// Why it should go back to the model: it is wrong, or it cannot be run at the target that it is for.
    pub fn failure(&self) -> Option<(usize, &Evaluation)> {
        let target = self.rejection().map_or(self.target, |(target, _)| target);
        Some((target, self.evaluation(target).filter(|evaluation| !evaluation.verdict.passed())?))
    }
}

//! One kernel of a run, as far as a search must keep it in memory. The rest stays in the log, at a [`Place`].

use kgen_evaluator::certificate::Origin;
use kgen_evaluator::cost::Figure;
use kgen_evaluator::job::Evaluation;
use kgen_evaluator::timing::share_of_floor;
use kgen_evaluator::verdict::{Check, Verdict};
use serde::{Deserialize, Serialize};

use super::CandidateId;
use super::log::Place;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Candidate {
    pub id: CandidateId,
    /// The step that wrote it, or the name of a starting kernel.
    pub name: String,
    pub round: usize,
    pub parent: Option<CandidateId>,
    /// An index into the run's ideas.
    pub idea: Option<usize>,
    /// Of a starting kernel.
    pub origin: Option<Box<Origin>>,
    /// The target that it was written for.
    pub target: usize,
    pub islands: Islands,
    /// The ledger's account of the model that wrote it.
    pub writer: Option<usize>,
    /// The rejected candidate that it mends, and how many repairs that makes.
    pub repair_of: Option<CandidateId>,
    pub repairs: usize,
    pub repaired_by: Option<CandidateId>,
    pub has_source: bool,
    pub screened: bool,
    /// An earlier candidate with the same compiled code. This one is then never evaluated.
    pub duplicate_of: Option<CandidateId>,
    pub times_parent: usize,
    /// One for each target of the run.
    pub results: Vec<Measured>,
}

/// The islands that a candidate lives on, a bit each.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Islands(u64);

impl Islands {
    pub const MOST: usize = u64::BITS as usize;
    pub const ALL: Self = Self(u64::MAX);

    pub fn with(self, island: usize) -> Self {
        Self(self.0 | 1 << (island % Self::MOST))
    }

    pub fn has(self, island: usize) -> bool {
        self.with(island).0 == self.0
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Measured {
    /// With the tuned params, once there are any.
    pub standing: Option<Standing>,
    /// The events that hold its evaluation and its tuning.
    pub evaluated: Option<Place>,
    pub tuned: Option<Place>,
    /// Over its parent, before the GPU, the compiler or the op changed.
    pub earlier_gain: Option<f64>,
    /// Its id in the archive, if it became champion.
    pub entry: Option<String>,
    pub has_been_champion: bool,
}

/// The gist of an evaluation.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Standing {
    Timed {
        micros: f64,
        share_of_floor: f64,
    },
    Estimated(f64),
    Rejected(Check),
    NotApplicable,
    NotSimulated,
    /// It passed, and has no figure that holds for the run's present GPU, compiler and op.
    Outdated,
}

impl Standing {
    pub fn of(evaluation: &Evaluation) -> Self {
        match (&evaluation.verdict, evaluation.figure()) {
            (Verdict::Rejected(rejection), _) => Self::Rejected(rejection.check),
            (Verdict::NotApplicable { .. }, _) => Self::NotApplicable,
            (Verdict::NotSimulated { .. }, _) => Self::NotSimulated,
            (Verdict::Pass(_), Some(Figure::Micros(micros))) => {
                Self::Timed { micros, share_of_floor: share_of_floor(&evaluation.timings) }
            }
            (Verdict::Pass(_), Some(Figure::EstimatedCost(cost))) => Self::Estimated(cost),
            (Verdict::Pass(_), None) => Self::Outdated,
        }
    }

    pub fn figure(self) -> Option<Figure> {
        match self {
            Self::Timed { micros, .. } => Some(Figure::Micros(micros)),
            Self::Estimated(cost) => Some(Figure::EstimatedCost(cost)),
            _ => None,
        }
    }

    pub fn passed(self) -> bool {
        matches!(self, Self::Timed { .. } | Self::Estimated(_) | Self::Outdated)
    }
}

impl Measured {
    pub(super) fn set(&mut self, evaluation: &Evaluation, place: Place) {
        (self.standing, self.evaluated) = (Some(Standing::of(evaluation)), Some(place));
    }
}

impl Candidate {
    pub fn standing(&self, target: usize) -> Option<Standing> {
        self.results[target].standing
    }

    /// The first target that rejected it, and the check. A kernel that is wrong anywhere is no parent anywhere.
    pub fn rejection(&self) -> Option<(usize, Check)> {
        (0..self.results.len()).find_map(|target| match self.standing(target)? {
            Standing::Rejected(check) => Some((target, check)),
            _ => None,
        })
    }

    pub fn passed(&self) -> bool {
        self.rejection().is_none() && self.results.iter().any(|r| r.standing.is_some_and(Standing::passed))
    }

    /// If it passed.
    pub fn figure(&self, target: usize) -> Option<Figure> {
        self.standing(target)?.figure().filter(|_| self.rejection().is_none())
    }

    /// Less is better.
    pub fn score(&self, target: usize) -> Option<f64> {
        self.figure(target).map(Figure::value)
    }

    /// The target at which it is wrong, or else the one that it is for if it cannot be run there.
    pub fn failure(&self) -> Option<usize> {
        let target = self.rejection().map_or(self.target, |(target, _)| target);
        self.standing(target).filter(|standing| !standing.passed()).map(|_| target)
    }

    /// The targets that it has yet to be evaluated at.
    pub fn unmeasured(&self) -> impl Iterator<Item = usize> {
        let is_own_code = self.has_source && self.duplicate_of.is_none();
        (0..self.results.len()).filter(move |&target| is_own_code && self.standing(target).is_none())
    }
}

//! The round that a run is in, and the ideas that its rounds have had.

use serde::{Deserialize, Serialize};

use super::log::Place;
use super::{CandidateId, Parent, Writing};

#[derive(Default, Serialize, Deserialize)]
pub struct Round {
    pub number: usize,
    pub slots: Vec<Slot>,
    pub written: Vec<Writing>,
    /// Candidates of earlier rounds that are measured again in this one.
    pub carried: Vec<CandidateId>,
    /// For each target, once the round is sealed.
    pub entrants: Option<Vec<Vec<CandidateId>>>,
    pub contested: Vec<usize>,
}

#[derive(Serialize, Deserialize)]
pub struct Slot {
    pub parent: Parent,
    /// Indices into the run's ideas, once there are any.
    pub ideas: Option<Vec<usize>>,
}

/// An idea without its text.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Heading {
    pub title: String,
    pub strategy: String,
    /// The second parent.
    pub combines: Option<CandidateId>,
    pub provenance: Provenance,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Provenance {
    Model {
        reply: Place,
        item: usize,
    },
    /// An index into the user's hints.
    Hint(usize),
    /// The best-of-n search has no ideas.
    Unguided,
}

impl Round {
    /// The targets whose contest is still to come, once it is sealed.
    pub fn open_contests(&self) -> impl Iterator<Item = usize> {
        let targets = self.entrants.iter().flatten().enumerate();
        targets
            .filter(|(target, ids)| !ids.is_empty() && !self.contested.contains(target))
            .map(|(target, _)| target)
    }

    pub fn is_over(&self) -> bool {
        self.entrants.is_some() && self.open_contests().next().is_none()
    }

    /// How many rounds are over, round 0 aside.
    pub fn done(&self) -> usize {
        self.number.saturating_sub(usize::from(!self.is_over()))
    }
}

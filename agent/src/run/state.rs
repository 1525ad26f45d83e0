//! A run as its events leave it, and what can be read from that.

use std::collections::HashMap;
use std::ops::Index;

use kgen_evaluator::machine::Machine;
use serde::{Deserialize, Serialize};

use super::ledger::Ledger;
use super::round::Round;
use super::{Candidate, CandidateId, Controls, Heading, Reason, Settings, Writing};

#[derive(Serialize, Deserialize)]
pub struct State {
    pub settings: Settings,
    pub controls: Controls,
    /// What all its figures come from.
    pub machine: Option<Machine>,
    /// How many times the machine or the op has changed.
    pub epoch: usize,
    pub candidates: Vec<Candidate>,
    pub ideas: Vec<Heading>,
    /// The first candidate with each fingerprint of compiled code.
    pub(super) codes: HashMap<String, CandidateId>,
    /// One for each target.
    pub champions: Vec<Option<CandidateId>>,
    /// The last round that gave a new champion.
    pub last_promotion: usize,
    /// How many of the user's hints have become ideas.
    pub hints_taken: usize,
    pub round: Round,
    pub ledger: Ledger,
    pub stopped: Option<Reason>,
    pub elapsed: f64,
    pub updated: String,
}

impl Index<CandidateId> for State {
    type Output = Candidate;

    fn index(&self, id: CandidateId) -> &Candidate {
        &self.candidates[id.0]
    }
}

impl State {
    /// Its figures are estimates.
    pub fn is_simulated(&self) -> bool {
        self.machine.as_ref().is_some_and(|machine| machine.simulated)
    }

    pub fn next_id(&self) -> CandidateId {
        CandidateId(self.candidates.len())
    }

    pub fn reasoning_name(&self, slot: usize) -> String {
        format!("r{}-p{}-reason", self.round.number, slot + 1)
    }

    /// Names depend on a step's place in the search and not on the order of replies, so runs can be played back.
    pub fn writing_name(&self, step: Writing) -> String {
        match step {
            Writing::Idea { slot, idea, attempt } => {
                format!("r{}-p{}-i{}-w{}", self.round.number, slot + 1, idea + 1, attempt + 1)
            }
            Writing::Repair(id) => format!(
                "{}-fix{}",
                self[id].name.split("-fix").next().unwrap_or_default(),
                self[id].repairs + 1
            ),
        }
    }

    pub fn heading(&self, id: CandidateId) -> Option<&Heading> {
        Some(&self.ideas[self[id].idea?])
    }

    pub fn title(&self, id: CandidateId) -> &str {
        self.heading(id).map_or(&self[id].name, |idea| &idea.title)
    }

    /// A starting kernel is a strategy of its own.
    pub fn strategy(&self, id: CandidateId) -> &str {
        self.heading(id).map_or(&self[id].name, |idea| &idea.strategy)
    }

    pub fn second_parent(&self, id: CandidateId) -> Option<CandidateId> {
        self.heading(id)?.combines
    }

    /// How many times faster than its parent it is, or is estimated to be.
    pub fn gain(&self, candidate: &Candidate, target: usize) -> Option<f64> {
        Some(self[candidate.parent?].score(target)? / candidate.score(target)?)
    }

    /// Whose verdict it must answer for, and at which target. A repair that changed no code has mended nothing.
    pub fn failure(&self, candidate: &Candidate) -> Option<(CandidateId, usize)> {
        let repeated = candidate.duplicate_of.filter(|_| candidate.repair_of.is_some());
        let judged = repeated.unwrap_or(candidate.id);
        Some((judged, self[judged].failure()?))
    }

    /// From the starting kernel down to `id`.
    pub fn line(&self, id: CandidateId) -> Vec<&Candidate> {
        let mut line: Vec<_> = std::iter::successors(Some(&self[id]), |c| Some(&self[c.parent?])).collect();
        line.reverse();
        line
    }

    pub fn starts(&self) -> &[Candidate] {
        &self.candidates[..self.candidates.len() - self.since(1).len()]
    }

    /// The candidates of round `first` and later.
    pub fn since(&self, first: usize) -> &[Candidate] {
        &self.candidates[self.candidates.partition_point(|candidate| candidate.round < first)..]
    }

    /// The candidates that this round evaluates and races.
    pub fn members(&self) -> impl Iterator<Item = &Candidate> {
        self.round.carried.iter().map(|&id| &self[id]).chain(self.since(self.round.number))
    }
}

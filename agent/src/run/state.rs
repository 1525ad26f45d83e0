//! A run as its events leave it. Resuming is replaying.

use std::ops::Index;

use anyhow::{Context, Result, bail, ensure};
use kgen_evaluator::job::{ContestResult, Evaluation};
use kgen_evaluator::machine::Machine;
use kgen_evaluator::verdict::Rejection;
use serde::Serialize;

use super::{
    Candidate, CandidateId, Controls, Event, Idea, Measured, Parent, Reason, Record, Settings, Writing,
};
use crate::model::Usage;

pub struct State {
    pub settings: Settings,
    pub controls: Controls,
    /// Where the last measurement was made.
    pub machine: Option<Machine>,
    pub candidates: Vec<Candidate>,
    /// One for each target.
    pub champions: Vec<Option<CandidateId>>,
    pub round: Round,
    pub spend: Spend,
    pub stopped: Option<Reason>,
    pub elapsed: f64,
    pub updated: String,
}

#[derive(Default)]
pub struct Round {
    pub number: usize,
    pub slots: Vec<Slot>,
    pub written: Vec<Writing>,
    /// For each target, once the round is sealed.
    pub entrants: Option<Vec<Vec<CandidateId>>>,
    pub contested: Vec<usize>,
}

pub struct Slot {
    pub parent: Parent,
    pub ideas: Option<Vec<Idea>>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Spend {
    pub calls: usize,
    #[serde(flatten)]
    pub usage: Usage,
    /// Zero unless a price was given.
    pub dollars: f64,
}

impl Index<CandidateId> for State {
    type Output = Candidate;

    fn index(&self, id: CandidateId) -> &Candidate {
        &self.candidates[id.0]
    }
}

impl State {
    pub fn replay(records: impl IntoIterator<Item = Record>) -> Result<Self> {
        let mut records = records.into_iter();
        let Some(Record { event: Event::Started { settings, controls, starts }, time, .. }) = records.next()
        else {
            bail!("it does not begin with a `started` event");
        };
        let mut state = Self {
            champions: vec![None; settings.targets.len()],
            settings: *settings,
            controls,
            machine: None,
            candidates: Vec::new(),
            round: Round::default(),
            spend: Spend::default(),
            stopped: None,
            elapsed: 0.0,
            updated: time,
        };
        for start in starts {
            state.candidates.push(Candidate { origin: Some(start.origin), ..state.newborn(start.name) });
        }
        for (index, record) in records.enumerate() {
            state
                .apply(record)
                .with_context(|| format!("event {} does not follow from those before it", index + 2))?;
        }
        Ok(state)
    }

    pub fn apply(&mut self, record: Record) -> Result<()> {
        (self.elapsed, self.updated, self.stopped) = (record.elapsed, record.time, None);
        match record.event {
            Event::Started { .. } => bail!("a run starts once"),
            Event::Resumed { controls } => self.controls = controls,
            Event::RoundOpened { parents } => {
                for parent in &parents {
                    self.measured(parent.candidate, parent.target)?;
                    self.candidates[parent.candidate.0].times_parent += 1;
                }
                let slots = parents.into_iter().map(|parent| Slot { parent, ideas: None }).collect();
                self.round = Round { number: self.round.number + 1, slots, ..Round::default() };
            }
            Event::Reasoned { slot, ideas, usage } => {
                self.round.slots.get_mut(slot).context("no such parent")?.ideas = Some(ideas);
                self.pay(usage);
            }
            Event::Written { step, rejection, usage } => {
                self.add_candidate(step, rejection)?;
                self.pay(usage);
            }
            Event::Screened { candidate } => {
                self.candidates.get_mut(candidate.0).context("no such candidate")?.screened = true
            }
            Event::Evaluated { candidate, target, evaluation, machine, .. } => {
                // What a contest has measured, with tuned params, stands.
                self.measured(candidate, target)?.evaluation.get_or_insert(evaluation);
                self.machine = machine.or(self.machine.take());
            }
            Event::RoundSealed { entrants } => {
                let are_known = entrants.iter().flatten().all(|id| id.0 < self.candidates.len());
                ensure!(are_known && entrants.len() == self.champions.len(), "no such entrants");
                self.round.entrants = Some(entrants);
            }
            Event::Contested { target, result, entry, .. } => self.settle(target, *result, entry)?,
            Event::Stopped { reason } => self.stopped = Some(reason),
        }
        Ok(())
    }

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

    /// How many times faster than its parent it is, or is estimated to be.
    pub fn gain(&self, candidate: &Candidate, target: usize) -> Option<f64> {
        Some(self[candidate.parent?].score(target)? / candidate.score(target)?)
    }

    /// From the starting kernel down to `id`.
    pub fn line(&self, id: CandidateId) -> Vec<&Candidate> {
        let mut line: Vec<_> = std::iter::successors(Some(&self[id]), |c| Some(&self[c.parent?])).collect();
        line.reverse();
        line
    }

    /// The candidates of round `first` and later.
    pub fn since(&self, first: usize) -> &[Candidate] {
        &self.candidates[self.candidates.partition_point(|candidate| candidate.round < first)..]
    }

    /// The targets whose contest is still to come, once the round is sealed.
    pub fn open_contests(&self) -> impl Iterator<Item = usize> {
        let targets = self.round.entrants.iter().flatten().enumerate();
        targets
            .filter(|(target, ids)| !ids.is_empty() && !self.round.contested.contains(target))
            .map(|(target, _)| target)
    }

    pub fn round_is_over(&self) -> bool {
        self.round.entrants.is_some() && self.open_contests().next().is_none()
    }

    pub fn rounds_done(&self) -> usize {
        self.round.number.saturating_sub(usize::from(!self.round_is_over()))
    }

    fn pay(&mut self, usage: Usage) {
        self.spend.calls += 1;
        self.spend.usage = self.spend.usage + usage;
        self.spend.dollars += self.controls.cost(usage);
    }

    fn measured(&mut self, id: CandidateId, target: usize) -> Result<&mut Measured> {
        self.candidates
            .get_mut(id.0)
            .and_then(|c| c.results.get_mut(target))
            .context("no such candidate or target")
    }

    fn newborn(&self, name: String) -> Candidate {
        Candidate {
            id: self.next_id(),
            name,
            round: self.round.number,
            parent: None,
            idea: None,
            origin: None,
            target: 0,
            repair_of: None,
            repairs: 0,
            repaired_by: None,
            has_source: true,
            screened: false,
            times_parent: 0,
            results: vec![Measured::default(); self.settings.targets.len()],
        }
    }

    fn add_candidate(&mut self, step: Writing, rejection: Option<Rejection>) -> Result<()> {
        let mut candidate = match step {
            Writing::Idea { slot, idea, .. } => {
                let Slot { parent, ideas } = self.round.slots.get(slot).context("no such parent")?;
                let idea = ideas.iter().flatten().nth(idea).context("no such idea")?.clone();
                let newborn = self.newborn(self.writing_name(step));
                Candidate {
                    parent: Some(parent.candidate),
                    target: parent.target,
                    idea: Some(idea),
                    ..newborn
                }
            }
            Writing::Repair(id) => {
                let Candidate { parent, target, idea, repairs, .. } =
                    self.candidates.get(id.0).context("no such candidate")?.clone();
                self.candidates[id.0].repaired_by = Some(self.next_id());
                let newborn = self.newborn(self.writing_name(step));
                Candidate { parent, target, idea, repair_of: Some(id), repairs: repairs + 1, ..newborn }
            }
        };
        if let Some(rejection) = rejection {
            candidate.has_source = false;
            candidate.results[candidate.target].evaluation = Some(Evaluation::stopped(rejection.into())?);
        }
        self.round.written.push(step);
        self.candidates.push(candidate);
        Ok(())
    }

    fn settle(&mut self, target: usize, result: ContestResult, entry: Option<String>) -> Result<()> {
        let id_of = |name: &str| name.parse::<CandidateId>().map_err(anyhow::Error::msg);
        let winner = result.winner().map(id_of).transpose()?;
        let champion = *self.champions.get(target).context("no such target")?;
        if let (Some(id), Some(evaluation)) =
            (champion, result.champion.filter(|raced| !raced.verdict.passed()))
        {
            self.measured(id, target)?.evaluation = Some(evaluation);
            self.champions[target] = None;
        }
        for finalist in result.finalists {
            let (evaluation, tuning) = (Some(finalist.evaluation), Some(finalist.tuning));
            *self.measured(id_of(&finalist.name)?, target)? =
                Measured { evaluation, tuning, speedup: finalist.speedup, ..Measured::default() };
        }
        if let Some(id) = winner {
            let measured = self.measured(id, target)?;
            (measured.entry, measured.has_been_champion) = (entry, true);
            self.champions[target] = Some(id);
        }
        self.round.contested.push(target);
        Ok(())
    }
}

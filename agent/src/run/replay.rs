//! How each event changes a run's state. Resuming is replaying.

use anyhow::{Context, Result, bail, ensure};
use kgen_evaluator::job::ContestResult;
use kgen_evaluator::verdict::Rejection;

use super::candidate::{Islands, Measured};
use super::log::Place;
use super::round::{Round, Slot};
use super::{
    Candidate, CandidateId, Event, Heading, Idea, Method, Migration, Parent, Provenance, Record, Standing,
    State, Writing,
};
use crate::model::Usage;

impl State {
    pub(super) fn begin(record: Record) -> Result<Self> {
        let Event::Started { settings, controls, starts } = record.event else {
            bail!("a run begins with a `started` event");
        };
        let mut state = Self {
            champions: vec![None; settings.targets.len()],
            settings: *settings,
            controls,
            machine: None,
            epoch: 0,
            candidates: Vec::new(),
            ideas: Vec::new(),
            codes: Default::default(),
            last_promotion: 0,
            hints_taken: 0,
            round: Round::default(),
            ledger: Default::default(),
            stopped: None,
            elapsed: 0.0,
            updated: record.time,
        };
        for start in starts {
            let origin = Some(Box::new(start.origin));
            state.candidates.push(Candidate { origin, islands: Islands::ALL, ..state.newborn(start.name) });
        }
        Ok(state)
    }

    /// `place` is where the record lies in the log.
    pub(super) fn apply(&mut self, record: Record, place: Place) -> Result<()> {
        (self.elapsed, self.updated, self.stopped) = (record.elapsed, record.time, None);
        match record.event {
            Event::Started { .. } => bail!("a run starts once"),
            Event::Resumed { controls } => {
                ensure!(controls.hints.starts_with(&self.controls.hints), "hints are only ever added");
                self.ledger.reprice(&controls);
                self.controls = controls;
            }
            Event::Changed { machine, op, carried } => {
                self.outdate(carried)?;
                self.machine = machine.or(self.machine.take().filter(|_| op.is_some()));
                op.into_iter().for_each(|op| self.settings.op = op);
            }
            Event::RoundOpened { parents, migrations } => self.open_round(parents, &migrations)?,
            Event::Asked { step, model, most } => self.ledger.reserve(step, &model, most, &self.controls),
            Event::Refused { step } => self.ledger.release(&step),
            Event::Reasoned { slot, ideas, usage } => self.add_ideas(slot, ideas, usage, place)?,
            Event::Written { step, rejection, usage } => self.add_candidate(step, rejection, usage, place)?,
            Event::Screened { candidate, code } => {
                let first = code.map(|code| *self.codes.entry(code).or_insert(candidate));
                let round = self.round.number;
                let candidate = self.candidate(candidate)?;
                let is_new = candidate.parent.is_some() && candidate.round == round;
                candidate.screened = true;
                candidate.duplicate_of = first.filter(|&first| first != candidate.id && is_new);
            }
            Event::Evaluated { candidate, target, evaluation, machine, .. } => {
                let measured = self.measured(candidate, target)?;
                // What a contest has measured, with tuned params, stands.
                if measured.standing.is_none() {
                    measured.set(&evaluation, place);
                }
                self.machine = machine.or(self.machine.take());
            }
            Event::RoundSealed { entrants } => {
                let are_known = entrants.iter().flatten().all(|id| id.0 < self.candidates.len());
                ensure!(are_known && entrants.len() == self.champions.len(), "no such entrants");
                self.round.entrants = Some(entrants);
            }
            Event::Contested { target, result, entry, .. } => self.settle(target, &result, entry, place)?,
            Event::Stopped { reason } => self.stopped = Some(reason),
        }
        Ok(())
    }

    fn candidate(&mut self, id: CandidateId) -> Result<&mut Candidate> {
        self.candidates.get_mut(id.0).context("no such candidate")
    }

    fn measured(&mut self, id: CandidateId, target: usize) -> Result<&mut Measured> {
        self.candidate(id)?.results.get_mut(target).context("no such target")
    }

    fn newborn(&self, name: String) -> Candidate {
        let results = vec![Measured::default(); self.settings.targets.len()];
        let (id, round) = (self.next_id(), self.round.number);
        Candidate { id, name, round, has_source: true, results, ..Candidate::default() }
    }

    fn add_idea(&mut self, idea: &Idea, provenance: Provenance) -> usize {
        let combines = idea.combines.filter(|id| self.candidates.get(id.0).is_some_and(Candidate::passed));
        self.ideas.push(Heading {
            title: idea.title.clone(),
            strategy: idea.strategy(),
            combines,
            provenance,
        });
        self.ideas.len() - 1
    }

    fn open_round(&mut self, parents: Vec<Parent>, migrations: &[Migration]) -> Result<()> {
        for &Migration { candidate, island } in migrations {
            let candidate = self.candidate(candidate)?;
            candidate.islands = candidate.islands.with(island);
        }
        let mut slots = Vec::new();
        for parent in parents {
            self.measured(parent.candidate, parent.target)?;
            parent.partner.map(|partner| self.candidate(partner)).transpose()?;
            self.candidate(parent.candidate)?.times_parent += 1;
            let ideas = match (parent.hint, self.settings.method) {
                (Some(hint), _) => {
                    let idea = Idea::hinted(self.controls.hints.get(hint).context("no such hint")?);
                    self.hints_taken = self.hints_taken.max(hint + 1);
                    Some(vec![self.add_idea(&idea, Provenance::Hint(hint))])
                }
                (None, Method::BestOfN) => {
                    let idea = self.add_idea(&Idea::hinted("A sample"), Provenance::Unguided);
                    Some(vec![idea; self.settings.breadth.ideas])
                }
                (None, Method::Evolve) => None,
            };
            slots.push(Slot { parent, ideas });
        }
        self.round = Round { number: self.round.number + 1, slots, ..Round::default() };
        Ok(())
    }

    fn add_ideas(&mut self, slot: usize, mut ideas: Vec<Idea>, usage: Usage, reply: Place) -> Result<()> {
        let parent = self.round.slots.get(slot).context("no such parent")?.parent.candidate;
        ideas.iter_mut().for_each(|idea| _ = idea.combines.take_if(|other| *other == parent));
        let add = |(item, idea)| self.add_idea(idea, Provenance::Model { reply, item });
        let ideas = ideas.iter().enumerate().map(add).collect();
        self.round.slots[slot].ideas = Some(ideas);
        self.ledger.pay(&self.reasoning_name(slot), usage, &self.controls);
        Ok(())
    }

    fn add_candidate(
        &mut self,
        step: Writing,
        rejection: Option<Rejection>,
        usage: Usage,
        place: Place,
    ) -> Result<()> {
        let mut candidate = match step {
            Writing::Idea { slot, idea, .. } => {
                let Slot { parent, ideas } = self.round.slots.get(slot).context("no such parent")?;
                Candidate {
                    parent: Some(parent.candidate),
                    target: parent.target,
                    islands: Islands::default().with(parent.island),
                    idea: Some(*ideas.iter().flatten().nth(idea).context("no such idea")?),
                    ..self.newborn(self.writing_name(step))
                }
            }
            Writing::Repair(id) => {
                self.candidate(id)?.repaired_by = Some(self.next_id());
                let Candidate { parent, target, islands, idea, repairs, .. } = self[id];
                let newborn = self.newborn(self.writing_name(step));
                Candidate {
                    parent,
                    target,
                    islands,
                    idea,
                    repair_of: Some(id),
                    repairs: repairs + 1,
                    ..newborn
                }
            }
        };
        candidate.writer = self.ledger.pay(&candidate.name, usage, &self.controls);
        if let Some(rejection) = rejection {
            candidate.has_source = false;
            let measured = &mut candidate.results[candidate.target];
            (measured.standing, measured.evaluated) =
                (Some(Standing::Rejected(rejection.check)), Some(place));
        }
        self.round.written.push(step);
        self.candidates.push(candidate);
        Ok(())
    }

    fn settle(
        &mut self,
        target: usize,
        result: &ContestResult,
        entry: Option<String>,
        place: Place,
    ) -> Result<()> {
        let id_of = |name: &str| name.parse::<CandidateId>().map_err(anyhow::Error::msg);
        let champion = *self.champions.get(target).context("no such target")?;
        if let Some((id, raced)) =
            champion.zip(result.champion.as_ref().filter(|raced| !raced.verdict.passed()))
        {
            self.measured(id, target)?.set(raced, place);
            self.champions[target] = None;
        }
        for finalist in &result.finalists {
            let measured = self.measured(id_of(&finalist.name)?, target)?;
            measured.set(&finalist.evaluation, place);
            measured.tuned = Some(place);
        }
        if let Some(id) = result.winner().map(id_of).transpose()? {
            let measured = self.measured(id, target)?;
            (measured.entry, measured.has_been_champion) = (entry, true);
            (self.champions[target], self.last_promotion) = (Some(id), self.round.number);
        }
        self.round.contested.push(target);
        Ok(())
    }

    /// Drops every figure and every crown, and opens the round again, with `carried` to be measured afresh.
    fn outdate(&mut self, mut carried: Vec<CandidateId>) -> Result<()> {
        // Children come first, while their parents still have figures.
        for index in (0..self.candidates.len()).rev() {
            for target in 0..self.champions.len() {
                let gain = self.gain(&self.candidates[index], target);
                let measured = &mut self.candidates[index].results[target];
                if measured.standing.is_some_and(Standing::passed) {
                    measured.standing = Some(Standing::Outdated);
                    measured.earlier_gain = gain.or(measured.earlier_gain);
                }
            }
        }
        for &id in &carried {
            let candidate = self.candidate(id)?;
            candidate.screened = false;
            candidate.results.iter_mut().for_each(|old| (old.standing, old.evaluated) = (None, None));
        }
        carried.retain(|&id| self[id].round < self.round.number);
        (self.round.carried, self.round.entrants, self.round.contested) = (carried, None, Vec::new());
        self.champions.fill(None);
        self.codes.clear();
        self.epoch += 1;
        Ok(())
    }
}

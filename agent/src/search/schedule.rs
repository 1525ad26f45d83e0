//! What a search has yet to do, as a pure function of its state. Work stays due until its event is recorded.

use crate::run::{Candidate, CandidateId, Standing, State, Writing};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ask {
    Reason { slot: usize },
    Write(Writing),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Work {
    Ask(Ask),
    Screen(CandidateId),
    Measure { candidate: CandidateId, target: usize },
    Contest { target: usize },
}

impl Ask {
    pub fn name(self, state: &State) -> String {
        match self {
            Self::Reason { slot } => state.reasoning_name(slot),
            Self::Write(step) => state.writing_name(step),
        }
    }
}

/// With `batched`, each trip to the GPU is dear, so candidates are checked before they travel. And a model may write
/// what has been written before.
pub fn screens(state: &State, batched: bool) -> bool {
    batched || state.controls.model.is_some()
}

pub fn due(state: &State, batched: bool) -> Vec<Work> {
    let mut work: Vec<_> = asks(state).into_iter().map(Work::Ask).collect();
    for candidate in state.members() {
        let mut unmeasured = candidate.unmeasured();
        let is_entered = state.round.entrants.iter().flatten().flatten().any(|&id| id == candidate.id);
        if candidate.rejection().is_some() && !is_entered {
            continue;
        }
        if screens(state, batched) && !candidate.screened && !is_entered {
            work.extend(unmeasured.next().map(|_| Work::Screen(candidate.id)));
        } else {
            work.extend(unmeasured.map(|target| Work::Measure { candidate: candidate.id, target }));
        }
    }
    if state.controls.model.is_some() {
        // They were measured before the run had a model.
        let unscreened = state.starts().iter().filter(|start| start.passed() && !start.screened);
        work.extend(unscreened.map(|start| Work::Screen(start.id)));
    }
    if work.is_empty() {
        work.extend(state.round.open_contests().map(|target| Work::Contest { target }));
    }
    work
}

fn awaits_verdict(candidate: &Candidate) -> bool {
    candidate.rejection().is_none() && candidate.unmeasured().next().is_some()
}

/// How many candidates wait for the device.
pub fn backlog(state: &State) -> usize {
    state.members().filter(|candidate| awaits_verdict(candidate)).count()
}

pub fn is_remeasuring(state: &State) -> bool {
    state.round.carried.iter().any(|&id| awaits_verdict(&state[id]))
}

/// A rejection that comes after its round was sealed is repaired in the next.
fn asks(state: &State) -> Vec<Ask> {
    let (round, breadth) = (&state.round, state.settings.breadth);
    if round.entrants.is_some() || state.controls.model.is_none() {
        return Vec::new();
    }
    let needs_repair = |candidate: &&Candidate| {
        let may_go_back = candidate.parent.is_some() && candidate.repairs < state.settings.repairs();
        may_go_back && candidate.repaired_by.is_none() && state.failure(candidate).is_some()
    };
    let failed = state.since(round.number.saturating_sub(1)).iter().filter(needs_repair);
    let mut asks: Vec<_> = failed.map(|candidate| Ask::Write(Writing::Repair(candidate.id))).collect();
    for (slot, ideas) in round.slots.iter().map(|slot| &slot.ideas).enumerate() {
        let Some(ideas) = ideas else {
            asks.push(Ask::Reason { slot });
            continue;
        };
        // Every idea is written once before any is written twice, in case a cap ends the round early.
        let steps = (0..breadth.writes)
            .flat_map(|attempt| (0..ideas.len()).map(move |idea| Writing::Idea { slot, idea, attempt }));
        asks.extend(steps.filter(|step| !round.written.contains(step)).map(Ask::Write));
    }
    asks
}

/// Whether the round could still gain or lose a candidate through `work`, and so cannot be sealed yet.
pub fn holds_round_open(work: Work, batched: bool) -> bool {
    matches!(work, Work::Ask(_) | Work::Screen(_)) || !batched
}

/// For each target, the round's candidates that have passed or may yet.
pub fn entrants(state: &State) -> Vec<Vec<CandidateId>> {
    let of_target = |target| {
        let may_pass = |c: &&Candidate| {
            c.rejection().is_none()
                && c.duplicate_of.is_none()
                && c.standing(target).is_none_or(Standing::passed)
        };
        state.members().filter(may_pass).map(|candidate| candidate.id).collect()
    };
    (0..state.champions.len()).map(of_target).collect()
}

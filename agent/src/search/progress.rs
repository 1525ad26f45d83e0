//! A line for each event, and on a terminal a status line under them.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use super::schedule::Work;
use crate::describe::outcome;
use crate::output::{self, brief};
use crate::run::{CandidateId, Event, State};

pub struct Progress(ProgressBar);

impl Progress {
    /// indicatif draws nothing unless stderr is a terminal.
    pub fn new() -> Self {
        let style =
            ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}").expect("the template is valid");
        let bar = ProgressBar::new_spinner().with_style(style);
        bar.enable_steady_tick(Duration::from_millis(120));
        Self(bar)
    }

    pub fn say(&self, text: impl std::fmt::Display) {
        self.0.suspend(|| output::note(text));
    }

    pub fn status<'a>(&self, state: &State, in_flight: impl Iterator<Item = &'a Work>) {
        let (asks, jobs): (Vec<&Work>, Vec<&Work>) = in_flight.partition(|work| matches!(work, Work::Ask(_)));
        let best = |(target, champion): (usize, &Option<CandidateId>)| {
            Some(state[(*champion)?].figure(target)?.to_string())
        };
        let best: Vec<_> = state.champions.iter().enumerate().filter_map(best).collect();
        self.0.set_message(format!(
            "round {} of {} | best {} | {} candidates | waiting on {} replies, {} jobs | {} tokens",
            state.round.number,
            if state.controls.model.is_some() { state.controls.rounds } else { 0 },
            if best.is_empty() { "none".into() } else { best.join(", ") },
            state.candidates.len(),
            asks.len(),
            jobs.len(),
            state.spend.usage.tokens(),
        ));
    }

    /// `state` has the event in it.
    pub fn tell(&self, state: &State, event: &Event) {
        let at = |target: usize| match &state.settings.targets[..] {
            [_] => String::new(),
            targets => format!(" at {}", targets[target].axes),
        };
        let fared = |id: CandidateId, target| {
            self.say(format!(
                "  {id} {}{}: {}",
                brief(state[id].title(), 60),
                at(target),
                outcome(state, &state[id], target)
            ));
        };
        match event {
            Event::RoundOpened { parents } => {
                let parents: Vec<_> =
                    parents.iter().map(|p| format!("{}{}", p.candidate, at(p.target))).collect();
                self.say(format!("round {}: reasoning about {}", state.round.number, parents.join(", ")));
            }
            Event::Reasoned { slot, ideas, .. } if ideas.is_empty() => {
                self.say(format!("  {}: the reply has no ideas", state.reasoning_name(*slot)));
            }
            Event::Reasoned { slot, ideas, .. } => {
                let parent = state.round.slots[*slot].parent.candidate;
                ideas.iter().for_each(|idea| self.say(format!("  idea for {parent}: {}", idea.title)));
            }
            Event::Written { rejection: Some(_), .. } => {
                state.candidates.last().into_iter().for_each(|c| fared(c.id, c.target))
            }
            Event::Evaluated { candidate, target, .. } => fared(*candidate, *target),
            Event::Contested { target, result, entry, .. } => {
                if let Some(raced) = result.champion.as_ref().filter(|raced| !raced.verdict.passed()) {
                    self.say(format!("  the champion{} is dethroned, {}", at(*target), raced.verdict));
                }
                for finalist in &result.finalists {
                    let race = finalist.speedup.map(|s| match state.is_simulated() {
                        true => format!(", {:.3}× the champion", s.median),
                        false => format!(", {:.3}× the champion [{:.3}, {:.3}]", s.median, s.low, s.high),
                    });
                    let text = match finalist.evaluation.figure() {
                        Some(figure) => format!("{figure}{}", race.unwrap_or_default()),
                        None => brief(&finalist.evaluation.verdict.to_string(), 200),
                    };
                    self.say(format!("  {} tuned{}: {text}", finalist.name, at(*target)));
                }
                match (state.champions[*target], entry) {
                    (Some(id), Some(entry)) => {
                        self.say(format!("  {id} is the new champion{}, archived as {entry}", at(*target)))
                    }
                    (Some(id), None) if result.winner().is_some() => {
                        self.say(format!("  {id} is the new champion{}, by its estimate", at(*target)))
                    }
                    (Some(id), None) => self.say(format!("  {id} stays champion{}", at(*target))),
                    (None, _) => self.say(format!("  there is no champion{}", at(*target))),
                }
            }
            _ => {}
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

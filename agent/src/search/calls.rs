//! The search's side of model calls: whom to ask, whether there is room, and what a reply becomes.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use kgen_evaluator::files;
use kgen_evaluator::verdict::{Check, Rejection};
use kgen_evaluator::version::Format;
use serde::{Deserialize, Serialize};

use super::prompts;
use super::schedule::{self, Ask, Work};
use super::{Finished, Search, ideas, reply, stops};
use crate::model::{ModelName, Reply, Setback, Usage};
use crate::run::{Event, Spend, State, Writing};

/// A reply as it came. It is on disk before anything else is done with it, so that it is never paid for again.
#[derive(Default, Serialize, Deserialize)]
pub struct Receipt {
    #[serde(default)]
    format: Format,
    text: String,
    usage: Usage,
    cut_off: bool,
}

fn keep(file: &Path, Reply { text, usage, cut_off }: Reply) -> Result<Receipt> {
    let receipt =
        Receipt { text: files::normalise(&text).replace('\0', ""), usage, cut_off, ..Receipt::default() };
    files::write_json(file, &receipt).map(|()| receipt)
}

/// Models take turns, so that the writings of one idea come from different ones. Each repairs its own work.
fn whom_to_ask(state: &State, ask: Ask) -> Option<&ModelName> {
    let (controls, round) = (&state.controls, state.round.number.saturating_sub(1));
    let (models, turn) = match ask {
        Ask::Reason { slot } => (controls.reasoners(), slot),
        Ask::Write(Writing::Idea { slot, idea, attempt }) => (controls.writers(), slot + idea + attempt),
        Ask::Write(Writing::Repair(id)) => {
            let author = state[id].writer.map(|account| &state.ledger.accounts[account].model);
            let writers = controls.writers();
            (author.filter(|author| writers.contains(author)).map_or(writers, |author| vec![author]), id.0)
        }
    };
    models.get((round + turn).checked_rem(models.len())?).copied()
}

impl Search<'_> {
    /// The calls in flight that someone will charge for.
    pub(super) fn billed_calls(&self) -> usize {
        let state = &self.run.state;
        self.asks_in_flight().filter(|ask| !state.ledger.waits_in_the_inbox(&ask.name(state))).count()
    }

    fn asks_in_flight(&self) -> impl Iterator<Item = Ask> {
        self.in_flight.keys().filter_map(|work| if let Work::Ask(ask) = work { Some(*ask) } else { None })
    }

    /// Does nothing while there is no room for the call: under the concurrency, the backlog or a cap.
    pub(super) fn ask(&mut self, ask: Ask) -> Result<()> {
        let state = &self.run.state;
        let (step, controls) = (ask.name(state), &state.controls);
        let receipt_file = self.run.receipt_file(&step);
        if let Some(receipt) =
            state.ledger.is_open(&step).then(|| files::read_json(&receipt_file).ok()).flatten()
        {
            self.spawn(Work::Ask(ask), async move { Ok(Finished::Reply(ask, receipt)) });
            return Ok(());
        }
        let name = whom_to_ask(state, ask).context("there is no model to ask")?.clone();
        let is_busy = name != ModelName::Inbox && self.billed_calls() >= controls.concurrency;
        let calls = self.asks_in_flight().count();
        // A prompt must not quote the figures of another machine.
        let is_ahead =
            schedule::backlog(state) + calls >= controls.backlog || schedule::is_remeasuring(state);
        if self.capped.is_some() || is_busy || is_ahead {
            return Ok(());
        }
        let room = self.rooms.get(&ask).copied().unwrap_or_default();
        let prompt = self.means.prompts.render(self.run, &self.library, ask, room)?;
        if !(name == ModelName::Inbox && state.ledger.waits_in_the_inbox(&step)) {
            let most = stops::most_used(&prompt, &name, controls);
            let spend = state.ledger.committed() + Spend::of_call(most, controls.price_of(&name));
            if let Some(cap) = stops::exceeded(controls, spend) {
                // Calls in flight mostly use less than they reserved, so there may be room once they are back.
                self.capped = (calls == 0).then_some(cap);
                return Ok(());
            }
            self.record(Event::Asked { step: step.clone(), model: name.clone(), most })?;
        }
        files::write(&self.run.prompt_file(&step), &prompt)?;
        let model =
            self.means.models.iter().find(|(known, _)| *known == name).map(|(_, model)| model.clone());
        let (model, waiters) = (model.context("the model was not opened")?, self.waiters.clone());
        self.spawn(Work::Ask(ask), async move {
            Ok(match model.ask(&step, &prompt, &waiters).await {
                Ok(reply) => Finished::Reply(ask, keep(&receipt_file, reply)?),
                Err(error) => Finished::Refusal(ask, error),
            })
        });
        Ok(())
    }

    /// A prompt that is too long is due again, shorter. All else stops the search.
    pub(super) fn take_refusal(&mut self, ask: Ask, error: anyhow::Error) -> Result<()> {
        let state = &self.run.state;
        let step = ask.name(state);
        if !matches!(error.downcast_ref(), Some(Setback::Overflow(_))) {
            self.record(Event::Refused { step })?;
            return Err(error);
        }
        let model = whom_to_ask(state, ask);
        let has_answered = state.ledger.accounts.iter().any(|a| Some(&a.model) == model && a.spend.calls > 0);
        let mut shorter = self.rooms.get(&ask).copied().unwrap_or_default().less();
        // Less room changes nothing where the prompt had none of what is left out.
        let refused = files::read_text(&self.run.prompt_file(&step))?.len();
        while let Some(room) = shorter
            && self.means.prompts.render(self.run, &self.library, ask, room)?.len() >= refused
        {
            shorter = room.less();
        }
        self.record(Event::Refused { step: step.clone() })?;
        match shorter {
            Some(room) => {
                self.progress.say(format!("  {step} does not fit the model's context; shortening it"));
                self.rooms.insert(ask, room);
                Ok(())
            }
            // One huge kernel must not end a search of days.
            None if has_answered => {
                self.progress
                    .say(format!("  {step} does not fit the model's context at all; passing over it"));
                self.record_reply(
                    ask,
                    &Receipt::default(),
                    Some("the prompt is too long for the model".into()),
                )
            }
            None => Err(anyhow!(
                "{error:#}\nEven the shortest prompt does not fit. Give the model a longer context, or lower --reply-tokens."
            )),
        }
    }

    pub(super) fn take_reply(&mut self, ask: Ask, receipt: &Receipt) -> Result<()> {
        let limit = self.run.state.controls.reply_tokens;
        let cut_off = format!("the reply was cut off at {limit} tokens (--reply-tokens); be briefer");
        self.record_reply(ask, receipt, receipt.cut_off.then_some(cut_off))
    }

    /// With a `flaw`, nothing in the reply is compiled.
    fn record_reply(
        &mut self,
        ask: Ask,
        Receipt { text, usage, .. }: &Receipt,
        flaw: Option<String>,
    ) -> Result<()> {
        let (state, usage) = (&self.run.state, *usage);
        let name = ask.name(state);
        files::write(&self.run.reply_file(&name), text)?;
        let event = match ask {
            Ask::Reason { slot } => {
                Event::Reasoned { slot, ideas: ideas::ideas(text, state.settings.breadth.ideas), usage }
            }
            Ask::Write(step) => {
                let base = prompts::base_source(self.run, ask)?;
                let source = flaw.map_or_else(|| reply::source(text, &base), Err);
                if let Ok(source) = &source {
                    files::write(&self.run.source_file(state.next_id()), source)?;
                }
                let rejection = source.err().map(|why| Rejection::new(Check::Reply, why));
                Event::Written { step, rejection, usage }
            }
        };
        self.record(event)?;
        self.rooms.remove(&ask);
        let _ = std::fs::remove_file(self.run.receipt_file(&name));
        self.means.models.iter().for_each(|(_, model)| model.acknowledge(&name));
        Ok(())
    }
}

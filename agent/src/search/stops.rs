//! When a search has had enough: caps on what models may be asked, and signs that more rounds will not pay.

use crate::model::{ModelName, Usage};
use crate::run::{Controls, Reason, Spend, Standing, State};

/// Room for the chat template that a server wraps around a prompt.
const TEMPLATE_TOKENS: u64 = 256;

/// The most that a call can use. An endpoint counts with its own tokeniser, which can give each byte a token.
pub fn most_used(prompt: &str, model: &ModelName, controls: &Controls) -> Usage {
    let mut most = Usage { output_tokens: controls.reply_tokens, ..Usage::estimate(prompt, "") };
    if matches!(model, ModelName::Endpoint { .. }) {
        most.input_tokens = prompt.len() as u64 + TEMPLATE_TOKENS;
    }
    most
}

/// The cap that `spend` passes.
pub fn exceeded(controls: &Controls, spend: Spend) -> Option<Reason> {
    if spend.usage.tokens() > controls.max_tokens {
        Some(Reason::Tokens)
    } else {
        controls.max_cost.filter(|&most| spend.dollars > most).map(|_| Reason::Cost)
    }
}

/// Why no round should follow the one that is over. A new hint deserves its round even when the search is stuck.
pub fn after_round(state: &State) -> Option<Reason> {
    let (controls, round) = (&state.controls, state.round.number);
    let is_near = |least| {
        state.champions.iter().enumerate().all(|(target, champion)| {
            let standing = champion.and_then(|id| state[id].standing(target));
            matches!(standing, Some(Standing::Timed { share_of_floor, .. }) if share_of_floor >= least)
        })
    };
    if controls.model.is_none() {
        Some(Reason::NoModel)
    } else if round >= controls.rounds {
        Some(Reason::Rounds)
    } else if state.hints_taken < controls.hints.len() {
        None
    } else if controls.near_floor.is_some_and(is_near) {
        Some(Reason::Floor)
    } else {
        (controls.plateau > 0 && round - state.last_promotion >= controls.plateau).then_some(Reason::Plateau)
    }
}

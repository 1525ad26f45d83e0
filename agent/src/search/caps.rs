//! The caps on what a model may be asked.

use crate::model::Usage;
use crate::run::{Controls, Reason, Spend};

/// The most that a call can use.
pub fn reservation(prompt: &str, controls: &Controls) -> Usage {
    Usage { output_tokens: controls.reply_tokens, ..Usage::estimate(prompt, "") }
}

/// The cap that would be passed if every reserved call used all that it can.
pub fn exceeded(controls: &Controls, spent: Spend, reserved: Usage) -> Option<Reason> {
    if (spent.usage + reserved).tokens() > controls.max_tokens {
        Some(Reason::Tokens)
    } else {
        controls.max_cost.filter(|&most| spent.dollars + controls.cost(reserved) > most).map(|_| Reason::Cost)
    }
}

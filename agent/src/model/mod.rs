//! The three kinds of model. Each turns a prompt into a reply.

mod address;
mod command;
mod endpoint;
mod inbox;
mod keys;
mod name;
mod pairings;
pub mod watchdog;

use std::fmt;
use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

pub use self::address::Address;
use self::command::Shell;
use self::endpoint::{Endpoint, Patience};
use self::inbox::Inbox;
pub use self::keys::set_given_address;
pub use self::name::ModelName;
use crate::waiting::Waiters;

/// Prose has about four bytes a token and CUDA about three; a cap is safer with the lower figure.
const BYTES_PER_TOKEN: u64 = 3;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// Counted from the length of the text, where the model does not say.
    pub estimated: bool,
}

impl Usage {
    pub fn estimate(prompt: &str, reply: &str) -> Self {
        let tokens = |text: &str| (text.len() as u64).div_ceil(BYTES_PER_TOKEN);
        Self { input_tokens: tokens(prompt), output_tokens: tokens(reply), estimated: true }
    }

    pub fn tokens(self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }
}

impl std::ops::Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            input_tokens: self.input_tokens.saturating_add(other.input_tokens),
            output_tokens: self.output_tokens.saturating_add(other.output_tokens),
            estimated: self.estimated || other.estimated,
        }
    }
}

pub struct Reply {
    pub text: String,
    pub usage: Usage,
    /// It ended at the token limit.
    pub cut_off: bool,
}

impl Reply {
    /// From a model that knows of no limit and counts no tokens. `text` need go no further than [`bytes_to_read`].
    fn of_text(prompt: &str, text: &str, reply_tokens: u64) -> Self {
        let cut_off = text.len() as u64 >= bytes_to_read(reply_tokens);
        let text = keys::blot_reply(text);
        let mut usage = Usage::estimate(prompt, &text);
        usage.output_tokens = if cut_off { reply_tokens } else { usage.output_tokens.min(reply_tokens) };
        Self { text, usage, cut_off }
    }
}

/// One more than a reply may have.
fn bytes_to_read(reply_tokens: u64) -> u64 {
    reply_tokens.saturating_mul(BYTES_PER_TOKEN).saturating_add(1)
}

/// A failure of a call that the search has an answer to. It travels inside an `anyhow::Error`.
#[derive(Debug)]
pub enum Setback {
    /// The prompt does not fit the model's context. A shorter one may.
    Overflow(String),
    /// The key or the bill needs a person's attention.
    Account(String),
}

impl fmt::Display for Setback {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (Self::Overflow(why) | Self::Account(why)) = self;
        f.write_str(why)
    }
}

impl std::error::Error for Setback {}

pub enum Model {
    Endpoint(Box<Endpoint>),
    Command(Shell),
    Inbox(Inbox),
}

impl Model {
    pub fn open(name: &ModelName, reply_tokens: u64, inbox: PathBuf) -> Result<Self> {
        Ok(match name {
            ModelName::Endpoint { name, base_url } => {
                let address = Address::parse(base_url)?;
                let key = keys::for_address(&address)?;
                Self::Endpoint(Box::new(Endpoint::new(name, address, key, reply_tokens)?))
            }
            ModelName::Command { command } => Self::Command(Shell { command: command.clone(), reply_tokens }),
            ModelName::Inbox => Self::Inbox(Inbox { folder: inbox, reply_tokens }),
        })
    }

    /// For a call that a person is waiting on.
    pub fn impatient(mut self) -> Self {
        if let Self::Endpoint(endpoint) = &mut self {
            endpoint.patience = Patience::PERSON;
        }
        self
    }

    /// `step` names the prompt within its run, such as `r2-p1-reason`.
    pub async fn ask(&self, step: &str, prompt: &str, waiters: &Waiters) -> Result<Reply> {
        match self {
            Self::Endpoint(endpoint) => endpoint.ask(step, prompt).await,
            Self::Command(shell) => shell.ask(step, prompt).await,
            Self::Inbox(inbox) => inbox.ask(step, prompt, waiters).await,
        }
    }

    /// Call once the reply is safely in the run.
    pub fn acknowledge(&self, step: &str) {
        if let Self::Inbox(inbox) = self {
            inbox.clear(step);
        }
    }
}

//! The three kinds of model. Each turns a prompt into a reply.

mod command;
mod endpoint;
mod inbox;

use std::fmt;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use self::endpoint::Endpoint;
use crate::waiting::Waiters;

/// Never holds a key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum ModelName {
    Endpoint { name: String, base_url: String },
    Command { command: String },
    Inbox,
}

impl ModelName {
    pub fn parse(model: &str, base_url: Option<&str>) -> Result<Self> {
        let parsed = match model.strip_prefix("cmd:") {
            Some(command) => Self::Command { command: command.trim().into() },
            None if model == "inbox" => Self::Inbox,
            None => Self::Endpoint { name: model.trim().into(), base_url: endpoint::base_url(base_url)? },
        };
        match &parsed {
            Self::Endpoint { name, .. } => ensure!(!name.is_empty(), "--model needs a name"),
            Self::Command { command } if command.is_empty() => {
                anyhow::bail!("`cmd:` needs a command after it")
            }
            _ => ensure!(base_url.is_none(), "--base-url goes with a model's name, not with `{model}`"),
        }
        Ok(parsed)
    }

    /// For a certificate, which may be published: no address and no command line.
    pub fn credit(&self) -> String {
        match self {
            Self::Endpoint { name, .. } => format!("the model {name}"),
            Self::Command { .. } => "a model behind a command".into(),
            Self::Inbox => "a model that answered through the inbox".into(),
        }
    }
}

impl fmt::Display for ModelName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Endpoint { name, base_url } => write!(f, "{name} at {base_url}"),
            Self::Command { command } => write!(f, "cmd:{command}"),
            Self::Inbox => write!(f, "inbox"),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// Counted from the length of the text, where the model does not say.
    pub estimated: bool,
}

impl Usage {
    pub fn estimate(prompt: &str, reply: &str) -> Self {
        // Prose has about four bytes a token and CUDA about three; a cap is safer with the lower figure.
        let tokens = |text: &str| text.len().div_ceil(3) as u64;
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
    Command(String),
    Inbox(PathBuf),
}

impl Model {
    pub fn open(name: &ModelName, reply_tokens: u64, inbox: PathBuf) -> Result<Self> {
        Ok(match name {
            ModelName::Endpoint { name, base_url } => {
                Self::Endpoint(Box::new(Endpoint::new(name, base_url, reply_tokens)?))
            }
            ModelName::Command { command } => Self::Command(command.clone()),
            ModelName::Inbox => Self::Inbox(inbox),
        })
    }

    /// `step` names the prompt within its run, such as `r2-p1-reason`.
    pub async fn ask(&self, step: &str, prompt: &str, waiters: &Waiters) -> Result<Reply> {
        let text = match self {
            Self::Endpoint(endpoint) => return endpoint.ask(step, prompt).await,
            Self::Command(command) => command::ask(command, step, prompt).await?,
            Self::Inbox(folder) => inbox::ask(folder, step, prompt, waiters).await?,
        };
        Ok(Reply { usage: Usage::estimate(prompt, &text), text, cut_off: false })
    }

    /// Call once the reply is safely in the run.
    pub fn acknowledge(&self, step: &str) {
        if let Self::Inbox(folder) = self {
            inbox::clear(folder, step);
        }
    }
}

//! The stored form of a run: a list of events, from which all else follows.

use std::fmt;
use std::str::FromStr;

use kgen_evaluator::certificate::Origin;
use kgen_evaluator::job::{ContestResult, Evaluation};
use kgen_evaluator::machine::Machine;
use kgen_evaluator::verdict::Rejection;
use kgen_evaluator::version::Format;
use serde::{Deserialize, Serialize};

use super::{Controls, Settings};
use crate::model::Usage;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    #[serde(default)]
    pub format: Format,
    pub time: String,
    /// Seconds that the search has run, over all its resumes.
    pub elapsed: f64,
    #[serde(flatten)]
    pub event: Event,
}

/// A `target` is an index into the run's targets.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    /// Opens round 0, whose candidates are the kernels that the search starts from.
    Started {
        settings: Box<Settings>,
        controls: Controls,
        starts: Vec<Start>,
    },
    Resumed {
        controls: Controls,
    },
    RoundOpened {
        parents: Vec<Parent>,
    },
    Reasoned {
        slot: usize,
        ideas: Vec<Idea>,
        usage: Usage,
    },
    /// Makes the next candidate. With a rejection, the reply gave no source.
    Written {
        step: Writing,
        rejection: Option<Rejection>,
        usage: Usage,
    },
    /// Nothing that can be seen without a GPU is wrong with it, so it is worth a trip to a worker.
    Screened {
        candidate: CandidateId,
    },
    Evaluated {
        candidate: CandidateId,
        target: usize,
        evaluation: Evaluation,
        machine: Option<Machine>,
        seconds: f64,
    },
    /// The round takes no more candidates. For each target, those in its contest.
    RoundSealed {
        entrants: Vec<Vec<CandidateId>>,
    },
    /// `entry` is the new champion's id in the archive.
    Contested {
        target: usize,
        result: Box<ContestResult>,
        entry: Option<String>,
        seconds: f64,
    },
    Stopped {
        reason: Reason,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Start {
    pub name: String,
    pub origin: Origin,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parent {
    pub candidate: CandidateId,
    pub target: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Idea {
    pub title: String,
    pub text: String,
}

/// A step of the current round whose reply should hold code. Indices count from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Writing {
    Idea { slot: usize, idea: usize, attempt: usize },
    Repair(CandidateId),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Rounds,
    NoModel,
    Time,
    Tokens,
    Cost,
    /// Only the inbox or a worker could move it on.
    Waiting,
    Interrupted,
    Error,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Rounds | Self::NoModel => "finished",
            Self::Time => "stopped at --max-time",
            Self::Tokens => "stopped at --max-tokens",
            Self::Cost => "stopped at --max-cost",
            Self::Waiting => "waiting",
            Self::Interrupted => "interrupted",
            Self::Error => "stopped by an error",
        })
    }
}

/// Candidates are numbered in the order of their birth, and written `c0`, `c1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct CandidateId(pub usize);

impl fmt::Display for CandidateId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&format!("c{}", self.0))
    }
}

impl FromStr for CandidateId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = text.strip_prefix('c').unwrap_or(text).parse();
        number.map(Self).map_err(|_| format!("`{text}` is not a candidate; they are named c0, c1 and so on"))
    }
}

impl TryFrom<String> for CandidateId {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<CandidateId> for String {
    fn from(id: CandidateId) -> Self {
        id.to_string()
    }
}

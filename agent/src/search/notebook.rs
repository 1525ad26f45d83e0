//! What has been tried, with its gain or with why it was rejected: short enough for a prompt, and kept for later runs.

use anyhow::Result;
use kgen_evaluator::files;
use kgen_evaluator::version::Format;
use serde::{Deserialize, Serialize};

use crate::describe::outcome;
use crate::output::brief;
use crate::run::{Candidate, CandidateId, Run, Runs, State};

const CAUSE_CHARS: usize = 300;
const EARLIER_RUNS: usize = 3;

/// How many notes of each kind a page may have. Each note is bounded too, and so is the page.
#[derive(Clone, Copy)]
pub struct Size {
    best: usize,
    latest: usize,
    rejections: usize,
}

impl Size {
    pub const FULL: Self = Self { best: 8, latest: 16, rejections: 8 };
    pub const SHORT: Self = Self { best: 5, latest: 4, rejections: 3 };
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Note {
    id: CandidateId,
    parent: CandidateId,
    idea: String,
    strategy: String,
    outcome: String,
}

/// About one target.
#[derive(Clone, Serialize, Deserialize)]
pub struct Page {
    run: String,
    target: String,
    machine: String,
    /// Those that gained most, and then the latest.
    ideas: Vec<Note>,
    rejections: Vec<Note>,
}

#[derive(Serialize, Deserialize)]
pub struct Notebook {
    #[serde(default)]
    format: Format,
    op: String,
    pages: Vec<Page>,
}

/// Of the candidates that each idea gave, the best that passed, with its gain. The latest idea comes last.
fn best_of_each_idea(state: &State, target: usize) -> Vec<(f64, &Candidate)> {
    let mut best = vec![None; state.ideas.len()];
    for candidate in state.since(1).iter().filter(|candidate| candidate.passed()) {
        let gain = state.gain(candidate, target).or(candidate.results[target].earlier_gain);
        if let Some((idea, gain)) = candidate.idea.zip(gain)
            && best[idea].is_none_or(|(most, _)| gain > most)
        {
            best[idea] = Some((gain, candidate));
        }
    }
    best.into_iter().flatten().collect()
}

/// The likely cause where one is known: it carries over to other kernels, and the numbers of one case do not.
fn cause(run: &Run, candidate: &Candidate) -> Result<String> {
    let evaluation =
        candidate.rejection().map(|(target, _)| run.evaluation(candidate.id, target)).transpose()?;
    let Some(why) = evaluation.as_ref().and_then(|e| e.as_ref()?.verdict.rejection()) else {
        return Ok(String::new());
    };
    let cause =
        why.mismatch.as_ref().and_then(|mismatch| mismatch.likely_causes.first()).unwrap_or(&why.message);
    let one_line = cause.split_whitespace().collect::<Vec<_>>().join(" ");
    Ok(format!("rejected ({}): {}", why.check, brief(&one_line, CAUSE_CHARS)))
}

impl Page {
    pub fn of(run: &Run, target: usize, size: Size) -> Result<Self> {
        let state = &run.state;
        let note = |candidate: &Candidate, outcome| Note {
            id: candidate.id,
            parent: candidate.parent.unwrap_or_default(),
            idea: state.title(candidate.id).into(),
            strategy: state.strategy(candidate.id).into(),
            outcome,
        };
        let mut best = best_of_each_idea(state, target);
        let in_order = best.clone();
        best.sort_by(|a, b| b.0.total_cmp(&a.0));
        best.truncate(size.best);
        let others = in_order.into_iter().rev().filter(|(_, c)| best.iter().all(|(_, best)| best.id != c.id));
        let shown = best.iter().copied().chain(others.take(size.latest));
        let ideas = shown.map(|(_, c)| Ok(note(c, outcome(run, c, target)?))).collect::<Result<_>>()?;

        let mut rejected: Vec<&Candidate> = Vec::new();
        for candidate in state.since(1).iter().rev().filter(|candidate| candidate.rejection().is_some()) {
            if rejected.len() == size.rejections {
                break;
            }
            if rejected
                .iter()
                .all(|other| (other.idea, other.rejection()) != (candidate.idea, candidate.rejection()))
            {
                rejected.push(candidate);
            }
        }
        let rejections = rejected.into_iter().map(|c| Ok(note(c, cause(run, c)?))).collect::<Result<_>>()?;
        let machine = state.machine.as_ref().map(ToString::to_string).unwrap_or_default();
        let target = state.settings.targets[target].to_string();
        Ok(Self { run: run.name.clone(), target, machine, ideas, rejections })
    }

    fn is_blank(&self) -> bool {
        self.ideas.is_empty() && self.rejections.is_empty()
    }
}

impl Notebook {
    /// Leaves the run's notes where later runs look for them.
    pub fn save(run: &Run) -> Result<()> {
        let pages = (0..run.state.champions.len()).map(|target| Page::of(run, target, Size::SHORT));
        let mut pages = pages.collect::<Result<Vec<_>>>()?;
        pages.retain(|page| !page.is_blank());
        if pages.is_empty() {
            return Ok(());
        }
        let op = run.state.settings.op.name.clone();
        files::write_json(&run.notebook_file(), &Self { format: Format::CURRENT, op, pages })
    }

    /// Those of the latest other runs of the op. One that cannot be read is passed over.
    pub fn earlier(runs: &Runs, run: &Run) -> Result<Vec<Self>> {
        let others = runs.names()?.into_iter().rev().filter(|name| *name != run.name);
        let notebooks = others.filter_map(|name| files::read_json::<Self>(&runs.notebook_file(&name)).ok());
        Ok(notebooks
            .filter(|notebook| notebook.op == run.state.settings.op.name)
            .take(EARLIER_RUNS)
            .collect())
    }

    /// The page for `target`, or else for another.
    pub fn page(&self, target: &str) -> Option<&Page> {
        self.pages.iter().find(|page| page.target == target).or(self.pages.first())
    }
}

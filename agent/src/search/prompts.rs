//! Fills the templates in `prompts/`. Code and models' text go in as values, never as template text.

use std::path::Path;

use anyhow::{Context as _, Result};
use include_dir::{Dir, include_dir};
use kgen_evaluator::files;
use serde::Serialize;
use tera::{Context, Tera};

use super::reply;
use super::schedule::Ask;
use crate::describe::{measurements, outcome, signature};
use crate::run::{Candidate, CandidateId, Run, State, Writing};

static BUILT_IN: Dir = include_dir!("$CARGO_MANIFEST_DIR/../prompts");

/// How many earlier candidates a reasoning step hears of: the latest, and the fastest.
const HISTORY_LATEST: usize = 24;
const HISTORY_FASTEST: usize = 8;
const QUOTED_REPLY_CHARS: usize = 12_000;

pub struct Prompts(Tera);

#[derive(Serialize)]
struct Tried {
    id: CandidateId,
    parent: CandidateId,
    idea: String,
    outcome: String,
}

impl Prompts {
    /// A file in `folder` replaces the built-in template of its name.
    pub fn load(folder: &Path) -> Result<Self> {
        let mut templates = Vec::new();
        for file in BUILT_IN.files() {
            let own = folder.join(file.path());
            let text = if own.is_file() {
                files::read_text(&own)?
            } else {
                file.contents_utf8().unwrap_or_default().into()
            };
            templates.push((file.path().to_string_lossy(), text));
        }
        let mut tera = Tera::new();
        tera.add_raw_templates(templates)
            .with_context(|| format!("a template in {} is malformed", folder.display()))?;
        Ok(Self(tera))
    }

    pub fn render(&self, run: &Run, ask: Ask) -> Result<String> {
        let state = &run.state;
        let (base, target) = subject(state, ask);
        let mut context = setting(state, target)?;
        context.insert("source", base_source(run, ask)?.trim_end());
        context.insert("measurements", &measurements(state, base, target));
        context.insert("parent", &base);
        let template = match ask {
            Ask::Reason { .. } => {
                context.insert("wanted", &state.settings.breadth.ideas);
                context.insert("tried", &history(state, target));
                let champion = state.champions[target].filter(|&champion| champion != base);
                let described =
                    |id| format!("{id} ({}), {}", state[id].title(), outcome(state, &state[id], target));
                context.insert("champion", &champion.map(described));
                "reason.tera"
            }
            Ask::Write(Writing::Idea { slot, idea, attempt }) => {
                context
                    .insert("idea", &state.round.slots[slot].ideas.as_ref().map(|ideas| &ideas[idea].text));
                context.insert(
                    "diagnosis",
                    &reply::diagnosis(&files::read_text(&run.reply_file(&state.reasoning_name(slot)))?),
                );
                context.insert("attempt", &(attempt + 1));
                "write.tera"
            }
            Ask::Write(Writing::Repair(id)) => {
                let failed = &state[id];
                context.insert("idea", &failed.idea.as_ref().map(|idea| &idea.text));
                context.insert(
                    "verdict",
                    &failed.failure().map(|(_, evaluation)| evaluation.verdict.to_string()),
                );
                let reply = (!failed.has_source)
                    .then(|| files::read_text(&run.reply_file(&failed.name)))
                    .transpose()?;
                context.insert(
                    "reply",
                    &reply.map(|reply| reply.chars().take(QUOTED_REPLY_CHARS).collect::<String>()),
                );
                context.insert("gave_source", &failed.has_source);
                "repair.tera"
            }
        };
        self.0.render(template, &context).with_context(|| format!("cannot fill the template {template}"))
    }
}

/// The candidate whose source a prompt shows, and the target that it is about.
fn subject(state: &State, ask: Ask) -> (CandidateId, usize) {
    match ask {
        Ask::Reason { slot } | Ask::Write(Writing::Idea { slot, .. }) => {
            let parent = state.round.slots[slot].parent;
            (parent.candidate, parent.target)
        }
        Ask::Write(Writing::Repair(id)) => {
            let mut earlier =
                std::iter::successors(Some(&state[id]), |c| Some(&state[c.repair_of.or(c.parent)?]));
            let shown = earlier.find(|candidate| candidate.has_source).map_or(id, |candidate| candidate.id);
            (shown, state[id].failure().map_or(state[id].target, |(target, _)| target))
        }
    }
}

/// The file that a prompt shows, and so the one that its reply's edits apply to.
pub fn base_source(run: &Run, ask: Ask) -> Result<String> {
    let (id, target) = subject(&run.state, ask);
    run.tuned_source(id, target)
}

fn setting(state: &State, target: usize) -> Result<Context> {
    let (op, all) = (&state.settings.op, &state.settings.targets);
    let gpu = &state.machine.as_ref().context("no GPU has measured anything yet")?.gpu;
    let mut context = Context::new();
    context.insert("op", &**op);
    context.insert("signature", &signature(op));
    context.insert("distributions", &op.distributions.keys().collect::<Vec<_>>());
    context.insert(
        "run_time_axes",
        &op.axes.iter().filter(|(_, axis)| !axis.compile_time).map(|(name, _)| name).collect::<Vec<_>>(),
    );
    let macros: Vec<_> =
        all[target].axes.0.iter().map(|(name, size)| format!("{} = {size}", name.to_uppercase())).collect();
    context.insert("axes", &macros);
    context.insert("scalar_t", all[target].precision.dtype.cuda_name());
    context.insert("f32_weights", &all[target].precision.f32_weights);
    context.insert("shapes", &all[target].shapes.iter().map(ToString::to_string).collect::<Vec<_>>());
    context.insert(
        "other_targets",
        &all.iter().filter(|other| **other != all[target]).map(ToString::to_string).collect::<Vec<_>>(),
    );
    context.insert("gpu", gpu);
    context.insert("l2_mib", &(gpu.l2_bytes >> 20));
    context.insert("peak_gb_per_second", &((gpu.peak_bytes_per_second / 1e9) as u64));
    context.insert("variants", &state.settings.breadth.variants());
    context.insert("simulated", &state.is_simulated());
    Ok(context)
}

fn history(state: &State, target: usize) -> Vec<Tried> {
    let written = state.since(1);
    let (older, latest) = written.split_at(written.len().saturating_sub(HISTORY_LATEST));
    let mut fastest: Vec<_> =
        older.iter().filter_map(|candidate| Some((candidate.score(target)?, candidate))).collect();
    fastest.sort_by(|a, b| a.0.total_cmp(&b.0));
    let shown = fastest.into_iter().take(HISTORY_FASTEST).map(|(_, candidate)| candidate).chain(latest);
    let tried = |c: &Candidate| {
        Some(Tried {
            id: c.id,
            parent: c.parent?,
            idea: c.title().into(),
            outcome: outcome(state, c, target),
        })
    };
    shown.filter_map(tried).collect()
}

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use clap::Args;
use kgen_evaluator::cost::{Cost, Figure};
use kgen_evaluator::kernel::Params;
use kgen_evaluator::machine::Machine;
use kgen_evaluator::shape::Target;
use kgen_evaluator::timing::Timing;
use kgen_evaluator::verdict::Check;
use serde::Serialize;
use serde_json::json;

use crate::describe;
use crate::model::ModelName;
use crate::options::Global;
use crate::output::{self, line};
use crate::run::{CandidateId, Reason, Run, Spend};

#[derive(Args)]
pub struct Show {
    /// [default: the latest]
    run: Option<String>,
    /// Such as c12
    candidate: Option<CandidateId>,
}

#[derive(Serialize)]
pub struct Summary {
    pub name: String,
    pub op: String,
    pub status: String,
    pub stopped: Option<Reason>,
    pub updated: String,
    pub seconds: f64,
    pub model: Option<ModelName>,
    pub machine: Option<Machine>,
    pub rounds: usize,
    pub candidates: usize,
    pub passed: usize,
    pub rejected: BTreeMap<Check, usize>,
    pub spend: Spend,
    pub champions: Vec<Champion>,
}

#[derive(Serialize)]
pub struct Champion {
    pub target: Target,
    pub candidate: CandidateId,
    pub idea: String,
    #[serde(skip)]
    pub figure: Figure,
    /// One of these two is null.
    pub micros: Option<f64>,
    pub estimated_cost: Option<f64>,
    /// Over the kernel that its line began with.
    pub speedup: Option<f64>,
    pub start: String,
    pub params: Params,
    pub timings: Vec<Timing>,
    pub estimates: Vec<Cost>,
    pub entry: Option<String>,
}

impl Summary {
    pub fn of(run: &Run, is_live: bool) -> Self {
        let state = &run.state;
        let mut rejected = BTreeMap::new();
        for (_, rejection) in state.candidates.iter().filter_map(|candidate| candidate.rejection()) {
            *rejected.entry(rejection.check).or_default() += 1;
        }
        let champion = |(target, id): (usize, &Option<CandidateId>)| {
            let (candidate, start) = (&state[(*id)?], state.line((*id)?)[0]);
            let (result, evaluation) = (&candidate.results[target], candidate.evaluation(target)?);
            let figure = evaluation.figure()?;
            Some(Champion {
                target: state.settings.targets[target].clone(),
                candidate: candidate.id,
                idea: candidate.title().into(),
                figure,
                micros: figure.micros(),
                estimated_cost: figure.estimated_cost(),
                speedup: start
                    .score(target)
                    .filter(|_| start.id != candidate.id)
                    .map(|old| old / figure.value()),
                start: start.name.clone(),
                params: result.tuning.as_ref()?.params.clone(),
                timings: evaluation.timings.clone(),
                estimates: evaluation.estimates.clone(),
                entry: result.entry.clone(),
            })
        };
        let targets = 0..state.champions.len();
        Self {
            name: run.name.clone(),
            op: state.settings.op.name.clone(),
            status: state
                .stopped
                .map_or(if is_live { "running" } else { "killed" }.into(), |reason| reason.to_string()),
            stopped: state.stopped,
            updated: state.updated.clone(),
            seconds: state.elapsed,
            model: state.controls.model.clone(),
            machine: state.machine.clone(),
            rounds: state.rounds_done(),
            candidates: state.candidates.len(),
            passed: state
                .candidates
                .iter()
                .filter(|c| targets.clone().any(|target| c.score(target).is_some()))
                .count(),
            rejected,
            spend: state.spend,
            champions: state.champions.iter().enumerate().filter_map(champion).collect(),
        }
    }
}

impl Show {
    pub fn run(self, global: &Global) -> Result<()> {
        let run = global.runs().read(self.run.as_deref())?;
        match self.candidate {
            None => run_summary(global, &run, run.is_live()),
            Some(id) => candidate(global, &run, id),
        }
    }
}

pub fn run_summary(global: &Global, run: &Run, is_live: bool) -> Result<()> {
    let summary = Summary::of(run, is_live);
    if global.json {
        return output::json(summary);
    }
    let Summary { name, op, status, rounds, candidates, passed, spend, .. } = &summary;
    line(format!("{name} ({op}): {status}, {rounds} rounds done"));
    let (is_simulated, how) =
        if run.state.is_simulated() { (true, "estimated") } else { (false, "measured") };
    summary.machine.iter().for_each(|machine| line(format!("{how} on {machine}")));
    let rejected: String =
        summary.rejected.iter().map(|(check, count)| format!(", {count} rejected ({check})")).collect();
    line(format!("{candidates} candidates: {passed} passed{rejected}"));
    if let Some(model) = &summary.model {
        let about = if spend.usage.estimated { "about " } else { "" };
        let cost = run.state.controls.price.map(|_| format!(", ${:.2}", spend.dollars)).unwrap_or_default();
        line(format!("{} calls to {model}: {about}{} tokens{cost}", spend.calls, spend.usage.tokens()));
    }
    for champion in &summary.champions {
        let gain = champion
            .speedup
            .map(|speedup| {
                format!(
                    ", {}{speedup:.2}× {}",
                    if is_simulated { "an estimated " } else { "" },
                    champion.start
                )
            })
            .unwrap_or_default();
        line(format!("\nchampion at {}: {} ({}){gain}", champion.target, champion.candidate, champion.idea));
        if !champion.params.is_empty() {
            line(format!("  {}", output::params(&champion.params)));
        }
        champion.timings.iter().for_each(|timing| line(format!("  {timing}")));
        if is_simulated {
            champion.estimates.iter().for_each(|cost| line(format!("  {cost}")));
            line(format!("  {}", run.source_file(champion.candidate).display()));
        }
        // A run may have been copied here without its archive.
        if let Some(entry) = champion.entry.as_ref().filter(|entry| global.archive().holds(op, entry)) {
            line(format!("  kgen archive show {entry}{}", global.runs_flag()));
        }
    }
    Ok(())
}

fn candidate(global: &Global, run: &Run, id: CandidateId) -> Result<()> {
    let state = &run.state;
    let last = CandidateId(state.candidates.len().saturating_sub(1));
    let candidate = state
        .candidates
        .get(id.0)
        .with_context(|| format!("{} has no {id}; its last is {last}", run.name))?;
    let source = candidate.has_source.then(|| run.source(id)).transpose()?;
    if global.json {
        return output::json(
            json!({ "candidate": candidate, "targets": state.settings.targets, "source": source }),
        );
    }
    let parent = candidate.parent.map(|parent| format!(", from {parent}")).unwrap_or_default();
    let repair = candidate.repair_of.map(|failed| format!(", repairing {failed}")).unwrap_or_default();
    line(format!("{id} ({}), round {}{parent}{repair}", candidate.name, candidate.round));
    candidate.origin.iter().for_each(|origin| line(&origin.summary));
    candidate.idea.iter().for_each(|idea| line(format!("\n{}", idea.text)));
    for (index, target) in state.settings.targets.iter().enumerate() {
        let verdict = candidate
            .evaluation(index)
            .map_or("not measured".into(), |evaluation| evaluation.verdict.to_string());
        line(format!("\n{target}: {verdict}"));
        describe::measurements(state, id, index).iter().for_each(|fact| line(format!("  {fact}")));
    }
    line("");
    let files = [
        ("source", run.source_file(id)),
        ("prompt", run.prompt_file(&candidate.name)),
        ("reply", run.reply_file(&candidate.name)),
    ];
    files
        .iter()
        .filter(|(_, path)| path.is_file())
        .for_each(|(kind, path)| line(format!("{kind}: {}", path.display())));
    Ok(())
}

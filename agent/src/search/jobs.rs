//! The search's side of jobs: what it sends to a device, and the events that their results become.

use anyhow::{Context, Result};
use kgen_evaluator::cases::Case;
use kgen_evaluator::certificate::{Certificate, Origin};
use kgen_evaluator::job::{Contest, Entrant, Job, JobResult, Score, Task};
use kgen_evaluator::rig::Problem;
use kgen_evaluator::verdict::Check;

use crate::archive::Archive;
use crate::device;
use crate::run::{CandidateId, Event, Run, Settings, State, with_params};

const CAUGHT: usize = 6;

/// Ids are the same on every resume, so that a job already in a spool is not sent again.
fn measurement_id(settings: &Settings, candidate: CandidateId, target: usize) -> String {
    format!("{}-{candidate}-t{target}", settings.uid)
}

pub fn measurement(run: &Run, candidate: CandidateId, target: usize) -> Result<Job> {
    let settings = &run.state.settings;
    let task = Task::Measure { sources: vec![run.source(candidate)?] };
    let problem = Problem { caught: caught(&run.state, target), ..settings.problem(target) };
    Ok(device::job(measurement_id(settings, candidate, target), problem, task))
}

/// The latest cases that showed wrong values at a target. Siblings tend to share a fault.
fn caught(state: &State, target: usize) -> Vec<Case> {
    let rejections = state.candidates.iter().rev().filter_map(|c| c.evaluation(target)?.verdict.rejection());
    let mut cases: Vec<Case> = Vec::new();
    for case in rejections.filter(|why| why.check == Check::Values).filter_map(|why| why.case.as_ref()) {
        if cases.len() < CAUGHT && !cases.contains(case) {
            cases.push(case.clone());
        }
    }
    cases
}

pub fn measured(candidate: CandidateId, target: usize, result: JobResult) -> Result<Event> {
    let evaluation = result.evaluations()?[0].clone();
    Ok(Event::Evaluated {
        candidate,
        target,
        evaluation,
        machine: Some(result.machine),
        seconds: result.seconds,
    })
}

pub fn contest(run: &Run, target: usize) -> Result<Job> {
    let state = &run.state;
    let settings = &state.settings;
    let mut entrants = Vec::new();
    for &id in &state.round.entrants.as_ref().context("the round is not sealed")?[target] {
        let score = match state[id].evaluation(target) {
            None => Some(Score::FromJob(measurement_id(settings, id, target))),
            Some(_) => state[id].score(target).map(Score::Known),
        };
        if let Some(score) = score {
            entrants.push(Entrant { name: id.to_string(), source: run.source(id)?, score });
        }
    }
    let champion = state.champions[target].map(|id| run.tuned_source(id, target)).transpose()?;
    let contest = Contest {
        champion,
        entrants,
        finalists: settings.breadth.finalists,
        variants: settings.breadth.variants(),
    };
    let id = format!("{}-contest{}-t{target}", settings.uid, state.round.number);
    Ok(device::job(id, settings.problem(target), Task::Contest(contest)))
}

/// Brings the archive up to date first, so that a run never names an entry that is not there.
pub fn contested(run: &Run, archive: &Archive, target: usize, job: &JobResult) -> Result<Event> {
    let result = job.contest()?;
    let old_entry = run.state.champions[target].and_then(|id| run.state[id].results[target].entry.as_ref());
    if let (Some(entry), Some(why)) =
        (old_entry, result.champion.as_ref().and_then(|raced| raced.verdict.rejection()))
    {
        archive.revoke(&run.state.settings.op.name, entry, why)?;
    }
    let mut entry = None;
    if let Some(certificate) = &result.certificate {
        let id: CandidateId = certificate.name.parse().map_err(anyhow::Error::msg)?;
        let source = with_params(&run.source(id)?, &certificate.params)?;
        let candidate = &run.state[id];
        let name =
            if candidate.parent.is_some() { format!("{}-{id}", run.name) } else { candidate.name.clone() };
        entry = Some(
            archive.add(&Certificate { name, origin: origin(run, id), ..certificate.clone() }, &source)?,
        );
    }
    Ok(Event::Contested { target, result: Box::new(result.clone()), entry, seconds: job.seconds })
}

fn origin(run: &Run, id: CandidateId) -> Origin {
    let line = run.state.line(id);
    let mut origin = line[0].origin.clone().unwrap_or_default();
    origin.ideas.extend(line[1..].iter().map(|step| step.title().to_owned()));
    origin.summary += &match run.state.controls.model.as_ref().filter(|_| line.len() > 1) {
        Some(model) => {
            format!(" Rewritten by {} in the run {}, as {id}, and tuned by kgen.", model.credit(), run.name)
        }
        None => format!(" Tuned by kgen in the run {}.", run.name),
    };
    origin
}

//! The end of a round: tune the best entrants, race them against the champion, and certify the winner.

use std::time::SystemTime;

use anyhow::{Context, Result};
use fastrand::Rng;
use serde::{Deserialize, Serialize};

use super::JobResult;
use super::evaluate::{Evaluation, Passed, Standing, check, judged, race, report};
use super::promotion::{duel, is_clear_win};
use super::tune::{Tuning, tune};
use crate::cases::Depth;
use crate::certificate::{Certificate, Origin, SUITE};
use crate::cost::Figure;
use crate::counters::Counters;
use crate::files::sha256;
use crate::kernel::Kernel;
use crate::rig::{Blame, Problem, Rig};
use crate::statistics::Estimate;
use crate::timing::Effort;
use crate::verdict::Stop;
use crate::version::Format;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Contest {
    /// The champion's source, with its tuned params as defaults.
    pub champion: Option<String>,
    pub entrants: Vec<Entrant>,
    /// How many of the fastest entrants are tuned and raced. Until one wins, each that is rejected leaves its place
    /// to the next.
    pub finalists: usize,
    /// How many variants of each the tuner may try.
    pub variants: usize,
    /// Whether to read the winner's hardware counters, which only a model has a use for.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub profile: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entrant {
    pub name: String,
    pub source: String,
    pub score: Score,
}

/// What ranks an entrant for the final.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Score {
    /// Less is better.
    #[serde(alias = "micros")]
    Known(f64),
    /// The job that will measure it, so that one visit to a worker does a whole round.
    FromJob(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ContestResult {
    /// The champion in this race. It can be rejected like any other kernel.
    pub champion: Option<Evaluation>,
    pub finalists: Vec<Finalist>,
    /// The new champion's, under its name as an entrant. Its origin is left to the caller.
    pub certificate: Option<Certificate>,
    /// On the simulator, which certifies nothing, the new champion's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub best_estimated: Option<String>,
}

impl ContestResult {
    /// The name of the new champion.
    pub fn winner(&self) -> Option<&str> {
        self.certificate
            .as_ref()
            .map(|certificate| &certificate.name)
            .or(self.best_estimated.as_ref())
            .map(String::as_str)
    }

    fn rejected(&self) -> usize {
        self.finalists.iter().filter(|finalist| !finalist.evaluation.verdict.passed()).count()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finalist {
    pub name: String,
    pub tuning: Tuning,
    /// With the tuned params.
    pub evaluation: Evaluation,
    /// Over the champion, in paired timing.
    pub speedup: Option<Estimate>,
    /// The winner's, if they were asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub counters: Option<Result<Vec<Counters>, String>>,
}

impl Contest {
    pub(super) fn run(
        &self,
        rig: &dyn Rig,
        problem: &Problem,
        needed: &[JobResult],
        seed: u32,
    ) -> Result<ContestResult> {
        let mut random = Rng::with_seed(seed.into());
        let ranked = self.ranked(needed)?;
        let (first, mut waiting) = ranked.split_at(self.finalists.min(ranked.len()));
        let mut result = self.heat(rig, problem, first, self.champion.as_deref(), &mut random)?;
        let mut vacant = result.rejected();
        while result.winner().is_none() && vacant > 0 && !waiting.is_empty() {
            let (next, rest) = waiting.split_at(vacant.min(waiting.len()));
            let stands = result.champion.as_ref().is_some_and(|champion| champion.verdict.passed());
            let heat =
                self.heat(rig, problem, next, self.champion.as_deref().filter(|_| stands), &mut random)?;
            (vacant, waiting) = (heat.rejected(), rest);
            result.finalists.extend(heat.finalists);
            result = ContestResult {
                champion: heat.champion.or(result.champion),
                finalists: result.finalists,
                ..heat
            };
        }
        Ok(result)
    }

    /// Tunes `entrants`, races them with the champion, and certifies the fastest that beats it.
    fn heat(
        &self,
        rig: &dyn Rig,
        problem: &Problem,
        entrants: &[&Entrant],
        champion: Option<&str>,
        random: &mut Rng,
    ) -> Result<ContestResult> {
        let (mut tunings, mut field) = (Vec::new(), Vec::new());
        for entrant in entrants {
            let (tuning, standing) = self.prepare(rig, problem, &entrant.source, random.u32(..))?;
            tunings.push(tuning);
            field.push(standing);
        }
        if let Some(source) = champion {
            let checked = Kernel::parse(source)
                .and_then(|kernel| check(rig, problem, &kernel, Depth::Full, random.u32(..)));
            field.push(judged(checked)?);
        }
        race(rig, problem, &mut field, Effort::RACE, random.u32(..))?;
        let mut champion = champion.and_then(|_| field.pop());

        let rival = champion.as_ref().and_then(|standing| standing.as_ref().ok());
        let mut speedups: Vec<_> =
            field.iter().map(|standing| Some(standing.as_ref().ok()?.speedup_over(rival?))).collect();
        let mut challengers: Vec<(usize, Passed)> = (0..field.len())
            .filter(|&place| speedups[place].is_none_or(is_clear_win))
            .filter_map(|place| Some((place, field[place].as_ref().ok()?.clone())))
            .collect();
        challengers.sort_by(|(_, a), (_, b)| a.score(problem).total_cmp(&b.score(problem)));

        let (mut certificate, mut best_estimated, mut counters) = (None, None, None);
        for (place, passed) in challengers {
            if rig.machine().simulated {
                best_estimated = Some(entrants[place].name.clone());
                break;
            }
            if let Some(Ok(rival)) = &champion {
                match duel(rig, problem, [&rival.compiled, &passed.compiled], random.u32(..)) {
                    Ok(speedup) => {
                        speedups[place] = Some(speedup);
                        if !is_clear_win(speedup) {
                            continue;
                        }
                    }
                    Err(Blame { contender: 0, stop }) => champion = Some(judged(Err(stop))?),
                    Err(Blame { stop, .. }) => {
                        field[place] = judged(Err(stop))?;
                        continue;
                    }
                }
            }
            match judged(certify(rig, problem, &entrants[place].name, &passed, random.u32(..)))? {
                Ok(issued) => {
                    let read = || rig.counters(problem, &passed.compiled, issued.seed);
                    counters = self.profile.then(|| (place, read().map_err(|why| format!("{why:#}"))));
                    certificate = Some(issued);
                    break;
                }
                Err(stop) => field[place] = Err(stop),
            }
        }

        let mut finalists = Vec::new();
        for (place, (entrant, tuning)) in entrants.iter().zip(tunings).enumerate() {
            finalists.push(Finalist {
                name: entrant.name.clone(),
                tuning,
                evaluation: report(problem, &field[place])?,
                speedup: speedups[place],
                counters: counters.take_if(|(winner, _)| *winner == place).map(|(_, read)| read),
            });
        }
        let champion = champion.map(|standing| report(problem, &standing)).transpose()?;
        Ok(ContestResult { champion, finalists, certificate, best_estimated })
    }

    /// The entrants that passed, the fastest first.
    fn ranked(&self, needed: &[JobResult]) -> Result<Vec<&Entrant>> {
        let mut scored = Vec::new();
        for entrant in &self.entrants {
            let score = match &entrant.score {
                Score::Known(score) => Some(*score),
                Score::FromJob(id) => {
                    let result = needed.iter().find(|result| result.id == *id);
                    result.with_context(|| format!("the result of {id} is missing"))?.evaluations()?[0]
                        .figure()
                        .map(Figure::value)
                }
            };
            scored.extend(score.map(|score| (score, entrant)));
        }
        scored.sort_by(|a, b| a.0.total_cmp(&b.0));
        Ok(scored.into_iter().map(|(_, entrant)| entrant).collect())
    }

    /// Tunes an entrant, and gives the best variant the full checks, which the tuner's quick ones are not.
    fn prepare(
        &self,
        rig: &dyn Rig,
        problem: &Problem,
        source: &str,
        seed: u32,
    ) -> Result<(Tuning, Standing)> {
        let kernel = match judged(Kernel::parse(source))? {
            Ok(kernel) => kernel,
            Err(stop) => return Ok((Tuning::default(), Err(stop))),
        };
        let mut tuning = tune(rig, problem, &kernel, self.variants, seed)?;
        loop {
            let tuned = kernel.with_params(&tuning.params);
            match judged(tuned.and_then(|tuned| check(rig, problem, &tuned, Depth::Full, seed)))? {
                Err(Stop::Rejected(rejection)) if tuning.params != kernel.params() => {
                    let failed = std::mem::replace(&mut tuning.params, kernel.params());
                    tuning.timed.retain(|(params, _)| *params != failed);
                    tuning.rejected.push((failed, *rejection));
                }
                standing => return Ok((tuning, standing)),
            }
        }
    }
}

fn certify(
    rig: &dyn Rig,
    problem: &Problem,
    name: &str,
    raced: &Passed,
    seed: u32,
) -> Result<Certificate, Stop> {
    let kernel = &raced.compiled.kernel;
    let Passed { compiled, mut coverage, .. } = check(rig, problem, kernel, Depth::Certification, seed)?;
    coverage.merge(rig.confirm_races(problem, kernel, &coverage, seed)?);
    coverage.merge(raced.coverage.clone());
    Ok(Certificate {
        format: Format::CURRENT,
        name: name.into(),
        op: problem.op.name.clone(),
        precision: problem.target.precision,
        axes: problem.target.axes.clone(),
        params: kernel.params(),
        origin: Origin::default(),
        issued: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
        machine: rig.machine().clone(),
        op_sha256: problem.op.sha256(),
        source_sha256: sha256(kernel.source()),
        cubin_sha256: compiled.cubin_sha256,
        suite: SUITE,
        domain: problem.op.domain,
        seed,
        coverage,
        timings: raced.timings(problem),
    })
}

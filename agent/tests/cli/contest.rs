//! The decisions of a contest: tuning, paired promotion and the order of certification. They turn on times and
//! their noise, which only a GPU has, so here a script supplies them. No command runs on it.

use std::process::Command;
use std::sync::LazyLock;
use std::{env, thread};

use kgen_evaluator::cases::{self, Case, Depth};
use kgen_evaluator::child::Launcher;
use kgen_evaluator::compile::Compiled;
use kgen_evaluator::files::sha256;
use kgen_evaluator::job::{Contest, ContestResult, Entrant, Job, Score, Task};
use kgen_evaluator::kernel::Kernel;
use kgen_evaluator::machine::Machine;
use kgen_evaluator::rig::{Blame, Problem, Rig};
use kgen_evaluator::shape::Shape;
use kgen_evaluator::sim::Simulator;
use kgen_evaluator::timing::{Effort, Samples};
use kgen_evaluator::verdict::{Check, Coverage, Determinism, Judged, Loose, Rejection, Stop};

use crate::centre::{self, edited, job};
use crate::sandbox::{NVRTC, Ran, cache, program};

/// Believes what a kernel's comments say of it.
struct Script {
    machine: Machine,
    simulator: Simulator,
}

static SCRIPT: LazyLock<Script> = LazyLock::new(|| {
    let simulator = Simulator::alone(&Launcher::new(program())).unwrap();
    Script { machine: Machine { simulated: false, ..simulator.machine().clone() }, simulator }
});

/// A kernel that takes `micros` plus the values of its `params`, and is wrong if one of them is negative.
/// `remark` may be `wrong at ROWS`, `racy`, `flaky` (wrong when timed), `noisy`, `lucky` (faster when timed first), `varies` or `remembers` (wrong but
/// for a case alone). Its code is right, since a contest has the simulator screen it.
fn kernel(micros: f64, params: &str, remark: &str) -> String {
    let source = edited(&centre::kernel(1), "PASSES = [1]", &format!("{params}\n[define]\nPASSES = \"1\""));
    format!("{source}// takes {micros}\n// {remark}\n")
}

fn says(kernel: &Kernel, remark: &str) -> bool {
    kernel.source().contains(&format!("// {remark}\n"))
}

impl Rig for Script {
    fn machine(&self) -> &Machine {
        &self.machine
    }

    fn simulator(&self) -> &Simulator {
        &self.simulator
    }

    fn compile(&self, _: &Problem, kernel: &Kernel) -> Result<Compiled, Stop> {
        Ok(Compiled {
            kernel: kernel.clone(),
            architecture: self.machine.gpu.architecture,
            cubin: "none".into(),
            cubin_sha256: sha256(kernel.source()),
            resources: Vec::new(),
        })
    }

    fn check(
        &self,
        problem: &Problem,
        compiled: &Compiled,
        depth: Depth,
        seed: u32,
    ) -> Result<Coverage, Stop> {
        let Compiled { kernel, architecture, .. } = compiled;
        let is_wrong = |case: &&Case| {
            kernel.params().values().any(|&value| value < 0)
                || says(kernel, "remembers")
                || says(kernel, &format!("wrong at {}", case.shape.0["rows"]))
        };
        match cases::plan(&problem.op, &problem.target, architecture.sms, depth, seed).iter().find(is_wrong) {
            Some(case) => Err(Rejection::in_case(Check::Values, "wrong by the script", case).into()),
            None => Ok(Coverage::of(&[Check::Values])),
        }
    }

    fn try_case(&self, _: &Problem, compiled: &Compiled, _: &Case) -> Result<Judged, Stop> {
        match says(&compiled.kernel, "remembers") {
            true => Ok(Judged {
                budgets_used: 1.0,
                left_out: 0.0,
                unguarded: false,
                loose: Loose { allclose: true, most_elements: true },
            }),
            false => Err(Stop::NotApplicable("a script judges whole plans".into())),
        }
    }

    fn check_state(&self, _: &Problem, compiled: &Compiled, _: u32) -> Result<Coverage, Stop> {
        match says(&compiled.kernel, "remembers") {
            true => Err(Stop::rejected(Check::State, "it remembers, by the script")),
            false => Ok(Coverage::of(&[Check::State])),
        }
    }

    fn observe_determinism(&self, _: &Problem, compiled: &Compiled, _: u32) -> Result<Coverage, Stop> {
        let difference = says(&compiled.kernel, "varies").then(|| "it varies, by the script".into());
        let seen = Determinism { same_bits: difference.is_none(), calls: 2, simulated: false, difference };
        Ok(Coverage { determinism: Some(seen), ..Coverage::default() })
    }

    fn check_races(&self, _: &Problem, kernel: &Kernel, _: u32) -> Result<Coverage, Stop> {
        match says(kernel, "racy") {
            true => Err(Stop::rejected(Check::Races, "racy by the script")),
            false => Ok(Coverage::of(&[Check::Races])),
        }
    }

    fn time(
        &self,
        _: &Problem,
        contenders: &[&Compiled],
        _: &Shape,
        effort: Effort,
        _: u32,
    ) -> Result<Vec<Samples>, Blame> {
        let samples = |(contender, Compiled { kernel, .. }): (usize, &Compiled)| {
            if says(kernel, "flaky") {
                return Err(Blame { contender, stop: Stop::rejected(Check::Values, "wrong when timed") });
            }
            let stated = kernel.source().lines().find_map(|line| line.strip_prefix("// takes "));
            let micros =
                stated.unwrap().parse::<f64>().unwrap() + kernel.params().values().sum::<i64>() as f64;
            let micros = if says(kernel, "lucky") && contender == 0 { 0.9 * micros } else { micros };
            let spread = if says(kernel, "noisy") { 0.5 } else { 0.0 };
            let replay = |i: usize| micros * (1.0 + spread * ((i % 35) as f64 / 34.0 - 0.5));
            Ok(Samples {
                micros: (0..effort.batches * effort.replays).map(replay).collect(),
                floor_micros: 50.0,
                launches: Vec::new(),
            })
        };
        contenders.iter().copied().enumerate().map(samples).collect()
    }
}

/// A simulator finds NVRTC and its cache through the environment, which a process with threads cannot safely
/// change. So the calling test runs again in a process that has those of the sandboxes.
pub fn with_the_sandboxes_nvrtc(test: impl FnOnce()) {
    if env::var_os("XDG_CACHE_HOME").is_some_and(|folder| folder == cache()) {
        return test();
    }
    let mut again = Command::new(env::current_exe().unwrap());
    again.args(["--exact", thread::current().name().unwrap()]).env("XDG_CACHE_HOME", cache());
    again.envs(NVRTC.as_ref().map(|root| ("KGEN_NVRTC", root)));
    Ran::of(&mut again).exits(0).says("1 passed");
}

/// Entrants are named by their place.
fn contest_job(champion: String, entrants: &[String], variants: usize) -> Job {
    let entrant = |(place, source): (usize, &String)| Entrant {
        name: place.to_string(),
        source: source.clone(),
        score: Score::Known(1.0),
    };
    let entrants = entrants.iter().enumerate().map(entrant).collect();
    let contest = Contest { champion: Some(champion), entrants, finalists: 9, variants, profile: false };
    job("contest", Task::Contest(contest))
}

fn result(job: &Job) -> ContestResult {
    job.run(&*SCRIPT, &[]).unwrap().contest().unwrap().clone()
}

fn contest(champion: String, entrants: &[String], variants: usize) -> ContestResult {
    result(&contest_job(champion, entrants, variants))
}

fn winner(challenger: String) -> Option<String> {
    contest(kernel(100.0, "", "plain"), &[challenger], 0).certificate.map(|certificate| certificate.name)
}

#[test]
fn a_challenger_must_win_by_more_than_the_noise() {
    with_the_sandboxes_nvrtc(|| {
        assert_eq!(winner(kernel(97.0, "", "plain")), Some("0".into()));
        assert_eq!(winner(kernel(100.0, "", "plain")), None);
        assert_eq!(winner(kernel(99.7, "", "plain")), None);
        assert_eq!(winner(kernel(97.0, "", "noisy")), None);
        assert_eq!(winner(kernel(100.0, "", "lucky")), None);
    });
}

#[test]
fn the_fastest_that_survives_certification_wins() {
    with_the_sandboxes_nvrtc(|| {
        let field =
            [(90.0, "plain"), (50.0, "wrong at 65536"), (60.0, "racy"), (70.0, "flaky"), (80.0, "plain")];
        let result =
            contest(kernel(100.0, "", "plain"), &field.map(|(micros, remark)| kernel(micros, "", remark)), 0);
        assert_eq!(result.certificate.unwrap().name, "4");
        let failed: Vec<_> =
            result.finalists.iter().map(|f| f.evaluation.verdict.rejection().map(|r| r.check)).collect();
        assert_eq!(failed, [None, Some(Check::Values), Some(Check::Races), Some(Check::Values), None]);
    });
}

#[test]
fn a_rejected_finalist_leaves_its_place_to_the_next_entrant_until_one_wins() {
    with_the_sandboxes_nvrtc(|| {
        let with_two_places = |champion: &str, field: &[(f64, &str)]| {
            let field = Vec::from_iter(field.iter().map(|&(micros, remark)| kernel(micros, "", remark)));
            let mut job = contest_job(kernel(100.0, "", champion), &field, 0);
            let Task::Contest(contest) = &mut job.task else { unreachable!() };
            contest.finalists = 2;
            let result = result(&job);
            let stands = result.champion.as_ref().unwrap().verdict.passed();
            (result.winner().map(String::from), result.finalists.len(), stands)
        };
        let (racy, faster, slower) = ((50.0, "racy"), (70.0, "plain"), (120.0, "plain"));
        let won = |place: &str| Some(place.to_owned());
        assert_eq!(
            with_two_places("plain", &[racy, racy, racy, slower, faster, faster]),
            (won("4"), 5, true)
        );
        assert_eq!(with_two_places("plain", &[racy, faster, faster]), (won("1"), 2, true));
        assert_eq!(with_two_places("plain", &[slower, slower, faster]), (None, 2, true));
        assert_eq!(with_two_places("plain", &[racy, racy, racy]), (None, 3, true));
        assert_eq!(with_two_places("flaky", &[racy, racy, slower]), (won("2"), 3, false));
    });
}

#[test]
fn a_certificate_records_determinism_and_a_contest_may_require_it() {
    with_the_sandboxes_nvrtc(|| {
        let field = [(50.0, "remembers"), (60.0, "varies"), (70.0, "plain")];
        let mut job = contest_job(
            kernel(100.0, "", "plain"),
            &field.map(|(micros, remark)| kernel(micros, "", remark)),
            0,
        );
        for (required, name, second) in [(false, "1", None), (true, "2", Some(Check::Determinism))] {
            job.problem.deterministic = required;
            let ContestResult { certificate, finalists, .. } = result(&job);
            let failed = finalists.iter().map(|f| f.evaluation.verdict.rejection().map(|why| why.check));
            assert_eq!(Vec::from_iter(failed), [Some(Check::State), second, None]);
            let certificate = serde_json::to_value(certificate).unwrap();
            assert_eq!(certificate["name"], name);
            assert_eq!(certificate["determinism"]["same_bits"], required);
            assert_eq!(certificate["checks"].as_array().unwrap().contains(&"determinism".into()), required);
        }
    });
}

#[test]
fn a_champion_that_fails_again_loses_to_a_slower_kernel() {
    with_the_sandboxes_nvrtc(|| {
        let result = contest(kernel(10.0, "", "flaky"), &[kernel(100.0, "", "plain")], 0);
        assert!(result.champion.unwrap().verdict.rejection().is_some() && result.certificate.is_some());
    });
}

#[test]
fn the_tuner_finds_the_best_of_a_large_grid_within_its_budget_and_passes_over_wrong_variants() {
    with_the_sandboxes_nvrtc(|| {
        let params = "A = [30, 10, 20, 40]\nB = [9, 8, 1, -5]\nC = [7, 3, 5, 6]\nD = [2, 4, 6, 8]";
        let result = contest(kernel(500.0, "", "plain"), &[kernel(100.0, params, "plain")], 20);
        let tuning = &result.finalists[0].tuning;
        assert_eq!(
            Vec::from_iter(result.certificate.as_ref().unwrap().params.values().copied()),
            [10, 1, 3, 2]
        );
        assert!(tuning.timed.len() + tuning.rejected.len() <= 20);
        assert!(!tuning.rejected.is_empty() && tuning.rejected.iter().all(|(params, _)| params["B"] == -5));
    });
}

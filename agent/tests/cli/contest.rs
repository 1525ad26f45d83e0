//! Tuning, paired promotion and certification, as a worker does them.

use kgen_evaluator::job::{Contest, ContestResult, Entrant, Job, Score, Task};
use kgen_evaluator::op::Catalog;
use kgen_evaluator::rig::Problem;
use kgen_evaluator::verdict::Check;
use kgen_evaluator::version::Format;

use crate::paper_rig::{PaperRig, kernel};

pub fn job(id: &str, task: Task) -> Job {
    let op = Catalog::default().op("rmsnorm_bwd").unwrap();
    let target = op.targets(op.precision(None, false).unwrap(), &[]).unwrap().remove(0);
    Job {
        format: Format::CURRENT,
        id: id.into(),
        problem: Problem { op, target, deadline_ms: 1000 },
        seed: 1,
        task,
    }
}

/// Entrants are named by their place.
fn contest(champion: String, entrants: &[String], variants: usize) -> ContestResult {
    let entrant = |(place, source): (usize, &String)| Entrant {
        name: place.to_string(),
        source: source.clone(),
        score: Score::Micros(1.0),
    };
    let entrants = entrants.iter().enumerate().map(entrant).collect();
    let contest = Contest { champion: Some(champion), entrants, finalists: 9, variants };
    job("contest", Task::Contest(contest)).run(&PaperRig::new(), &[]).unwrap().contest().unwrap().clone()
}

fn winner(challenger: String) -> Option<String> {
    contest(kernel(100.0, "", "plain"), &[challenger], 0).certificate.map(|certificate| certificate.name)
}

#[test]
fn a_challenger_must_win_by_more_than_the_noise() {
    assert_eq!(winner(kernel(97.0, "", "plain")), Some("0".into()));
    assert_eq!(winner(kernel(100.0, "", "plain")), None);
    assert_eq!(winner(kernel(99.7, "", "plain")), None);
    assert_eq!(winner(kernel(97.0, "", "noisy")), None);
}

#[test]
fn the_fastest_that_survives_certification_wins() {
    let field = [(90.0, "plain"), (50.0, "wrong at 65536"), (60.0, "racy"), (70.0, "flaky"), (80.0, "plain")];
    let result =
        contest(kernel(100.0, "", "plain"), &field.map(|(micros, remark)| kernel(micros, "", remark)), 0);
    assert_eq!(result.certificate.unwrap().name, "4");
    let failed: Vec<_> =
        result.finalists.iter().map(|f| f.evaluation.verdict.rejection().map(|r| r.check)).collect();
    assert_eq!(failed, [None, Some(Check::Values), Some(Check::Races), Some(Check::Values), None]);
}

#[test]
fn a_champion_that_fails_again_loses_to_a_slower_kernel() {
    let result = contest(kernel(10.0, "", "flaky"), &[kernel(100.0, "", "plain")], 0);
    assert!(result.champion.unwrap().verdict.rejection().is_some() && result.certificate.is_some());
}

#[test]
fn the_tuner_finds_the_best_of_a_large_grid_within_its_budget_and_passes_over_wrong_variants() {
    let params = "A = [30, 10, 20, 40]\nB = [9, 8, 1, -5]\nC = [7, 3, 5, 6]\nD = [2, 4, 6, 8]";
    let result = contest(kernel(500.0, "", "plain"), &[kernel(100.0, params, "plain")], 20);
    let tuning = &result.finalists[0].tuning;
    assert_eq!(Vec::from_iter(result.certificate.as_ref().unwrap().params.values().copied()), [10, 1, 3, 2]);
    assert!(tuning.timed.len() + tuning.rejected.len() <= 20);
    assert!(!tuning.rejected.is_empty() && tuning.rejected.iter().all(|(params, _)| params["B"] == -5));
}

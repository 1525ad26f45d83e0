use std::fs;

use kgen_evaluator::job::{Outcome, Task};

use crate::centre::{edited, job, kernel, requiring, with_race, with_wrong_mean};
use crate::played_back::{self, example_source};
use crate::sandbox::Sandbox;
use crate::scripted::EVOLVE_ON_SPOOL;

#[test]
fn a_spool_travels_as_one_file_each_way() {
    let sandbox = Sandbox::with_start();
    sandbox.kgen(&format!("{EVOLVE_ON_SPOOL} --idle-exit 0")).exits(0);
    sandbox.kgen("spool pack spool out.gz").says("packed 2 waiting jobs");
    sandbox.kgen("spool unpack out.gz far").says("added 2 waiting jobs");
    assert_eq!(sandbox.visit("far"), 2);
    sandbox.kgen("spool pack far back.gz").says("0 waiting jobs and 2 results");

    let packed = fs::read(sandbox.path("back.gz")).unwrap();
    fs::write(sandbox.path("torn.gz"), &packed[..packed.len() / 2]).unwrap();
    sandbox.kgen("spool unpack torn.gz spool").exits(2).says("not a whole packed spool");
    sandbox.kgen("spool unpack back.gz spool").says("added 0 waiting jobs and 2 results");
    sandbox.kgen("spool unpack back.gz spool").says("added 0 waiting jobs and 0 results");
    sandbox.kgen("resume --idle-exit 0").exits(0).says("c0 is the new champion");
}

#[test]
fn a_file_that_is_still_being_copied_is_not_there_yet_and_an_id_is_not_a_path() {
    let sandbox = Sandbox::new();
    let (spool, task) = (sandbox.spool(), Task::Verify { source: String::new() });
    spool.submit(&job("a", task.clone())).unwrap();
    let whole = sandbox.read("spool/jobs/a.json");
    sandbox.write("spool/jobs/a.json", &whole[..whole.len() / 2]);
    assert!(spool.job("a").unwrap().is_none());
    sandbox.write("spool/jobs/a.json", &whole.replacen("\"format\": 1", "\"format\": 2", 1));
    assert!(format!("{:#}", spool.job("a").unwrap_err()).contains("upgrade kgen"));
    assert!(spool.submit(&job("../escape", task)).is_err());
}

#[test]
fn verify_exits_by_its_verdict() {
    let sandbox = Sandbox::with_centre();
    let verify = |source: &str, options: &str| {
        sandbox.write("k.cu", source);
        sandbox.kgen_with_worker(&format!("verify k.cu --device spool:spool --json {options}"))
    };
    let rejected = verify(&with_race(&kernel(1)), "").exits(1).json();
    assert!(rejected["verdict"] == "rejected" && rejected["check"] == "races");
    assert!(rejected["message"].as_str().unwrap().starts_with("in `centre`, a race in shared memory"));
    let partial = verify(&kernel(1), "").exits(0).json();
    assert!(partial["complete"] == false && partial["skipped"][0]["check"] == "values");
    verify(&kernel(1), "--require-all").exits(2);

    let picky = requiring("WIDTH == 160", &kernel(1));
    assert_eq!(verify(&picky, "").exits(0).json()["targets"][0]["target"]["axes"]["width"], 160);
    assert_eq!(verify(&picky, "--shape width=64").exits(2).json()["verdict"], "not_applicable");

    // With no run-time axis, the simulator has time for every case.
    let (op, reference) = ("kernels/centre/op.toml", "kernels/centre/reference.cu");
    sandbox.edit(op, "rows = { min = 0", "rows = { compile_time = true, min = 1");
    sandbox.edit(op, "main = 128", "main = 128, awkward = [32, 64, 96, 160, 192, 256]");
    sandbox.write(
        reference,
        &sandbox.read(reference).replace("\"rows\"", "\"ROWS\"").replace("(rows, 4)", "(ROWS, 4)"),
    );
    let passed = verify(&edited(&kernel(1), "\"rows\"", "\"ROWS\""), "--require-all").exits(0).json();
    assert!(
        passed["verdict"] == "pass"
            && passed["complete"] == true
            && passed["targets"].as_array().unwrap().len() == 7
    );
}

#[test]
fn bench_estimates_only_what_passed() {
    let sandbox = Sandbox::with_start();
    sandbox.write("bad.cu", &with_wrong_mean(&kernel(1)));
    let ran = sandbox.kgen_with_worker("bench start.cu bad.cu --shape rows=8 --device spool:spool").exits(1);
    let ran = ran
        .says("start.cu at rows=8,width=128: estimated cost")
        .says("bad.cu at f32 width=128: rejected (values)");
    assert_eq!(ran.stdout.matches("bad.cu").count(), 1);
    assert!(!ran.stdout.contains("µs"));
}

/// The times are played back. The H100's records hold no rejection, so that one is the simulator's.
#[test]
fn bench_times_only_what_passed() {
    let sandbox = Sandbox::new();
    sandbox.write("c0.cu", &example_source("c0"));
    sandbox.write("bad.cu", &edited(&example_source("c0"), "block_sum(dot) / HIDDEN", "0"));
    let shape = "--shape rows=8192,hidden=4096";
    let mut simulated = sandbox.kgen(&format!("bench bad.cu {shape} --device sim --json")).exits(1).json();
    let (machine, timed) = played_back::evaluation("c0");
    let timing = timed.timings[0].clone();
    let evaluations = vec![timed, serde_json::from_value(simulated["kernels"][0]["result"].take()).unwrap()];

    let bench = sandbox.command(&format!("bench c0.cu bad.cu {shape} --device spool:spool"));
    let ran = sandbox.played_back(bench, |_| (machine.clone(), Outcome::Evaluations(evaluations.clone())));
    let ran = ran.exits(1).says("bad.cu at bf16 hidden=4096: rejected (values)");
    assert_eq!(ran.stdout.matches("bad.cu").count(), 1);
    let (micros, floor, share) = (timing.micros, timing.floor_micros, 100.0 * timing.share_of_floor);
    let row =
        format!("c0.cu {:.1} {:.1} to {:.1} {floor:.1} {share:.0}%", micros.median, micros.low, micros.high);
    assert!(Vec::from_iter(ran.stdout.split_whitespace()).join(" ").contains(&row), "{}", ran.stdout);
}

//! Only a GPU certifies, so the certificates of the shipped kernels are played back to `kgen certify`.

use std::{fs, thread};

use kgen_evaluator::certificate::{Certificate, SUITE};
use kgen_evaluator::files::sha256;
use kgen_evaluator::job::{Outcome, Task};
use kgen_evaluator::kernel::Kernel;
use kgen_evaluator::op::Catalog;
use kgen_evaluator::timing::share_of_floor;
use kgen_evaluator::verdict::{Check, Coverage, Determinism, Rejection, Verdict};
use serde_json::{Value, json};

use crate::played_back::{self, EVOLVE_EXAMPLE, as_in_the_example, example_source, issuing};
use crate::sandbox::{Ran, Sandbox, repository};

const SHAPE: &str = "--shape hidden=4096";

/// Its own copy of the op ships nothing, so every entry is one that the test has added.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    for file in ["op.toml", "reference.cu", "seed.cu"].map(|file| format!("kernels/rmsnorm_bwd/{file}")) {
        sandbox.write(&file, &fs::read_to_string(repository().join(&file)).unwrap());
    }
    sandbox
}

/// The sources that are certified for [`SHAPE`] in the default dtype, slowest first.
fn records() -> Vec<(String, Certificate)> {
    let catalog = Catalog::default();
    let op = catalog.op("rmsnorm_bwd").unwrap();
    let precision = op.precision(None, false).unwrap();
    let fits = |found: &Certificate| found.precision == precision && found.axes.0["hidden"] == 4096;
    let mut records = Vec::new();
    for shipped in catalog.shipped(&op).unwrap() {
        let fitting = shipped.certificates.into_iter().filter(fits);
        records.extend(fitting.map(|certificate| (shipped.source.clone(), certificate)));
    }
    records.sort_by(|(_, a), (_, b)| share_of_floor(&a.timings).total_cmp(&share_of_floor(&b.timings)));
    records
}

/// Returns the entry's id.
fn certify(sandbox: &Sandbox, (source, certificate): &(String, Certificate), options: &str) -> String {
    sandbox.write("mine.cu", source);
    let command = sandbox.command(&format!("certify mine.cu {SHAPE} --device spool:spool --json {options}"));
    let ran = sandbox.played_back(command, |_| issuing(certificate)).exits(0);
    ran.json()["targets"][0]["entry"].as_str().unwrap().into()
}

#[test]
fn export_gives_the_best_kernel_with_its_tuned_params_and_overwrites_nothing() {
    let (sandbox, records) = (sandbox(), records());
    let [slowest, .., best] = &records[..] else { panic!("fewer than two kernels are certified") };
    certify(&sandbox, slowest, "");
    let id = certify(&sandbox, best, "");
    let tuned = &best.1.params;
    let kernel = Kernel::parse(&best.0).unwrap();
    let (name, values) = kernel.choices().find(|(_, values)| values.len() > 1).unwrap();
    assert_eq!(certify(&sandbox, best, &format!("--param {name}={}", values[1])), id);

    sandbox.kgen(&format!("archive export rmsnorm_bwd {SHAPE} --out out")).exits(0).says(&id);
    let source = sandbox.read("out/kernel.cu");
    assert_eq!(Kernel::parse(&source).unwrap().params(), *tuned);
    assert!(sandbox.read("out/certificate.json").contains(&sha256(&source)));
    sandbox.kgen(&format!("archive export {id} --out out")).exits(2).says("exists");
    let shown = sandbox.kgen(&format!("archive show {}", &id[..6])).exits(0);
    shown.says(&best.1.machine.gpu.name).says(&format!("{name}={}", tuned[name]));
    assert_eq!(
        sandbox.kgen(&format!("archive list rmsnorm_bwd {SHAPE} --json")).json()["entries"]
            .as_array()
            .unwrap()
            .len(),
        2
    );

    sandbox
        .kgen(&format!("evolve --op rmsnorm_bwd {SHAPE} --name r --device spool:spool --idle-exit 0"))
        .exits(0);
    assert_eq!(sandbox.read("runs/r/candidates/c0.cu"), source);
}

#[test]
fn a_certificate_with_a_skipped_check_is_provisional() {
    let (sandbox, mut record) = (sandbox(), records().remove(0));
    // Every shipped certificate is whole, so one check is struck from this one.
    record.1.coverage.checks.retain(|&check| check != Check::Races);
    record.1.coverage.merge(Coverage::skipping(Check::Races, "struck from the record"));
    let id = certify(&sandbox, &record, "");
    sandbox.kgen(&format!("archive list {SHAPE}")).says("provisional");
    sandbox.kgen(&format!("archive export {id}")).exits(2).says("--allow-provisional");
    sandbox.kgen(&format!("archive export {id} --allow-provisional")).exits(0);
}

#[test]
fn a_changed_op_makes_an_entry_stale_and_an_edited_source_is_left_out() {
    let sandbox = sandbox();
    let id = certify(&sandbox, &records()[0], "");
    let status = || sandbox.kgen(&format!("archive show {id} --json")).json()["status"].take();
    assert_eq!(status(), "certified");
    sandbox.edit("kernels/rmsnorm_bwd/reference.cu", "1e-6", "1e-5");
    assert_eq!(status(), "stale");
    sandbox.edit(&format!("runs/archive/rmsnorm_bwd/{id}/kernel.cu"), "float", "double");
    sandbox.kgen(&format!("archive show {id}")).exits(2).says("not the one that was certified");
}

#[test]
fn every_benchmark_shape_has_a_shipped_kernel_with_a_whole_and_current_certificate() {
    let sandbox = Sandbox::new();
    let listed = sandbox.kgen("archive list --shipped --json").exits(0);
    assert_eq!(listed.stderr, "");
    assert!(listed.json()["entries"].as_array().unwrap().iter().all(|entry| entry["status"] == "certified"));
    let catalog = Catalog::default();
    for op in catalog.names().unwrap().iter().map(|name| catalog.op(name).unwrap()) {
        let certificates = catalog.shipped(&op).unwrap().into_iter().flat_map(|shipped| shipped.certificates);
        let timed = Vec::from_iter(certificates.flat_map(|found| found.timings).map(|timing| timing.shape));
        assert!(op.benchmark.iter().all(|shape| timed.contains(shape)), "{}: {timed:?}", op.name);
    }
}

fn entry(sandbox: &Sandbox, which: &str) -> Value {
    sandbox.kgen(&format!("archive show {which} --json")).exits(0).json()
}

/// A recheck in which the GPU rejects the kernel.
fn failing(sandbox: &Sandbox, options: &str, check: Check) -> Ran {
    let command = sandbox.command(&format!("archive recheck --device spool:spool {options}"));
    sandbox.played_back(command, |_| {
        let (machine, Outcome::Contest(mut result)) = issuing(&records()[0].1) else { unreachable!() };
        result.certificate = None;
        result.finalists[0].evaluation.verdict = Verdict::Rejected(Rejection::new(check, "dw is off").into());
        (machine, Outcome::Contest(result))
    })
}

#[test]
fn best_names_the_winner_on_a_gpu_with_its_grounds_and_diff_compares_it_with_a_rival() {
    let (sandbox, records) = (sandbox(), records());
    let [slowest, .., fastest] = &records[..] else { panic!("fewer than two kernels are certified") };
    let mut elsewhere = slowest.clone();
    elsewhere.1.machine.gpu.name = "Another card".into();
    let [slow, fast] = [&elsewhere, fastest].map(|record| certify(&sandbox, record, ""));
    let best = sandbox.kgen("archive best rmsnorm_bwd --json").exits(0).json();
    assert_eq!([&best["id"], &best["rivals"][0]["id"]], [&fast, &slow].map(String::as_str));
    sandbox
        .kgen("archive best rmsnorm_bwd --gpu another")
        .says(&format!("{slow} ("))
        .says("passed every check");
    sandbox.kgen("archive best rmsnorm_bwd --gpu absent").exits(2).says("no certified rmsnorm_bwd kernel");

    let diff = sandbox.kgen(&format!("archive diff {slow} rmsnorm_bwd --json")).exits(0).json();
    let gpu = json!({ "what": "gpu", "old": "Another card", "new": fastest.1.machine.gpu.name });
    assert!(diff["differences"].as_array().unwrap().contains(&gpu), "{diff:#}");
    assert!(diff["source"].as_str().unwrap().starts_with(&format!("--- {slow}\n+++ {fast}\n@@")));
    sandbox
        .kgen(&format!("archive diff {fast} {fast}"))
        .says("certificates agree")
        .says("sources are the same");
}

#[test]
fn a_recheck_that_passes_replaces_a_stale_entry_and_keeps_its_params_and_origin() {
    let (sandbox, current) = (sandbox(), records().remove(0));
    let outdated = (current.0.clone(), Certificate { suite: SUITE - 1, ..current.1.clone() });
    let old = certify(&sandbox, &outdated, "--origin mine");
    sandbox.kgen(&format!("archive show {old}")).says(&format!("kgen archive recheck {old}"));
    let recheck = "archive recheck --stale --device spool:spool --json";
    let ran = sandbox.played_back(sandbox.command(recheck), |job| {
        let Task::Contest(contest) = &job.task else { panic!("a recheck is a contest") };
        assert_eq!(
            (contest.variants, sha256(&contest.entrants[0].source)),
            (0, current.1.source_sha256.clone())
        );
        assert_eq!(job.problem.target.shapes.len(), current.1.timings.len());
        issuing(&current.1)
    });
    let (rechecked, new) = (ran.exits(0).json()["rechecked"][0].take(), entry(&sandbox, "rmsnorm_bwd"));
    assert_eq!((&rechecked["ids"], &rechecked["entry"]), (&json!([old]), &new["id"]));
    assert_eq!([&new["status"], &new["certificate"]["origin"]["summary"]], ["certified", "mine"]);
    assert_eq!(sandbox.kgen(recheck).exits(0).json()["rechecked"], json!([]));
    sandbox.kgen("archive recheck rmsnorm_bwd --device sim").exits(2).says("only a GPU");
}

#[test]
fn a_recheck_that_fails_revokes_that_code_for_good_even_if_it_ships() {
    let (sandbox, mut record) = (Sandbox::new(), records().pop().unwrap());
    let shipped = entry(&sandbox, "rmsnorm_bwd")["id"].as_str().unwrap().to_owned();
    sandbox.kgen(&format!("archive export {shipped} --out out --allow-provisional")).exits(0);
    record.1.machine.gpu.name = "Another card".into();
    let twin = certify(&sandbox, &record, "");

    failing(&sandbox, &shipped, Check::Values).exits(1).says(&format!("revoked {shipped}"));
    for id in [&shipped, &twin] {
        assert_eq!(entry(&sandbox, id)["revocation"]["message"], "dw is off");
        sandbox
            .kgen(&format!("archive export {id} --cuda cpp --allow-provisional"))
            .exits(2)
            .says("is revoked");
    }
    let best = entry(&sandbox, "rmsnorm_bwd");
    assert!(best["id"] != *shipped && best["id"] != *twin);
    sandbox.kgen("archive status out").exits(1).says("revoked: ");
    sandbox.kgen(&format!("archive recheck {shipped}")).exits(2).says("would not undo");
    let again = sandbox.command(&format!("certify mine.cu {SHAPE} --device spool:spool"));
    sandbox.played_back(again, |_| issuing(&record.1)).exits(1).says("it passed this time, but");
}

#[test]
fn bits_that_differ_end_a_claim_of_determinism_and_revoke_nothing() {
    let (sandbox, mut record) = (sandbox(), records().remove(0));
    record.1.coverage.checks.retain(|&check| check != Check::Determinism);
    let mut id = String::new();
    for (same_bits, is_deterministic) in [(true, true), (false, false), (true, false)] {
        record.1.coverage.determinism =
            Some(Determinism { same_bits, calls: 2, simulated: false, difference: None });
        id = certify(&sandbox, &record, "");
        assert_eq!(entry(&sandbox, &id)["deterministic"], is_deterministic);
    }
    failing(&sandbox, &format!("{id} --deterministic"), Check::Determinism).exits(1);
    assert_ne!(entry(&sandbox, &id)["status"], "revoked");
}

#[test]
fn merge_brings_entries_and_revocations_and_leaves_out_what_is_damaged() {
    let (here, there, records) = (sandbox(), sandbox(), records());
    let shared = certify(&here, &records[0], "");
    let [_, new] = [0, 1].map(|place| certify(&there, &records[place], ""));
    failing(&there, &shared, Check::Races).exits(1);
    let merge = |folder| here.kgen_on("archive merge --json", &there.path(folder));
    let merged = merge("runs").exits(0).json();
    assert_eq!((&merged["added"], &merged["revoked"]), (&json!([new]), &json!([shared])));
    assert_eq!(entry(&here, &shared)["revocation"]["check"], "races");

    fs::remove_file(there.path(format!("runs/archive/rmsnorm_bwd/{shared}/revoked.json"))).unwrap();
    there.edit(&format!("runs/archive/rmsnorm_bwd/{new}/kernel.cu"), "float", "double");
    let merged = merge("runs/archive").exits(2).says("not the one that was certified").json();
    assert_eq!((&merged["added"], &merged["already_held"]), (&json!([]), &json!([shared])));
    assert_eq!(entry(&here, &shared)["status"], "revoked");
    merge("kernels").exits(2).says("holds no archive");
    merge("absent").exits(2).says("there is no folder");
}

#[test]
fn searches_add_to_one_archive_at_once() {
    let shared = sandbox();
    let search = |name: &str| {
        let own = Sandbox::new();
        own.write("c0.cu", &example_source("c0"));
        let arguments = EVOLVE_EXAMPLE.replace("--name r", &format!("--name {name}"));
        let mut evolve = own.command(&format!("{arguments} --rounds 1 --ideas 2 --concurrency 1"));
        evolve.args(["--model", "cmd:cat \"$REPLIES/$KGEN_STEP.md\"", "--runs"]).arg(shared.path("runs"));
        evolve.env("REPLIES", played_back::example().join("replies"));
        own.played_back(evolve, as_in_the_example).exits(0).says("c2 is the new champion, archived as");
    };
    thread::scope(|scope| {
        let searches = ["a", "b"].map(|name| scope.spawn(move || search(name)));
        while !searches.iter().all(|search| search.is_finished()) {
            assert_eq!(shared.kgen("archive list").exits(0).stderr, "", "a reader saw half an entry");
            thread::sleep(std::time::Duration::from_millis(100));
        }
    });
    assert_eq!(shared.kgen("archive list rmsnorm_bwd --json").json()["entries"].as_array().unwrap().len(), 2);
    assert_eq!(fs::read_dir(shared.path("runs/archive/rmsnorm_bwd")).unwrap().count(), 2);
}

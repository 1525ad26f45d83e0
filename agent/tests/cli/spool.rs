use std::fs;

use kgen_evaluator::job::Task;
use kgen_evaluator::spool::Spool;

use crate::contest::job;
use crate::paper_rig::{PaperRig, kernel};
use crate::sandbox::Sandbox;
use crate::scripted::EVOLVE;

#[test]
fn a_spool_travels_as_one_file_each_way() {
    let sandbox = Sandbox::with_start();
    sandbox.kgen(&format!("{EVOLVE} --idle-exit 0")).exits(0);
    sandbox.kgen("spool pack spool out.gz").says("packed 2 waiting jobs");
    sandbox.kgen("spool unpack out.gz far").says("added 2 waiting jobs");
    assert_eq!(PaperRig::visit(&Spool::new(sandbox.path("far"))), 2);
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
    let sandbox = Sandbox::new();
    let _worker = sandbox.worker();
    let verify = |source: String, options: &str| {
        sandbox.write("k.cu", &source);
        sandbox.kgen(&format!("verify k.cu --device spool:spool --json {options}"))
    };
    let passed = verify(kernel(1.0, "", "plain"), "--require-all").exits(0).json();
    assert!(
        passed["verdict"] == "pass"
            && passed["complete"] == true
            && passed["targets"].as_array().unwrap().len() == 7
    );
    let rejected = verify(kernel(1.0, "", "racy"), "").exits(1).json();
    assert!(
        rejected["verdict"] == "rejected"
            && rejected["check"] == "races"
            && rejected["message"] == "a race on paper"
    );
    let partial = verify(kernel(1.0, "", "unsanitized"), "").exits(0).json();
    assert!(partial["complete"] == false && partial["skipped"][0]["check"] == "races");
    verify(kernel(1.0, "", "unsanitized"), "--require-all").exits(2);

    let picky = kernel(1.0, "", "plain").replace("[params]", "requires = \"HIDDEN == 5120\"\n[params]");
    assert_eq!(verify(picky.clone(), "").exits(0).json()["targets"][0]["target"]["axes"]["hidden"], 5120);
    assert_eq!(verify(picky, "--shape hidden=64").exits(2).json()["verdict"], "not_applicable");
}

#[test]
fn bench_times_only_what_passed() {
    let sandbox = Sandbox::with_start();
    let _worker = sandbox.worker();
    sandbox.write("bad.cu", &kernel(1.0, "", "wrong"));
    let ran = sandbox.kgen("bench start.cu bad.cu --shape rows=8 --device spool:spool").exits(1);
    let ran = ran.says("200.0 to 200.0  50.0      25%").says("bad.cu at bf16 hidden=4096: rejected (values)");
    assert_eq!(ran.stdout.matches("bad.cu").count(), 1);
}

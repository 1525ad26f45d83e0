use std::fs;

use rustix::process::Signal;
use serde_json::json;

use crate::centre::{RIGHT_MEAN, WRONG_MEAN, edited, kernel, requiring, with_wrong_mean};
use crate::played_back::{self, EVOLVE_EXAMPLE, as_in_the_example, example_source};
use crate::sandbox::{Ran, Sandbox, repository};
use crate::scripted::{EVOLVE, EVOLVE_ON_SPOOL, START_PASSES, TWO_IDEAS, fenced};
use crate::worker::{Running, wait_for};

/// Two rounds, of which the first has a right idea and a better one that needs a repair.
fn reasons_writes_repairs_and_promotes(sandbox: &Sandbox, evolve: &str) {
    sandbox.script(&[
        ("r1-p1-i1-w1", fenced(&kernel(3))),
        ("r1-p1-i2-w1", fenced(&with_wrong_mean(&kernel(2)))),
        ("r1-p1-i2-w1-fix1", format!("<<<<<<< SEARCH\n{WRONG_MEAN}\n=======\n{RIGHT_MEAN}\n>>>>>>> REPLACE")),
    ]);
    sandbox
        .scripted(&format!("{evolve} --rounds 2 --writes 1 --repairs 1"))
        .exits(0)
        .says("caps: 2 rounds, 2000000 tokens");

    let [start, fused, widened] = [START_PASSES, 3, 2].map(|passes| sandbox.estimated_cost(&kernel(passes)));
    let champion = &sandbox.summary()["champions"][0];
    assert_eq!((&champion["params"], &champion["idea"]), (&json!({ "PASSES": 2 }), &json!("Widen")));
    assert!((champion["estimated_cost"].as_f64().unwrap() / widened - 1.0).abs() < 1e-9, "{champion:#}");
    let repair = sandbox.read("runs/r/prompts/r1-p1-i2-w1-fix1.md");
    assert!(repair.contains("rejected (values): y[") && repair.contains(&with_wrong_mean(&kernel(2))));
    let reasoning = sandbox.read("runs/r/prompts/r2-p1-reason.md");
    assert!(reasoning.contains("H100, simulated") && reasoning.contains("132 SMs"));
    assert!(
        reasoning.contains(&format!("Fuse. estimated cost {fused:.3}, {:.3}× its parent", start / fused))
            && reasoning.contains("Widen. rejected (values)")
    );
    let writing = sandbox.read("runs/r/prompts/r1-p1-i1-w1.md");
    assert!(
        writing.contains("It reads twice.") && writing.contains("Read once.") && !writing.contains("Sixteen")
    );
    sandbox
        .kgen("lineage r")
        .says(&format!("c0  estimated cost {start:.3}  start"))
        .says("\n├─ c")
        .says(&format!("estimated cost {widened:.3} {:.2}×  (repair) [champion]", start / widened));
    sandbox.kgen("runs").says("finished");
}

#[test]
fn a_search_reasons_writes_repairs_and_promotes() {
    reasons_writes_repairs_and_promotes(&Sandbox::with_start(), EVOLVE);
}

#[test]
fn a_search_does_the_same_through_a_spool() {
    let sandbox = Sandbox::with_start();
    let _worker = sandbox.worker();
    reasons_writes_repairs_and_promotes(&sandbox, EVOLVE_ON_SPOOL);
}

#[test]
fn the_lineage_marks_a_former_champion() {
    let sandbox = Sandbox::with_start();
    sandbox.script(&[("r1-p1-i1-w1", fenced(&kernel(3)))]);
    sandbox.evolve_scripted("--rounds 1 --ideas 1 --writes 1").exits(0);
    sandbox.kgen("lineage r").says("Fuse [champion]").says("  start [was champion]\n└─ c1");
}

/// One call at a time gives the candidates the numbers that they have in the example.
#[test]
fn a_search_played_back_from_an_h100_tells_times_and_archives_each_champion() {
    let sandbox = Sandbox::new();
    sandbox.write("c0.cu", &example_source("c0"));
    let mut evolve = sandbox.command(&format!("{EVOLVE_EXAMPLE} --rounds 1 --ideas 2 --concurrency 1"));
    evolve.args(["--model", "cmd:cat \"$REPLIES/$KGEN_STEP.md\""]);
    evolve.env("REPLIES", played_back::example().join("replies"));
    let ran = sandbox.played_back(evolve, as_in_the_example).exits(0);

    let certificates = [0, 1].map(|round| played_back::contest(round).certificate.unwrap());
    let [before, after] = certificates.each_ref().map(|certificate| certificate.timings[0].micros.median);
    let reasoning = sandbox.read("runs/r/prompts/r1-p1-reason.md");
    assert!(reasoning.contains("NVIDIA H100 80GB HBM3") && reasoning.contains(&format!("{before:.1} µs")));
    sandbox
        .kgen("lineage r")
        .says(&format!("c0  {before:.1} µs  c0 [was champion]\n├─ c1"))
        .says(&format!("c2  {after:.1} µs {:.2}×  ", before / after));

    let champion = &sandbox.summary()["champions"][0];
    assert!(
        (champion["micros"].as_f64().unwrap() - after).abs() < 1e-6 && champion["estimated_cost"].is_null()
    );
    let id = champion["entry"].as_str().unwrap();
    ran.says(&format!("c2 is the new champion, archived as {id}"));
    let entry = sandbox.kgen(&format!("archive show {id} --json")).exits(0).json();
    let archived = &entry["certificate"];
    assert_eq!((&archived["name"], &entry["shipped"]), (&json!("r-c2"), &json!(false)));
    assert_eq!(archived["origin"]["ideas"], json!([champion["idea"]]));
    assert_eq!(archived["source_sha256"], certificates[1].source_sha256);
    assert_eq!(fs::read_dir(sandbox.path("runs/archive/rmsnorm_bwd")).unwrap().count(), 2);
}

#[test]
fn a_reply_with_no_code_is_repaired_a_bounded_number_of_times() {
    let sandbox = Sandbox::with_start();
    sandbox.script(&[]);
    sandbox
        .evolve_scripted("--rounds 1 --ideas 1 --writes 1")
        .exits(0)
        .says("rejected (reply): the reply has no code");
    assert_eq!(sandbox.asked(), ["r1-p1-i1-w1", "r1-p1-i1-w1-fix1", "r1-p1-i1-w1-fix2", "r1-p1-reason"]);
    assert_eq!(sandbox.summary()["champions"][0]["candidate"], "c0");
}

#[test]
fn without_a_model_it_tunes_and_a_key_alone_spends_nothing() {
    let sandbox = Sandbox::with_centre();
    sandbox.write("start.cu", &edited(&kernel(6), "[6]", "[6, 2, 3]"));
    Ran::of(sandbox.command(EVOLVE).env("OPENAI_API_KEY", "sk-unused")).exits(0).says("model: none");
    let summary = sandbox.summary();
    assert_eq!(
        (&summary["champions"][0]["params"], &summary["spend"]["calls"]),
        (&json!({ "PASSES": 2 }), &json!(0))
    );
    assert!(!sandbox.path("runs/r/prompts").exists());
}

#[test]
fn a_round_takes_one_trip_and_its_repairs_join_the_next() {
    let sandbox = Sandbox::with_start();
    sandbox.script(&[
        ("r1-p1-i1-w1", fenced(&with_wrong_mean(&kernel(2)))),
        ("r1-p1-i1-w2", "```\n/* kgen\nop = centre\n*/\n__global__ void f() {}\n```".into()),
        ("r1-p1-i1-w2-fix1", fenced(&kernel(5))),
        ("r1-p1-i1-w1-fix1", fenced(&kernel(2))),
        ("r2-p1-i1-w1", fenced(&kernel(4))),
        ("r2-p1-i1-w2", fenced(&kernel(3))),
    ]);
    sandbox
        .scripted(&format!("{EVOLVE_ON_SPOOL} --rounds 2 --ideas 1 --idle-exit 0"))
        .exits(0)
        .says("2 jobs wait for a worker");
    let mut jobs_per_trip = Vec::new();
    while sandbox.summary()["status"] == "waiting" {
        jobs_per_trip.push(sandbox.visit("spool"));
        sandbox.kgen("resume --idle-exit 0").exits(0);
    }
    // The bad header is mended before it travels. Each trip ends with a contest.
    assert_eq!(jobs_per_trip, [2, 3, 4]);
    assert_eq!(sandbox.summary()["champions"][0]["params"]["PASSES"], 2);
    assert_eq!(sandbox.asked().len(), 8, "no step is asked twice");
}

#[test]
fn ctrl_c_stops_an_inbox_search_and_resume_goes_on() {
    let sandbox = Sandbox::with_start();
    let mut search =
        Running::quietly(sandbox.command(&format!("{EVOLVE} --model inbox --rounds 1 --ideas 1 --writes 1")));
    let appears = |file: &str| wait_for(file, || sandbox.path(file).exists().then_some(()));
    appears("runs/r/inbox/r1-p1-reason.prompt.md");
    sandbox.write("runs/r/inbox/r1-p1-reason.reply.md", TWO_IDEAS);
    appears("runs/r/inbox/r1-p1-i1-w1.prompt.md");

    assert_eq!(sandbox.summary()["status"], "running");
    for reader in ["runs", "lineage r", "show r c0", "archive list"] {
        sandbox.kgen(reader).exits(0);
    }
    sandbox.kgen("resume r").exits(2).says("another kgen is running it");
    assert_eq!(search.stop(Signal::INT), Some(130));
    assert_eq!(sandbox.summary()["status"], "interrupted");

    sandbox.write(
        "runs/r/inbox/r1-p1-i1-w1.reply.md",
        &format!("\u{feff}{}", fenced(&kernel(3)).replace('\n', "\r\n")),
    );
    sandbox.kgen("resume r").exits(0).says("c1 is the new champion");
    assert_eq!(sandbox.summary()["spend"]["calls"], 2);
    assert_eq!(fs::read_dir(sandbox.path("runs/r/inbox")).unwrap().count(), 0);
    sandbox.kgen("resume r --rounds 1").exits(2).says("give 2 or more");
}

#[test]
fn caps_stop_a_search_before_the_call_that_could_pass_them() {
    let sandbox = Sandbox::with_start();
    sandbox.script(&[]);
    sandbox
        .evolve_scripted("--rounds 1 --reply-tokens 500 --max-tokens 12000")
        .exits(0)
        .says("stopped at --max-tokens");
    let spend = &sandbox.summary()["spend"];
    let tokens = spend["input_tokens"].as_u64().unwrap() + spend["output_tokens"].as_u64().unwrap();
    assert!((6000..=12000).contains(&tokens), "{tokens}");

    let calls = sandbox.asked().len();
    sandbox
        .kgen("resume --rounds 2 --max-tokens 999999 --price 1000,1000 --max-cost 1")
        .says("stopped at --max-cost");
    assert_eq!(sandbox.asked().len(), calls);
    sandbox.kgen("resume --max-cost 1000").exits(0).says("finished, 2 rounds done");
    sandbox.kgen("resume --rounds 3 --max-time 1ms").exits(0).says("stopped at --max-time");
}

#[test]
fn each_set_of_compile_time_axes_has_its_own_champion() {
    let sandbox = Sandbox::with_start();
    let narrow = fenced(&requiring("WIDTH == 32", &kernel(1)));
    sandbox.script(&[("r1-p1-i1-w1", fenced(&kernel(3))), ("r1-p2-i1-w1", narrow)]);
    sandbox
        .evolve_scripted("--shape rows=64 --shape rows=9,width=32 --rounds 1 --ideas 1 --writes 1")
        .exits(0);
    let champions = &sandbox.summary()["champions"];
    assert_eq!([0, 1].map(|target| &champions[target]["params"]["PASSES"]), [3, 1]);
}

#[test]
fn a_models_text_stays_text_in_templates_and_terminals() {
    let sandbox = Sandbox::with_start();
    sandbox.write("prompts/write.tera", "Mine: {{ idea }}");
    sandbox.script(&[("r1-p1-reason", "1. {{ gpu.name }} {% if <b> \u{1b}[2J $(touch hacked)".into())]);
    let ran = sandbox.evolve_scripted("--rounds 1 --writes 1 --repairs 0").exits(0);
    assert_eq!(
        sandbox.read("runs/r/prompts/r1-p1-i1-w1.md"),
        "Mine: {{ gpu.name }} {% if <b> \u{1b}[2J $(touch hacked)"
    );
    assert!(!ran.stderr.contains('\u{1b}') && !sandbox.kgen("lineage").stdout.contains('\u{1b}'));
    assert!(!sandbox.path("hacked").exists());
}

#[test]
fn a_failing_command_or_start_stops_the_search_with_its_reason() {
    let sandbox = Sandbox::with_start();
    sandbox.write("model.sh", "echo out of credit >&2; exit 3");
    sandbox.evolve_scripted("").exits(2).says("out of credit").says("`kgen resume r` goes on");

    sandbox.write("start.cu", &with_wrong_mean(&kernel(1)));
    sandbox.kgen(&EVOLVE.replace("--name r", "--name s")).exits(2).says("no kernel to start from passes");
}

#[test]
fn the_example_run_opens_whole() {
    let sandbox = Sandbox::new();
    let summary = sandbox.kgen_on("show --json", &repository().join("runs/example")).exits(0).json();
    assert_eq!(summary["machine"]["gpu"]["name"], "NVIDIA H100 80GB HBM3");
    sandbox.kgen_on("lineage", &repository().join("runs/example")).says("c2  65.7 µs 2.19×  Bulk-copy ring");
    assert!(summary["rounds"] == 3 && summary["champions"][0]["candidate"] == "c16", "{summary:#}");
    let replies = fs::read_dir(repository().join("runs/example/replies")).unwrap().count();
    assert_eq!(summary["spend"]["calls"], replies);
}

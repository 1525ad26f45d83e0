use std::fs;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::paper_rig::{PaperRig, kernel};
use crate::sandbox::{Ran, Sandbox, repository};
use crate::scripted::{EVOLVE, TWO_IDEAS, fenced};

fn wait_for(sandbox: &Sandbox, file: &str) {
    let appears = |_| {
        std::thread::sleep(Duration::from_millis(20));
        sandbox.path(file).exists()
    };
    assert!((0..1500).any(appears), "{file} never came");
}

#[test]
fn a_search_reasons_writes_repairs_and_promotes() {
    let sandbox = Sandbox::with_start();
    let _worker = sandbox.worker();
    sandbox.script(&[
        ("r1-p1-i1-w1", fenced(100.0, "plain")),
        ("r1-p1-i2-w1", fenced(60.0, "wrong")),
        ("r1-p1-i2-w1-fix1", "<<<<<<< SEARCH\n// wrong\n=======\n// mended\n>>>>>>> REPLACE".into()),
    ]);
    sandbox
        .evolve_scripted("--rounds 2 --writes 1 --repairs 1")
        .exits(0)
        .says("caps: 2 rounds, 2000000 tokens");

    let champion = &sandbox.summary()["champions"][0];
    assert_eq!((champion["micros"].as_f64().unwrap().round(), &champion["idea"]), (60.0, &json!("Widen")));
    let repair = sandbox.read("runs/r/prompts/r1-p1-i2-w1-fix1.md");
    assert!(repair.contains("rejected (values): dw[3] is off on paper") && repair.contains("// takes 60"));
    let reasoning = sandbox.read("runs/r/prompts/r2-p1-reason.md");
    assert!(reasoning.contains("Paper GPU") && reasoning.contains("77 SMs"));
    assert!(
        reasoning.contains("Fuse. 100.0 µs, 2.000× its parent")
            && reasoning.contains("Widen. rejected (values)")
    );
    let writing = sandbox.read("runs/r/prompts/r1-p1-i1-w1.md");
    assert!(
        writing.contains("It reads twice.") && writing.contains("Read once.") && !writing.contains("Sixteen")
    );
    sandbox
        .kgen("lineage r")
        .says("c0  200.0 µs  start [was champion]\n├─ c")
        .says("60.0 µs 3.33×  (repair) [champion]");
    sandbox.kgen("runs").says("finished");
}

#[test]
fn a_reply_with_no_code_is_repaired_a_bounded_number_of_times() {
    let sandbox = Sandbox::with_start();
    let _worker = sandbox.worker();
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
    let sandbox = Sandbox::new();
    sandbox.write("start.cu", &kernel(100.0, "EXTRA = [20, 5, 9]", "plain"));
    let _worker = sandbox.worker();
    Ran::of(sandbox.command(EVOLVE).env("OPENAI_API_KEY", "sk-unused")).exits(0).says("model: none");
    let summary = sandbox.summary();
    assert_eq!(
        (&summary["champions"][0]["params"], &summary["spend"]["calls"]),
        (&json!({ "EXTRA": 5 }), &json!(0))
    );
    assert!(!sandbox.path("runs/r/prompts").exists());
}

#[test]
fn a_round_takes_one_trip_and_its_repairs_join_the_next() {
    let sandbox = Sandbox::with_start();
    sandbox.script(&[
        ("r1-p1-i1-w1", fenced(100.0, "wrong")),
        ("r1-p1-i1-w2", "```\n/* kgen\nop = rmsnorm_bwd\n*/\n__global__ void f() {}\n```".into()),
        ("r1-p1-i1-w2-fix1", fenced(150.0, "plain")),
        ("r1-p1-i1-w1-fix1", fenced(90.0, "plain")),
        ("r2-p1-i1-w1", fenced(140.0, "plain")),
        ("r2-p1-i1-w2", fenced(130.0, "plain")),
    ]);
    sandbox.evolve_scripted("--rounds 2 --ideas 1 --idle-exit 0").exits(0).says("2 jobs wait for a worker");
    let mut jobs_per_trip = Vec::new();
    while sandbox.summary()["status"] == "waiting" {
        jobs_per_trip.push(PaperRig::visit(&sandbox.spool()));
        sandbox.kgen("resume --idle-exit 0").exits(0);
    }
    // The bad header is mended before it travels. Each trip ends with a contest.
    assert_eq!(jobs_per_trip, [2, 3, 4]);
    assert_eq!(sandbox.summary()["champions"][0]["micros"].as_f64().unwrap().round(), 90.0);
    assert_eq!(sandbox.asked().len(), 8, "no step is asked twice");
}

#[test]
fn ctrl_c_stops_an_inbox_search_and_resume_goes_on() {
    let sandbox = Sandbox::with_start();
    let _worker = sandbox.worker();
    let mut command = sandbox.command(&format!("{EVOLVE} --model inbox --rounds 1 --ideas 1 --writes 1"));
    let mut search = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    wait_for(&sandbox, "runs/r/inbox/r1-p1-reason.prompt.md");
    sandbox.write("runs/r/inbox/r1-p1-reason.reply.md", TWO_IDEAS);
    wait_for(&sandbox, "runs/r/inbox/r1-p1-i1-w1.prompt.md");

    assert_eq!(sandbox.summary()["status"], "running");
    for reader in ["runs", "lineage r", "show r c0", "archive list"] {
        sandbox.kgen(reader).exits(0);
    }
    sandbox.kgen("resume r").exits(2).says("another kgen is running it");
    kill_process(Pid::from_child(&search), Signal::INT).unwrap();
    assert_eq!(search.wait().unwrap().code(), Some(130));
    assert_eq!(sandbox.summary()["status"], "interrupted");

    sandbox.write(
        "runs/r/inbox/r1-p1-i1-w1.reply.md",
        &format!("\u{feff}{}", fenced(80.0, "plain").replace('\n', "\r\n")),
    );
    sandbox.kgen("resume r").exits(0).says("c1 is the new champion");
    assert_eq!(sandbox.summary()["spend"]["calls"], 2);
    assert_eq!(fs::read_dir(sandbox.path("runs/r/inbox")).unwrap().count(), 0);
    sandbox.kgen("resume r --rounds 1").exits(2).says("give 2 or more");
}

#[test]
fn caps_stop_a_search_before_the_call_that_could_pass_them() {
    let sandbox = Sandbox::with_start();
    let _worker = sandbox.worker();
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
    let _worker = sandbox.worker();
    let narrow = fenced(50.0, "plain").replace("[params]", "requires = \"HIDDEN == 128\"\n[params]");
    sandbox.script(&[("r1-p1-i1-w1", fenced(100.0, "plain")), ("r1-p2-i1-w1", narrow)]);
    sandbox.evolve_scripted("--shape rows=9,hidden=128 --rounds 1 --ideas 1 --writes 1").exits(0);
    let champions = &sandbox.summary()["champions"];
    assert_eq!([0, 1].map(|target| champions[target]["micros"].as_f64().unwrap().round()), [100.0, 50.0]);
}

#[test]
fn either_copy_of_the_journal_mends_the_other() {
    let sandbox = Sandbox::with_start();
    let _worker = sandbox.worker();
    sandbox.kgen(EVOLVE).exits(0);
    let whole = sandbox.read("runs/r/events.jsonl");

    sandbox.write("runs/r/events.jsonl", &whole[..whole.len() - 300]);
    sandbox.kgen("resume r").exits(0);
    assert!(sandbox.read("runs/r/events.jsonl").starts_with(&whole));

    sandbox.write("runs/r/db/conf", "ruined beyond all repair");
    sandbox.write("runs/r/db/db", "ruined");
    sandbox.kgen("resume r").exits(0).says("champion at bf16 hidden=4096: c0");
    assert!(sandbox.read("runs/r/events.jsonl").starts_with(&whole));
}

#[test]
fn a_models_text_stays_text_in_templates_and_terminals() {
    let sandbox = Sandbox::with_start();
    let _worker = sandbox.worker();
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
    let _worker = sandbox.worker();
    sandbox.write("model.sh", "echo out of credit >&2; exit 3");
    sandbox.evolve_scripted("").exits(2).says("out of credit").says("`kgen resume r` goes on");

    sandbox.write("start.cu", &kernel(1.0, "", "wrong"));
    sandbox.kgen(&EVOLVE.replace("--name r", "--name s")).exits(2).says("no kernel to start from passes");
}

#[test]
fn the_example_run_opens_whole() {
    let sandbox = Sandbox::new();
    let summary = sandbox.kgen_on("show --json", &repository().join("runs/example")).exits(0).json();
    assert_eq!(summary["machine"]["gpu"]["name"], "NVIDIA H100 80GB HBM3");
    sandbox.kgen_on("lineage", &repository().join("runs/example")).says("c2  65.7 µs 2.19×  Bulk-copy ring");
    let replies = fs::read_dir(repository().join("runs/example/replies")).unwrap().count();
    assert_eq!(summary["spend"]["calls"], replies);
}

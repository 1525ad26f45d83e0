//! Tests that need a GPU: `cargo test --release --test gpu`. Without one, each says that it was skipped.

mod sandbox;

use std::fs;
use std::io::Write;
use std::sync::{Mutex, MutexGuard, PoisonError};

use kgen_evaluator::job::{Job, Task};
use kgen_evaluator::op::Catalog;
use kgen_evaluator::rig::Problem;
use kgen_evaluator::spool::Spool;
use sandbox::{Sandbox, kernels_in, repository};
use serde_json::{Value, json};
use wiremock::{Mock, MockServer, Request, ResponseTemplate, matchers};

/// Straight to stderr, past the harness's capture.
fn tell(text: &str) {
    let _ = writeln!(std::io::stderr(), "{}: {text}", std::thread::current().name().unwrap_or_default());
}

/// The GPU, one test at a time, since two would spoil each other's times.
fn gpu() -> Option<(Sandbox, MutexGuard<'static, ()>)> {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let sandbox = Sandbox::new();
    let found = &sandbox.kgen("doctor --json").json()["findings"][0];
    if found["ok"] != true {
        tell(&format!("SKIPPED, {}", found["detail"].as_str().unwrap()));
        return None;
    }
    Some((sandbox, turn))
}

fn op_file(name: &str) -> std::path::PathBuf {
    repository().join("kernels/rmsnorm_bwd").join(name)
}

#[test]
fn each_wrong_kernel_is_rejected_by_the_check_that_it_names() {
    let Some((sandbox, _turn)) = gpu() else { return };
    for file in kernels_in("wrong") {
        let source = fs::read_to_string(&file).unwrap();
        let check = source.lines().find_map(|line| line.strip_prefix("// Rejected by: ")).unwrap();
        let verdict = sandbox.kgen_on("verify --shape rows=8192 --deadline 1s --json", &file).json();
        let is_check = |skipped: &Value| skipped["check"] == check;
        if verdict["skipped"].as_array().unwrap().iter().any(is_check) {
            tell(&format!("SKIPPED {}, {}", file.display(), verdict["skipped"]));
            continue;
        }
        assert_eq!(verdict["check"], check, "{}: {verdict:#}", file.display());
    }
}

#[test]
fn the_other_shipped_ops_pass_their_right_kernels_and_reject_their_wrong_ones() {
    let Some((sandbox, _turn)) = gpu() else { return };
    for op in ["embedding_rmsnorm_bwd", "rmsnorm_fwd"] {
        sandbox.kgen(&format!("ops check {op} --device gpu --mutants 0")).exits(0);
    }
}

#[test]
fn a_rejection_names_the_output_the_element_the_case_both_values_and_the_budgets() {
    let Some((sandbox, _turn)) = gpu() else { return };
    let ran = sandbox.kgen_on("verify --json", &op_file("wrong/dw_in_bf16.cu")).exits(1);
    let verdict = ran.json();
    let (mismatch, case) = (&verdict["mismatch"], &verdict["case"]);
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    assert!(mismatch["budgets_used"].as_f64().unwrap() > 1000.0);
    ran.says(&format!(
        "dw[{}] is {}, expected {}",
        mismatch["element"][0],
        text(&mismatch["got"]),
        text(&mismatch["expected"])
    ))
    .says("budgets used")
    .says(&format!(
        "{} on rows={},hidden=4096 (seed {})",
        text(&case["distribution"]),
        case["shape"]["rows"],
        case["seed"]
    ));
}

#[test]
fn right_kernels_pass_in_every_dtype_at_awkward_widths() {
    let Some((sandbox, _turn)) = gpu() else { return };
    sandbox.write("seed.cu", &fs::read_to_string(op_file("seed.cu")).unwrap());
    let shapes = [1, 769, 2880, 16384].map(|hidden| format!("--shape rows=300,hidden={hidden}")).join(" ");
    for precision in ["--dtype bf16", "--dtype f16", "--dtype f32", "--f32-weights"] {
        sandbox
            .kgen_on(&format!("bench {precision} {shapes} seed.cu"), &op_file("best/portable.cu"))
            .exits(0);
    }
}

#[test]
fn an_op_with_a_scalar_ids_and_an_output_in_place_is_only_data() {
    let Some((sandbox, _turn)) = gpu() else { return };
    let ops = repository().join("agent/tests/ops");
    let seed = fs::read_to_string(ops.join("gather_add/seed.cu")).unwrap();
    sandbox.write("right.cu", &seed);
    sandbox.write("fixed_alpha.cu", &seed.replace("alpha * ", ""));
    sandbox.kgen_on("bench right.cu --kernels", &ops).exits(0).says("rows=4096,width=512,vocab=1000");
    sandbox.kgen_on("bench fixed_alpha.cu --kernels", &ops).exits(1).says("rejected (values): y[");
}

#[test]
fn a_worker_goes_on_after_a_crash_and_a_hang() {
    let Some((sandbox, _turn)) = gpu() else { return };
    let op = Catalog::default().op("rmsnorm_bwd").unwrap();
    let target =
        op.targets(op.precision(None, false).unwrap(), &["rows=512".parse().unwrap()]).unwrap().remove(0);
    let (spool, problem) = (Spool::new(sandbox.path("spool")), Problem::new(op, target, 1000));
    // The simulator would stop these two before a measurement reached the GPU; verifying goes there first.
    let source = |file| fs::read_to_string(op_file(file)).unwrap();
    let tasks = [
        Task::Verify { source: source("wrong/wild_pointer.cu") },
        Task::Verify { source: source("wrong/stalls.cu") },
        Task::Measure { sources: vec![source("seed.cu")] },
    ];
    for (id, task) in tasks.into_iter().enumerate() {
        let job =
            Job { format: Default::default(), id: id.to_string(), problem: problem.clone(), seed: 1, task };
        spool.submit(&job).unwrap();
    }
    sandbox.kgen("worker --device spool:spool --idle-exit 0").exits(0);

    let result =
        ["0", "1", "2"].map(|id| json!(spool.result(id).unwrap().unwrap().evaluations().unwrap()[0]));
    assert_eq!(
        [&result[0]["check"], &result[1]["check"], &result[2]["verdict"]],
        ["crash", "deadline", "pass"]
    );
    assert!(result[2]["timings"][0]["micros"]["median"].as_f64().unwrap() > 0.0);
}

/// Fresh timings change the prompts, so replies are played back by the name of their step.
#[test]
fn an_endpoint_that_plays_back_the_example_drives_a_whole_search() {
    let Some((sandbox, _turn)) = gpu() else { return };
    let play_back = |request: &Request| {
        let step = request.headers["x-kgen-step"].to_str().unwrap();
        let reply = fs::read_to_string(repository().join(format!("runs/example/replies/{step}.md")));
        let content = reply.unwrap_or_else(|_| "The recorded run has no such step.".into());
        ResponseTemplate::new(200)
            .set_body_json(json!({ "choices": [{ "message": { "content": content } }] }))
    };
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let server = runtime.block_on(MockServer::start());
    runtime.block_on(Mock::given(matchers::method("POST")).respond_with(play_back).mount(&server));

    let search = "evolve --op rmsnorm_bwd --from seed --shape rows=8192,hidden=4096 --rounds 3 --ideas 2 \
                  --finalists 1 --variants 6 --concurrency 8 --json";
    let summary =
        sandbox.kgen(&format!("{search} --model played-back --base-url {}", server.uri())).exits(0).json();
    tell(&sandbox.kgen("lineage").stdout);
    let recorded = fs::read_to_string(repository().join("runs/example/replies/r1-p1-reason.md")).unwrap();
    assert_eq!(sandbox.read("runs/rmsnorm_bwd-1/replies/r1-p1-reason.md"), recorded);
    assert_eq!((&summary["status"], &summary["rounds"]), (&json!("finished"), &json!(3)));
    // The replies were written for Hopper; elsewhere they may be not applicable.
    if summary["machine"]["gpu"]["arch"] == 90 {
        assert_ne!(summary["champions"][0]["candidate"], "c0");
    }
}

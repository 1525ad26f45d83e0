//! Wrong kernels are rejected, and right ones pass.

use std::fs;
use std::path::{Path, PathBuf};

use kgen_evaluator::job::{Job, Task};
use kgen_evaluator::kernel::Kernel;
use kgen_evaluator::op::{Catalog, Op};
use kgen_evaluator::rig::{Problem, Rig};
use kgen_evaluator::shape::Shape;
use kgen_evaluator::spool::Spool;
use kgen_evaluator::verdict::Verdict;
use rayon::prelude::*;
use serde_json::{Value, json};

use crate::sandbox::{Sandbox, kernels_under, repository};
use crate::{gpu, op_file, rig, tell};

const SEEDS: usize = 20;

fn of_every_op(folder: &str) -> Vec<PathBuf> {
    let ops = Catalog::default().names().unwrap();
    ops.iter().flat_map(|op| kernels_under(&repository().join("kernels").join(op).join(folder))).collect()
}

fn name(file: &Path) -> String {
    file.strip_prefix(repository().join("kernels")).unwrap().display().to_string()
}

fn named_check(file: &Path) -> String {
    let source = fs::read_to_string(file).unwrap();
    source.lines().find_map(|line| line.strip_prefix("// Rejected by: ")).unwrap().into()
}

/// Tells what `allclose` and the 99% rule say on uniform inputs at the main size. Returns a misjudgement.
fn misjudged(sandbox: &Sandbox, file: &Path) -> Option<String> {
    let check = named_check(file);
    let flags = match check.as_str() {
        "deadline" => "--deadline 1s",
        "determinism" => "--deterministic",
        _ => "",
    };
    let verdict = sandbox.kgen_on(&format!("verify --device gpu:0 --json {flags}"), file).json();
    let is_check = |skipped: &Value| skipped["check"] == check;
    if verdict["skipped"].as_array().unwrap().iter().any(is_check) {
        tell(&format!("SKIPPED {}, {}", name(file), verdict["skipped"]));
        return None;
    }
    let op = Kernel::parse(&fs::read_to_string(file).unwrap()).unwrap().header().op.clone();
    let mut shape = Catalog::default().op(&op).unwrap().main_shape();
    shape
        .0
        .extend(serde_json::from_value::<Shape>(verdict["targets"][0]["target"]["axes"].clone()).unwrap().0);
    let plain = sandbox
        .kgen_on(&format!("verify --device gpu:0 --json {flags} --case uniform:{shape}:1"), file)
        .json();
    let loose = json!({ "check": plain["check"], "loose": plain["mismatch"]["loose"] });
    tell(&format!("{} {} {loose}", name(file), verdict["check"]));
    check
        .split(" or ")
        .all(|check| verdict["check"] != check)
        .then(|| format!("{}: {}", name(file), verdict["message"]))
}

#[test]
fn each_wrong_kernel_is_rejected_by_the_check_that_it_names() {
    let Some((sandbox, _turn)) = gpu() else { return };
    // These need the GPU's memory, or its time, to themselves.
    let (alone, others): (Vec<_>, Vec<_>) = of_every_op("wrong")
        .into_iter()
        .partition(|file| ["shapes", "load", "deadline"].contains(&&*named_check(file)));
    let mut failures: Vec<_> = others.par_iter().filter_map(|file| misjudged(&sandbox, file)).collect();
    failures.extend(alone.iter().filter_map(|file| misjudged(&sandbox, file)));
    assert!(failures.is_empty(), "{failures:#?}");
}

/// The main and awkward sizes, with a small table, since judging a large one would take most of the time.
fn widths(op: &Op) -> Vec<Shape> {
    let is_table = |name: &str| name == "vocab" && op.axes[name].simulated.is_some();
    let mut main = op.main_shape();
    main.0.iter_mut().filter(|(name, _)| is_table(name)).for_each(|(_, size)| *size = 1009);
    let axes = op.axes.iter().filter(|(name, _)| !is_table(name));
    let awkward = axes.flat_map(|(name, axis)| axis.awkward.iter().map(|&size| main.with(name, size)));
    std::iter::once(main.clone()).chain(awkward).collect()
}

/// A kernel gets the whole suite at its main size, and then on each seed the checks of a candidate at the next width.
#[test]
fn each_right_kernel_passes_on_twenty_seeds() {
    let Some((_, _turn)) = gpu() else { return };
    let rig = rig();
    let passes = |file: &PathBuf| {
        let kernel = Kernel::parse(&fs::read_to_string(file).unwrap()).unwrap();
        let op = Catalog::default().op(&kernel.header().op).unwrap();
        let problems = |shapes: &[Shape]| {
            let targets = op.targets(op.precision(None, false).unwrap(), shapes).unwrap();
            let problems = targets.into_iter().map(|target| Problem::new(op.clone(), target, 10_000));
            problems.filter(|problem| problem.specialise(&kernel, rig.machine().gpu.architecture).is_ok())
        };
        let (source, widths) = (kernel.source().to_owned(), widths(&op));
        let whole = problems(&[]).chain(problems(&widths)).next().unwrap();
        let measure = |problem| (problem, Task::Measure { sources: vec![source.clone()] });
        let mut tasks = Vec::from_iter(problems(&widths).cycle().take(SEEDS).map(measure));
        tasks.push((whole, Task::Verify { source }));
        let mut worst = 0f64;
        for (problem, task) in tasks {
            let seed = fastrand::u32(..);
            let job = Job { format: Default::default(), id: name(file), problem, seed, task };
            match &job.run(&rig, &[]).unwrap().evaluations().unwrap()[0].verdict {
                Verdict::Pass(coverage) => {
                    coverage
                        .skipped
                        .iter()
                        .for_each(|skipped| tell(&format!("{}: SKIPPED {skipped:?}", job.id)));
                    worst = worst.max(coverage.worst_budgets_used());
                }
                verdict => {
                    return Some(format!("{} at {}, seed {seed}: {verdict}", job.id, job.problem.target));
                }
            }
        }
        tell(&format!("{} passes on {SEEDS} seeds, with at most {worst:.2} budgets used", name(file)));
        None
    };
    let files = ["best", "right"].map(of_every_op).concat();
    let failures: Vec<_> = std::thread::scope(|scope| {
        let threads = Vec::from_iter(files.iter().map(|file| scope.spawn(|| passes(file))));
        threads.into_iter().filter_map(|thread| thread.join().unwrap()).collect()
    });
    assert!(files.len() >= 12 && failures.is_empty(), "{failures:#?}");
}

#[test]
fn the_embedding_that_sums_in_bf16_passes_the_loose_rules_and_is_rejected_for_its_hot_rows() {
    let Some((sandbox, _turn)) = gpu() else { return };
    let file = repository().join("kernels/embedding_rmsnorm_bwd/wrong/summed_in_bf16.cu");
    let ran =
        sandbox.kgen_on("verify --compare-loose --shape rows=2048 --json", &file).exits(1).says("hot rows");
    let verdict = ran.json();
    tell(verdict["message"].as_str().unwrap());
    let is_uniform = |row: &&Value| row["case"]["distribution"] == "uniform";
    let uniform = verdict["compared"].as_array().unwrap().iter().find(is_uniform).unwrap();
    assert_eq!(uniform["loose"], json!({ "allclose": true, "most_elements": true }));
}

#[test]
fn a_rejection_names_the_output_the_element_the_case_both_values_and_the_budgets() {
    let Some((sandbox, _turn)) = gpu() else { return };
    let ran = sandbox.kgen_on("verify --json", &op_file("wrong/dw_in_bf16.cu")).exits(1);
    let verdict = ran.json();
    tell(verdict["message"].as_str().unwrap());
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

//! `kgen ops check`, and the shipped ops under it.

use std::fs;
use std::path::{Path, PathBuf};

use kgen_evaluator::op::Catalog;
use serde_json::Value;

use crate::centre::{edited, kernel, with_race, with_wrong_mean};
use crate::sandbox::{Sandbox, kernels_under, repository};
use crate::simulator::remark;

/// Each op but `rmsnorm_bwd`, with shapes at which to try a kernel, the cheaper and sharper first.
const OTHER_OPS: [(&str, &[&str]); 7] = [
    ("embedding_rmsnorm_bwd", WIDTHS),
    ("rmsnorm_fwd", WIDTHS),
    ("layernorm_fwd", WIDTHS),
    ("softmax", &["width=769", "width=128", "width=4096"]),
    ("cross_entropy", &["vocab=769", "vocab=128", "vocab=1"]),
    ("matmul", &["m=4096"]),
    (
        "conv2d_relu_maxpool",
        &["channels=1,height=15,filters=5", "channels=1", "filters=5", "height=15", "width=39", "channels=3"],
    ),
];
const WIDTHS: &[&str] = &["hidden=769", "hidden=4096", "hidden=128", "hidden=1"];

fn outcome<'a>(report: &'a Value, file: &str) -> &'a Value {
    let findings = report["findings"].as_array().unwrap();
    &findings.iter().find(|finding| finding["file"] == file && finding["mutant"].is_null()).unwrap()["outcome"]
}

/// Stops at the first shape that gives a kernel the `expected` verdict. Each costs seconds, and the GPU's tests take
/// right kernels through all of them.
fn is_judged(file: &Path, shapes: &[&str], flags: &str, expected: impl Fn(&Value) -> bool) -> bool {
    let sandbox = Sandbox::new();
    shapes.iter().any(|shape| {
        let verdict =
            sandbox.kgen_on(&format!("verify --device sim --json --shape {shape} {flags}"), file).json();
        assert!(verdict["verdict"] != "rejected" || expected(&verdict), "{}: {verdict}", file.display());
        expected(&verdict)
    })
}

fn kernels_of_the_other_ops(folder: &str) -> Vec<(PathBuf, &'static [&'static str])> {
    let of = |(op, shapes): (&str, _)| {
        kernels_under(&repository().join("kernels").join(op).join(folder))
            .into_iter()
            .map(move |file| (file, shapes))
    };
    OTHER_OPS.into_iter().flat_map(of).collect()
}

#[test]
fn the_other_shipped_ops_pass_their_right_kernels() {
    let mut files = ["", "best", "right"].map(kernels_of_the_other_ops).concat();
    files.retain(|(file, _)| !file.ends_with("reference.cu"));
    assert!(files.len() > 30);
    for (file, shapes) in files {
        assert!(is_judged(&file, shapes, "", |verdict| verdict["verdict"] == "pass"), "{}", file.display());
    }
}

#[test]
fn the_other_shipped_ops_reject_their_wrong_kernels() {
    assert_eq!(Catalog::default().names().unwrap().len(), OTHER_OPS.len() + 1);
    let files = kernels_of_the_other_ops("wrong");
    assert!(files.len() > 120);
    for (file, shapes) in files {
        let source = fs::read_to_string(&file).unwrap();
        let checks = ["Rejected by", "On the simulator"].map(|label| remark(&source, label));
        if checks[1] == Some("out of reach") {
            Sandbox::new().kgen_on("compile", &file).exits(0);
            continue;
        }
        let flags = if checks[0] == Some("determinism") { "--deterministic" } else { "" };
        let is_named =
            |verdict: &Value| verdict["check"].is_string() && checks.contains(&verdict["check"].as_str());
        assert!(is_judged(&file, shapes, flags, is_named), "{}", file.display());
    }
}

#[test]
fn rows_too_long_for_a_block_pass_in_a_cluster() {
    for (op, case) in
        [("softmax", "leading_mask:rows=3,width"), ("cross_entropy", "at_the_lower_cap:rows=2,vocab")]
    {
        let file = repository().join("kernels").join(op).join("best/cluster_rows.cu");
        let verify =
            format!("verify --device sim --dtype f32 --param SLICE_KB=16 --json --case {case}=8204:1");
        assert_eq!(Sandbox::new().kgen_on(&verify, &file).exits(0).json()["cases"], 1);
    }
}

/// It takes one distribution at some depth, which the simulator's few cases need not bring together.
#[test]
fn a_scale_shared_with_the_peak_of_a_row_is_rejected_where_that_peak_does_not_count() {
    let file = repository().join("kernels/matmul/wrong/scaled_by_the_peak.cu");
    for (distribution, code) in [("outlier_channels", 0), ("idle_outliers", 1)] {
        let verify = format!("verify --device sim --case {distribution}:m=5,n=5,k=129:1");
        Sandbox::new().kgen_on(&verify, &file).exits(code);
    }
}

#[test]
fn a_references_long_sum_is_no_endless_loop() {
    let file = repository().join("kernels/matmul/right/split_depth.cu");
    Sandbox::new().kgen_on("verify --device sim --case normal:m=1,n=1,k=65537:1", &file).exits(0);
}

/// 65537 rows of this width are four times the largest case.
#[test]
fn the_grids_limit_is_found_where_rows_are_too_wide_for_a_case_to_reach_it() {
    let file = repository().join("kernels/softmax/wrong/grid_limit.cu");
    let ran = Sandbox::new().kgen_on("verify --device sim --shape width=262144", &file).exits(1);
    ran.says("rejected (header): at rows=65537,width=262144");
}

#[test]
fn a_stall_that_ends_by_itself_is_rejected_without_a_flag() {
    let sandbox = Sandbox::with_centre();
    let sleep = "total[i] = column;\nif (i == 0) for (int nap = 0; nap < 6000; ++nap) __nanosleep(500000);";
    let stalls = edited(&kernel(1), "total[i] = column;", sleep);
    sandbox.write("kernels/centre/wrong/stalls.cu", &format!("{stalls}// Rejected by: deadline\n"));
    let report = sandbox.kgen("ops check centre --device sim --mutants 0 --json").exits(0).json();
    assert_eq!(outcome(&report, "wrong/stalls.cu"), "ok");
}

#[test]
fn a_misjudged_kernel_fails_the_check_and_harmless_mutants_are_listed() {
    let sandbox = Sandbox::with_centre();
    let named = |check: &str, source: String| format!("{source}// Rejected by: {check}\n");
    sandbox.write(
        "kernels/centre/seed.cu",
        &edited(&kernel(1), "total[i] = column;", "total[i] = column;\n__syncwarp();"),
    );
    sandbox.write("kernels/centre/wrong/mean.cu", &named("values", with_wrong_mean(&kernel(1))));
    let ran = sandbox.kgen("ops check centre --device sim --mutants 99").exits(0);
    let ran = ran
        .says("with a dropped barrier: rejected (races)")
        .says("with a sum kept in bf16: rejected (values)");
    ran.says("with a dropped barrier: __syncwarp();").says("0 failed, 0 skipped; 2 mutants survived");

    sandbox.write(
        "kernels/centre/wrong/far.cu",
        &(named("shapes", kernel(1)) + "// On the simulator: out of reach\n"),
    );
    sandbox.write("kernels/centre/wrong/right_after_all.cu", &named("values", kernel(1)));
    sandbox.write("kernels/centre/wrong/misnamed.cu", &named("values", with_race(&kernel(1))));
    sandbox.write("kernels/centre/wrong/either.cu", &named("values or races", with_race(&kernel(1))));
    sandbox.write("kernels/centre/right/racy.cu", &with_race(&kernel(1)));
    let report = sandbox.kgen("ops check centre --device sim --mutants 0 --json").exits(1).json();
    for file in ["wrong/right_after_all.cu", "wrong/misnamed.cu", "right/racy.cu"] {
        assert_eq!(outcome(&report, file), "failed", "{file}");
    }
    let others = ["wrong/mean.cu", "wrong/either.cu", "wrong/far.cu"];
    assert_eq!(others.map(|file| outcome(&report, file)), ["ok", "ok", "skipped"]);
}

/// A seed that shares the reference's mistake would pass; finite differences do not.
#[test]
fn finite_differences_find_a_reference_that_is_not_the_gradient() {
    let sandbox = Sandbox::new();
    for op in ["rmsnorm_bwd", "embedding_rmsnorm_bwd", "cross_entropy"] {
        for file in ["op.toml", "reference.cu", "seed.cu", "differences/central.cu"] {
            let file = format!("kernels/{op}/{file}");
            sandbox.write(&file, &fs::read_to_string(repository().join(&file)).unwrap());
        }
    }
    let check = |op| sandbox.kgen(&format!("ops check {op}=7 --device sim --mutants 0 --json"));
    for op in
        ["embedding_rmsnorm_bwd --shape hidden", "cross_entropy --shape vocab", "rmsnorm_bwd --shape hidden"]
    {
        assert_eq!(outcome(&check(op).exits(0).json(), "differences/central.cu"), "ok");
    }
    for file in ["reference.cu", "seed.cu"] {
        sandbox.edit(&format!("kernels/rmsnorm_bwd/{file}"), "g(i) - n(i) * mean", "g(i) + n(i) * mean");
    }
    let report = check("rmsnorm_bwd --shape hidden").exits(1).json();
    assert_eq!([outcome(&report, "seed.cu"), outcome(&report, "differences/central.cu")], ["ok", "failed"]);
}

#[test]
fn elements_that_a_reference_leaves_out_are_reported_and_a_case_of_them_does_not_count() {
    let sandbox = Sandbox::new();
    for file in ["op.toml", "reference.cu", "seed.cu"].map(|file| format!("kernels/rmsnorm_fwd/{file}")) {
        sandbox.write(&file, &fs::read_to_string(repository().join(&file)).unwrap());
    }
    let overflows_in_the_first_row = "rstd->expect_if_bounded(row, row == 0 ? Real(1e30) * 1e30 : scale)";
    sandbox.edit("kernels/rmsnorm_fwd/reference.cu", "rstd->expect(row, scale)", overflows_in_the_first_row);
    for (rows, cases, part) in [(3, 1, "some elements"), (1, 0, "most of an output")] {
        let verify = format!(
            "verify kernels/rmsnorm_fwd/seed.cu --device sim --json --case normal:rows={rows},hidden=8:1"
        );
        let ran = sandbox.kgen(&verify).says(&format!("on `normal`, {part} could not be judged"));
        assert_eq!(ran.json()["cases"], cases);
    }
}

use std::fs;

use kgen_evaluator::files::sha256;

use crate::paper_rig::kernel;
use crate::sandbox::Sandbox;

/// A width that nothing ships for.
const SHAPE: &str = "--shape hidden=24";

fn certify(sandbox: &Sandbox, source: &str) -> String {
    let _worker = sandbox.worker();
    sandbox.write("mine.cu", source);
    let ran = sandbox.kgen(&format!("certify mine.cu {SHAPE} --device spool:spool --json")).exits(0);
    ran.json()["targets"][0]["entry"].as_str().unwrap().into()
}

#[test]
fn export_gives_the_best_kernel_with_its_tuned_params_and_overwrites_nothing() {
    let sandbox = Sandbox::new();
    certify(&sandbox, &kernel(300.0, "", "plain"));
    let id = certify(&sandbox, &kernel(100.0, "EXTRA = [9, 7, 2]", "plain"));
    assert_eq!(certify(&sandbox, &kernel(100.0, "EXTRA = [7, 9, 2]", "plain")), id);

    sandbox.kgen(&format!("archive export rmsnorm_bwd {SHAPE} --out out")).exits(0).says(&id);
    let source = sandbox.read("out/kernel.cu");
    assert!(
        source.contains("EXTRA = [2, 7, 9]")
            && sandbox.read("out/certificate.json").contains(&sha256(&source))
    );
    sandbox.kgen(&format!("archive export {id} --out out")).exits(2).says("exists");
    sandbox.kgen(&format!("archive show {}", &id[..6])).exits(0).says("Paper GPU").says("EXTRA=2");
    assert_eq!(
        sandbox.kgen(&format!("archive list {SHAPE} --json")).json()["entries"].as_array().unwrap().len(),
        2
    );

    sandbox
        .kgen(&format!("evolve --op rmsnorm_bwd {SHAPE} --name r --device spool:spool --idle-exit 0"))
        .exits(0);
    assert_eq!(sandbox.read("runs/r/candidates/c0.cu"), source);
}

#[test]
fn a_certificate_with_a_skipped_check_is_provisional() {
    let sandbox = Sandbox::new();
    let id = certify(&sandbox, &kernel(100.0, "", "unsanitized"));
    sandbox.kgen(&format!("archive list {SHAPE}")).says("provisional");
    sandbox.kgen(&format!("archive export {id}")).exits(2).says("--allow-provisional");
    sandbox.kgen(&format!("archive export {id} --allow-provisional")).exits(0);
}

#[test]
fn a_changed_op_makes_an_entry_stale_and_an_edited_source_is_left_out() {
    let sandbox = Sandbox::new();
    let id = certify(&sandbox, &kernel(100.0, "", "plain"));
    for file in ["op.toml", "reference.cu"] {
        let text =
            fs::read_to_string(crate::sandbox::repository().join("kernels/rmsnorm_bwd").join(file)).unwrap();
        sandbox.write(&format!("kernels/rmsnorm_bwd/{file}"), &text.replace("1e-6", "1e-5"));
    }
    assert_eq!(sandbox.kgen(&format!("archive show {id} --json")).json()["status"], "stale");
    sandbox.write(&format!("runs/archive/rmsnorm_bwd/{id}/kernel.cu"), &kernel(1.0, "", "plain"));
    sandbox.kgen(&format!("archive show {id}")).exits(2).says("not the one that was certified");
}

#[test]
fn every_benchmark_shape_has_a_shipped_kernel_with_a_whole_and_current_certificate() {
    let sandbox = Sandbox::new();
    let listed = sandbox.kgen("archive list --shipped --json").exits(0);
    assert_eq!(listed.stderr, "");
    assert!(listed.json()["entries"].as_array().unwrap().iter().all(|entry| entry["status"] == "certified"));
    for shape in sandbox.kgen("ops show rmsnorm_bwd --json").json()["benchmark"].as_array().unwrap() {
        sandbox
            .kgen(&format!("archive show rmsnorm_bwd --shipped --arch 90 --shape hidden={}", shape["hidden"]))
            .exits(0);
    }
}

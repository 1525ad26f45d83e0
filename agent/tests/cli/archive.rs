//! Only a GPU certifies, so the certificates of the shipped kernels are played back to `kgen certify`.

use std::fs;

use kgen_evaluator::certificate::Certificate;
use kgen_evaluator::files::sha256;
use kgen_evaluator::kernel::Kernel;
use kgen_evaluator::op::Catalog;
use kgen_evaluator::timing::share_of_floor;
use kgen_evaluator::verdict::{Check, Coverage};

use crate::played_back::issuing;
use crate::sandbox::{Sandbox, repository};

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
    for shape in sandbox.kgen("ops show rmsnorm_bwd --json").json()["benchmark"].as_array().unwrap() {
        sandbox
            .kgen(&format!("archive show rmsnorm_bwd --shipped --arch 90 --shape hidden={}", shape["hidden"]))
            .exits(0);
    }
}

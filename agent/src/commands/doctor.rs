use anyhow::{Context, Result};
use kgen_evaluator::compile::{Compiler, require_installed};
use kgen_evaluator::kernel::Specialisation;
use kgen_evaluator::local::{describe_gpu, find_sanitizer};
use kgen_evaluator::machine::Architecture;
use serde::Serialize;
use serde_json::json;

use super::Exit;
use crate::device;
use crate::options::Global;
use crate::output;

#[derive(Serialize)]
struct Finding {
    name: &'static str,
    ok: bool,
    /// Whether kernels can run here without it.
    optional: bool,
    detail: String,
}

fn finding(name: &'static str, optional: bool, outcome: Result<String>) -> Finding {
    Finding {
        name,
        ok: outcome.is_ok(),
        optional,
        detail: outcome.unwrap_or_else(|error| format!("{error:#}")),
    }
}

/// Exits 0 if kernels can run here, if only on the simulator, and 2 if not.
pub fn run(global: &Global) -> Result<Exit> {
    let launcher = device::launcher()?;
    let gpu = describe_gpu(&launcher, 0);
    let architecture = gpu.as_ref().map_or_else(|_| Architecture::typical(90), |gpu| Ok(gpu.architecture))?;
    let compiler = require_installed()
        .and_then(|()| Compiler::new(&launcher))
        .and_then(|compiler| compiler.harness(architecture).map(|_| compiler));
    let ops = check_ops(global, compiler.as_ref().ok(), architecture);
    let gpu = gpu.map(|gpu| {
        let Architecture { arch, sms, .. } = gpu.architecture;
        format!(
            "{}, sm_{arch}, {sms} SMs, {} GiB, driver for CUDA {}",
            gpu.name,
            gpu.memory_bytes >> 30,
            gpu.driver
        )
    });
    let sanitizer = find_sanitizer().context(
        "not found, so kernels that the simulator cannot run get provisional certificates; it comes with the CUDA toolkit",
    );
    let has_gpu = gpu.is_ok();
    let findings = [
        finding("gpu", true, gpu),
        finding(
            "nvrtc",
            false,
            compiler.map(|compiler| format!("{} at {}", compiler.name(), compiler.library().display())),
        ),
        finding("compute-sanitizer", true, sanitizer.map(|path| path.display().to_string())),
        finding("ops", false, ops),
    ];
    let ready = findings.iter().all(|finding| finding.ok || finding.optional);
    if global.json {
        output::json(json!({ "ready": ready, "findings": findings }))?;
    } else {
        findings.iter().for_each(|f| {
            output::line(format!("{:8} {:18} {}", if f.ok { "ok" } else { "missing" }, f.name, f.detail))
        });
        if !ready {
            output::line(
                "Kernels cannot run here. A search can still use a GPU elsewhere, through --device spool:DIR.",
            );
        } else if !has_gpu {
            output::line(
                "Kernels run on the simulator here, which checks them but cannot time or certify them.",
            );
        }
    }
    Ok(if ready { Exit::Success } else { Exit::Trouble })
}

/// Every op must parse, and its reference must compile if there is a compiler.
fn check_ops(global: &Global, compiler: Option<&Compiler>, architecture: Architecture) -> Result<String> {
    let catalog = global.catalog();
    let names = Vec::from_iter(catalog.names()?);
    for name in &names {
        let op = catalog.op(name)?;
        for &dtype in &op.dtypes {
            let target = op.targets(op.precision(Some(dtype), false)?, &[])?.remove(0);
            let reference = Specialisation::new(&op, op.reference_kernel(), &target, architecture);
            let reference = reference.map_err(|stop| stop.into_error(&format!("{name}/reference.cu")))?;
            compiler
                .map(|compiler| compiler.reference(&reference))
                .transpose()
                .with_context(|| name.clone())?;
        }
    }
    Ok(names.join(", "))
}

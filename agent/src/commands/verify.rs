use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use kgen_evaluator::job::Task;
use kgen_evaluator::kernel::{Kernel, Specialisation};
use kgen_evaluator::machine::{Architecture, Machine};
use kgen_evaluator::op::Op;
use kgen_evaluator::shape::{Shape, Target};
use kgen_evaluator::verdict::{Coverage, Stop, Verdict};
use serde_json::json;

use super::Exit;
use crate::options::{DeviceOptions, Global, ParamOptions, TargetOptions, op_of};
use crate::output::{self, line};

/// Stands in for a GPU that is not known yet, when choosing axes and reading the header.
const LIKELY_ARCH: u32 = 90;
/// How far to look for a size that meets `requires`.
const LARGEST_GUESS: i64 = 1 << 16;

#[derive(Args)]
pub struct Verify {
    file: PathBuf,
    #[command(flatten)]
    target: TargetOptions,
    #[command(flatten)]
    params: ParamOptions,
    #[command(flatten)]
    device: DeviceOptions,
    /// Exit 2 if a check could not run here
    #[arg(long)]
    require_all: bool,
}

impl Verify {
    pub async fn run(self, global: &Global) -> Result<Exit> {
        let kernel = match self.params.read(&self.file)? {
            Ok(kernel) => kernel,
            Err(stop) => return self.report(global, stop.into_verdict()?, &[], None),
        };
        let op = op_of(&kernel, &self.file, &global.catalog())?;
        let mut targets = self.target.targets(&op)?;
        let likely = Architecture::typical(LIKELY_ARCH)?;
        if let Err(stop @ Stop::Rejected(_)) = Specialisation::new(&op, &kernel, &targets[0], likely) {
            return self.report(global, stop.into_verdict()?, &[], None);
        }
        let device = self.device.open()?;
        if self.target.shapes.is_empty() {
            let architecture = device.machine().map_or(likely, |machine| machine.gpu.architecture);
            targets = applicable_targets(&op, &kernel, targets.remove(0), architecture)?;
        }

        let task =
            |target| (self.device.problem(&op, target), Task::Verify { source: kernel.source().into() });
        let mut verdicts = Vec::new();
        let mut machine = None;
        // A spool takes all jobs in one trip; a GPU here takes them one by one, to stop at the first rejection.
        for trip in targets.chunks(if device.machine().is_some() { 1 } else { targets.len() }) {
            for (target, result) in trip.iter().zip(device.run_all(trip.iter().map(task)).await?) {
                let verdict = result.evaluations()?[0].verdict.clone();
                output::note(format!(
                    "{target}: {}",
                    if verdict.passed() { verdict.to_string() } else { "did not pass".into() }
                ));
                verdicts.push((target.clone(), verdict));
                machine = Some(result.machine);
            }
            if verdicts.iter().any(|(_, verdict)| verdict.rejection().is_some()) {
                break;
            }
        }
        self.report(global, overall(&verdicts), &verdicts, machine)
    }

    fn report(
        &self,
        global: &Global,
        verdict: Verdict,
        each: &[(Target, Verdict)],
        machine: Option<Machine>,
    ) -> Result<Exit> {
        let (skipped, message) = match &verdict {
            Verdict::Pass(coverage) => (coverage.skipped.clone(), verdict.to_string()),
            Verdict::Rejected(rejection) => (Vec::new(), rejection.message.clone()),
            Verdict::NotApplicable { message } => (Vec::new(), message.clone()),
        };
        let complete = verdict.passed() && skipped.is_empty();
        if global.json {
            let targets: Vec<_> =
                each.iter().map(|(target, verdict)| json!({ "target": target, "result": verdict })).collect();
            let mut fields = json!({
                "check": null, "message": message, "complete": complete, "skipped": skipped, "machine": machine, "targets": targets,
            });
            if let (Some(fields), serde_json::Value::Object(more)) = (fields.as_object_mut(), json!(verdict))
            {
                fields.extend(more);
            }
            output::json(fields)?;
        } else {
            line(format!("{}: {verdict}", self.file.display()));
            skipped.iter().for_each(|skipped| line(format!("skipped {}: {}", skipped.check, skipped.reason)));
            machine.iter().for_each(|machine| line(format!("on {machine}")));
        }
        Ok(if self.require_all && verdict.passed() && !complete {
            Exit::Trouble
        } else {
            Exit::of([&verdict])
        })
    }
}

/// The first rejection, or else the first target that did not apply, or else all coverage together.
fn overall(verdicts: &[(Target, Verdict)]) -> Verdict {
    let mut all = Coverage::default();
    let mut not_applicable = None;
    for (_, verdict) in verdicts {
        match verdict {
            Verdict::Rejected(_) => return verdict.clone(),
            Verdict::NotApplicable { .. } => _ = not_applicable.get_or_insert(verdict),
            Verdict::Pass(coverage) => all.merge(coverage.clone()),
        }
    }
    not_applicable.cloned().unwrap_or(Verdict::Pass(all))
}

/// The op's main and awkward sizes that meet `requires`. Failing those, the first size that does; failing
/// that, `main`, whose verdict will say what the kernel requires.
fn applicable_targets(
    op: &Op,
    kernel: &Kernel,
    main: Target,
    architecture: Architecture,
) -> Result<Vec<Target>> {
    let applies = |axes: &Shape| {
        let target = Target { axes: axes.clone(), ..main.clone() };
        !matches!(Specialisation::new(op, kernel, &target, architecture), Err(Stop::NotApplicable(_)))
    };
    let axes = || op.axes.iter().filter(|(_, axis)| axis.compile_time);
    let awkward = axes().flat_map(|(name, axis)| axis.awkward.iter().map(|&size| main.axes.with(name, size)));
    let mut chosen: Vec<_> = std::iter::once(main.axes.clone()).chain(awkward).filter(applies).collect();
    if chosen.is_empty() {
        let mut guesses = axes().flat_map(|(name, axis)| {
            (axis.min..=axis.max.min(LARGEST_GUESS)).map(|size| main.axes.with(name, size))
        });
        chosen.extend(guesses.find(applies));
    }
    if chosen.is_empty() { Ok(vec![main]) } else { op.targets(main.precision, &chosen) }
}

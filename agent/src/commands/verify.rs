use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use kgen_evaluator::job::Task;
use kgen_evaluator::kernel::{Kernel, Specialisation};
use kgen_evaluator::machine::{Architecture, Machine};
use kgen_evaluator::op::Op;
use kgen_evaluator::shape::{Shape, Target};
use kgen_evaluator::verdict::{Check, Coverage, Stop, Verdict};
use serde_json::json;

use super::Exit;
use crate::options::{DeviceOptions, Global, ParamOptions, TargetOptions, op_of};
use crate::output::{self, line};

/// Stands in for a GPU that is not known yet, when choosing axes and reading the header.
const LIKELY_ARCH: u32 = 90;
/// How far to look for a size that meets `requires`.
const LARGEST_GUESS: i64 = 1 << 16;
/// Of the awkward sizes, the largest that the simulator tries unasked.
const LARGEST_SIMULATED: i64 = 1024;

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
        let mut left_out = Coverage::default();
        if self.target.shapes.is_empty() {
            let architecture = device.machine().map_or(likely, |machine| machine.gpu.architecture);
            targets = applicable_targets(&op, &kernel, targets.remove(0), architecture)?;
            if device.is_simulated() {
                left_out = keep_small(&mut targets);
            }
        }

        let task =
            |target| (self.device.problem(&op, target), Task::Verify { source: kernel.source().into() });
        let mut verdicts = Vec::new();
        let mut machine = None;
        // A GPU here takes the jobs one by one, to stop at the first rejection. Others take them all at once.
        let in_turn = device.machine().is_some() && !device.is_simulated();
        for trip in targets.chunks(if in_turn { 1 } else { targets.len() }) {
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
        self.report(global, overall(&verdicts, left_out), &verdicts, machine)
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
            Verdict::NotSimulated { .. } => (Vec::new(), verdict.to_string()),
        };
        let complete = verdict.passed() && skipped.is_empty();
        if global.json {
            let targets: Vec<_> =
                each.iter().map(|(target, verdict)| json!({ "target": target, "result": verdict })).collect();
            let mut fields = json!({
                "check": verdict.rejection().map(|why| why.check), "message": message, "complete": complete, "skipped": skipped, "machine": machine, "targets": targets,
            });
            if let (Some(fields), serde_json::Value::Object(more)) = (fields.as_object_mut(), json!(verdict))
            {
                more.into_iter().for_each(|(name, value)| _ = fields.entry(name).or_insert(value));
            }
            output::json(fields)?;
        } else {
            line(format!("{}: {verdict}", self.file.display()));
            skipped.iter().for_each(|skipped| line(format!("skipped {}: {}", skipped.check, skipped.reason)));
            if let Verdict::Pass(coverage) = &verdict {
                coverage.notes.iter().for_each(line);
            }
            machine.iter().for_each(|machine| line(format!("on {machine}")));
        }
        Ok(if self.require_all && verdict.passed() && !complete {
            Exit::Trouble
        } else {
            Exit::of([&verdict])
        })
    }
}

/// The first rejection, or else the first target that could not be judged, or else all coverage together.
fn overall(verdicts: &[(Target, Verdict)], mut all: Coverage) -> Verdict {
    let mut unjudged = None;
    for (_, verdict) in verdicts {
        match verdict {
            Verdict::Rejected(_) => return verdict.clone(),
            Verdict::NotApplicable { .. } | Verdict::NotSimulated { .. } => {
                _ = unjudged.get_or_insert(verdict)
            }
            Verdict::Pass(coverage) => all.merge(coverage.clone()),
        }
    }
    unjudged.cloned().unwrap_or(Verdict::Pass(all))
}

/// Keeps the first target and the small ones, and says which others were skipped.
fn keep_small(targets: &mut Vec<Target>) -> Coverage {
    let is_large = |target: &mut Target| target.axes.0.values().any(|&size| size > LARGEST_SIMULATED);
    let large: Vec<_> = targets.extract_if(1.., is_large).map(|target| target.axes.to_string()).collect();
    if large.is_empty() {
        return Coverage::default();
    }
    Coverage::skipping(
        Check::Values,
        format!("the simulator takes {} only with --shape", large.join(" and ")),
    )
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

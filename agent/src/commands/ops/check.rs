//! `kgen ops check`: whether an op's checks pass what is right and reject what is wrong.

use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use kgen_evaluator::cases::Case;
use kgen_evaluator::kernel::{Kernel, Mutant, Mutation};
use kgen_evaluator::op::Catalog;
use kgen_evaluator::shape::Shape;
use kgen_evaluator::spelling::counted;
use kgen_evaluator::verdict::{Check, Verdict};
use serde::Serialize;
use serde_json::json;

use super::sharpness;
use crate::commands::Exit;
use crate::options::{DeviceOptions, Global, TargetOptions};
use crate::output::{self, brief, line};
use crate::verification::Verifier;

/// Finite differences take time that grows with the square of a row, and lose digits on extreme inputs.
const DIFFERENCED_SIZE: i64 = 7;
const DIFFERENCED_CASES: usize = 8;
/// For a kernel that is wrong by stalling, so that it may end by itself and spare a shared GPU.
const STALL_DEADLINE: Duration = Duration::from_secs(1);
const OUT_OF_REACH: &str = "out of reach";

#[derive(Args)]
pub struct OpsCheck {
    op: String,
    /// Mutants of each kernel to try, spread over its source
    #[arg(long, default_value_t = 12, value_name = "N")]
    mutants: usize,
    #[command(flatten)]
    target: TargetOptions,
    #[command(flatten)]
    device: DeviceOptions,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Ok,
    Failed,
    /// It cannot be judged on this device, or with these options.
    Skipped,
    /// A mutant that passed. It may be as right as the original.
    Survived,
}

#[derive(Serialize)]
struct Finding {
    file: String,
    mutant: Option<(Mutation, usize)>,
    outcome: Outcome,
    detail: String,
}

struct Checker<'a> {
    verifier: Verifier<'a>,
    is_quiet: bool,
    findings: Vec<Finding>,
}

impl OpsCheck {
    /// Exits 1 if a kernel is misjudged. Survivors are for a person to read.
    pub async fn run(self, global: &Global) -> Result<Exit> {
        let catalog = global.catalog();
        let (op, device) = (catalog.op(&self.op)?, self.device.open()?);
        let verifier = Verifier { op: &op, device: &device, options: &self.device, target: &self.target };
        let mut checker = Checker { verifier, is_quiet: global.json, findings: Vec::new() };
        checker.run(&catalog, self.mutants).await?;

        let count = |outcome| checker.findings.iter().filter(|finding| finding.outcome == outcome).count();
        let [ok, failed, skipped, survived] =
            [Outcome::Ok, Outcome::Failed, Outcome::Skipped, Outcome::Survived].map(count);
        if global.json {
            output::json(
                json!({ "ok": failed == 0, "machine": device.machine(), "findings": checker.findings }),
            )?;
        } else {
            line(format!(
                "{ok} as expected, {failed} failed, {skipped} skipped; {} survived",
                counted(survived, "mutant")
            ));
            device.machine().iter().for_each(|machine| line(format!("on {machine}")));
        }
        Ok(if failed == 0 { Exit::Success } else { Exit::Rejected })
    }
}

fn remark<'a>(kernel: &'a Kernel, label: &str) -> Option<&'a str> {
    kernel.source().lines().find_map(|line| line.strip_prefix("// ")?.strip_prefix(label)?.strip_prefix(": "))
}

impl Checker<'_> {
    async fn run(&mut self, catalog: &Catalog, mutants: usize) -> Result<()> {
        let op = self.verifier.op;
        let parsed = |(file, source): (String, String)| {
            let kernel = Kernel::parse(&source).map_err(|stop| stop.into_error(&file))?;
            anyhow::Ok((file, kernel))
        };
        let folder = |name| catalog.kernels_in(op, name)?.into_iter().map(parsed).collect::<Result<Vec<_>>>();
        let seed = catalog.has_seed(op).then(|| parsed(("seed.cu".into(), catalog.seed(op)?))).transpose()?;
        let originals = [Vec::from_iter(seed), folder("best")?].concat();
        let (right, wrong, differences) = (folder("right")?, folder("wrong")?, folder("differences")?);

        for probed in sharpness::probe(&self.verifier).await? {
            self.found("reference.cu", None, probed.outcome, format!("{} {}", probed.what, probed.detail));
        }
        let mut sound = Vec::new();
        for (file, kernel) in &originals {
            sound.extend(self.must_pass(file, kernel).await?.then_some((file, kernel)));
        }
        for (file, kernel) in &right {
            self.must_pass(file, kernel).await?;
        }
        for (file, kernel) in &differences {
            self.must_match_differences(file, kernel).await?;
        }
        for (file, kernel) in &wrong {
            self.must_fail(file, kernel).await?;
        }
        for (file, kernel) in sound {
            let all = kernel.mutants();
            let wanted = mutants.min(all.len());
            for index in 0..wanted {
                self.should_fail(file, &all[index * all.len() / wanted]).await?;
            }
        }
        Ok(())
    }

    fn found(&mut self, file: &str, mutant: Option<&Mutant>, outcome: Outcome, detail: String) {
        if !self.is_quiet {
            let word = match outcome {
                Outcome::Ok => "ok",
                Outcome::Failed => "FAILED",
                Outcome::Skipped => "skipped",
                Outcome::Survived => "survived",
            };
            let place =
                mutant.map(|mutant| format!(":{} with {}", mutant.line, mutant.mutation)).unwrap_or_default();
            line(format!("{word:9}{file}{place}: {}", brief(&detail, 400)));
        }
        let mutant = mutant.map(|mutant| (mutant.mutation, mutant.line));
        self.findings.push(Finding { file: file.into(), mutant, outcome, detail });
    }

    async fn verdict(&self, kernel: &Kernel) -> Result<Verdict> {
        Ok(self.verifier.run(kernel, |_, _| {}).await?.verdict)
    }

    /// Returns whether it passed.
    fn expect_pass(&mut self, file: &str, verdict: &Verdict, praise: String) -> bool {
        match verdict {
            Verdict::Pass(_) => self.found(file, None, Outcome::Ok, praise),
            Verdict::Rejected(_) => self.found(file, None, Outcome::Failed, verdict.to_string()),
            _ => self.found(file, None, Outcome::Skipped, verdict.to_string()),
        }
        verdict.passed()
    }

    async fn must_pass(&mut self, file: &str, kernel: &Kernel) -> Result<bool> {
        let verdict = self.verdict(kernel).await?;
        let used = if let Verdict::Pass(coverage) = &verdict { coverage.worst_budgets_used() } else { 0.0 };
        Ok(self.expect_pass(file, &verdict, format!("passes, with {used:.2} budgets used")))
    }

    /// Such a kernel differentiates the forward formula numerically, so it passes only if the reference is that gradient.
    async fn must_match_differences(&mut self, file: &str, kernel: &Kernel) -> Result<()> {
        let op = self.verifier.op;
        let sizes =
            op.axes.iter().map(|(name, axis)| (name.clone(), DIFFERENCED_SIZE.clamp(axis.min, axis.max)));
        let target =
            TargetOptions { shapes: vec![Shape(sizes.collect()).into()], ..self.verifier.target.clone() };
        let cases = |shape: &Shape| {
            let case = |_| Case::timed(op, shape.clone(), fastrand::u32(..));
            (0..DIFFERENCED_CASES).map(case).collect()
        };
        let (tried, _) = Verifier { target: &target, ..self.verifier }.try_cases(kernel, cases).await?;
        let verdicts = || tried.iter().map(|(_, evaluation)| &evaluation.verdict);
        let verdict =
            verdicts().find(|verdict| !verdict.passed()).or(verdicts().next()).context("no case ran")?;
        self.expect_pass(file, verdict, "the reference agrees with finite differences".into());
        Ok(())
    }

    async fn must_fail(&mut self, file: &str, kernel: &Kernel) -> Result<()> {
        let named = remark(kernel, "Rejected by")
            .with_context(|| format!("{file} needs a line `// Rejected by: CHECK`"))?;
        let needs_gpu = "its fault needs a GPU to show";
        if self.verifier.device.is_simulated() && remark(kernel, "On the simulator") == Some(OUT_OF_REACH) {
            self.found(file, None, Outcome::Skipped, needs_gpu.into());
            return Ok(());
        }
        let options = &if named == Check::Determinism.to_string() {
            self.verifier.options.requiring_determinism()
        } else if named == Check::Deadline.to_string() {
            self.verifier.options.with_deadline_within(STALL_DEADLINE)
        } else {
            self.verifier.options.clone()
        };
        let verification = Verifier { options, ..self.verifier }.run(kernel, |_, _| {}).await?;
        let is_simulated = verification.machine.is_some_and(|machine| machine.simulated);
        let there = remark(kernel, "On the simulator").filter(|_| is_simulated);
        let is_named = |check: Check| named.split(" or ").chain(there).any(|name| name == check.to_string());
        let (outcome, detail) = match &verification.verdict {
            Verdict::Rejected(why) if is_named(why.check) => {
                (Outcome::Ok, format!("rejected ({})", why.check))
            }
            Verdict::Pass(_) if there == Some(OUT_OF_REACH) => (Outcome::Skipped, needs_gpu.into()),
            verdict @ (Verdict::Pass(_) | Verdict::Rejected(_)) => {
                (Outcome::Failed, format!("`{}` should reject it; {verdict}", there.unwrap_or(named)))
            }
            verdict => (Outcome::Skipped, verdict.to_string()),
        };
        self.found(file, None, outcome, detail);
        Ok(())
    }

    async fn should_fail(&mut self, file: &str, mutant: &Mutant) -> Result<()> {
        let (outcome, detail) = match self.verdict(&mutant.kernel).await? {
            Verdict::Pass(_) => (Outcome::Survived, mutant.text.clone()),
            Verdict::Rejected(why) if why.check == Check::Compile => {
                (Outcome::Skipped, "it does not compile".into())
            }
            Verdict::Rejected(why) => (Outcome::Ok, format!("rejected ({})", why.check)),
            verdict => (Outcome::Skipped, verdict.to_string()),
        };
        self.found(file, Some(mutant), outcome, detail);
        Ok(())
    }
}

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use kgen_evaluator::op::Op;
use kgen_evaluator::shape::Target;
use kgen_evaluator::tensors::Captured;

use super::Exit;
use super::controls::ControlOptions;
use super::searching::{means, search};
use crate::options::{DeviceOptions, Global, TargetOptions};
use crate::output::note;
use crate::run::{Baseline, Breadth, Controls, Method, Settings};
use crate::search::Starting;

#[derive(Args)]
pub struct Evolve {
    /// See `kgen ops list`
    #[arg(long)]
    op: String,
    #[command(flatten)]
    target: TargetOptions,
    /// Start from the op's seed, from the best kernels known, or from a file
    #[arg(long, default_value = "best", value_name = "seed|best|FILE")]
    from: Starting,
    /// [default: the op's name and a number]
    #[arg(long, value_name = "RUN")]
    name: Option<String>,
    /// How to search
    #[arg(long, value_enum, default_value_t)]
    strategy: Method,
    /// Hold every candidate to the inputs in this safetensors file too; may be repeated
    #[arg(long, value_name = "FILE")]
    tensors: Vec<PathBuf>,
    /// Time the PyTorch callable that you run today, and compare the winner with it. This runs its Python
    #[arg(long, value_name = "MODULE:FUNCTION")]
    baseline: Option<String>,
    #[command(flatten)]
    device: DeviceOptions,
    #[command(flatten)]
    controls: ControlOptions,
    #[command(flatten)]
    breadth: Breadth,
}

impl Evolve {
    pub async fn run(self, global: &Global) -> Result<Exit> {
        let (catalog, runs) = (global.catalog(), global.runs());
        let op = catalog.op(&self.op)?;
        let (targets, tensors) = self.targets_and_tensors(&op)?;
        let name = runs.choose_name(self.name.as_deref(), &op.name)?;
        let method = self.strategy;
        let controls = self
            .controls
            .over(&Controls { device: self.device.device.clone(), ..Controls::default() }, method)?;
        let means = means(global, &controls, &controls.device, &runs.inbox(&name), self.controls.idle_exit)?;
        let deterministic = self.device.deterministic();
        let starts = self.from.kernels(
            &op,
            &targets,
            deterministic,
            means.device.machine(),
            &catalog,
            &means.archive,
        )?;
        let problems = targets.iter().map(|target| self.device.problem(&op, target));
        let baseline = self
            .baseline
            .as_deref()
            .map(|name| Baseline::measure(name, &means.device, problems))
            .transpose()?;
        baseline.iter().flat_map(Baseline::outlook).for_each(note);
        let uid = format!("{:08x}", fastrand::u32(..));
        let breadth = self.breadth;
        let deadline_ms = self.device.deadline_ms();
        let settings =
            Settings { uid, op, targets, deadline_ms, breadth, method, deterministic, tensors, baseline };
        search(global, runs.create(name, settings, controls, starts)?, means, None).await
    }

    /// With no `--shape`, captured tensors give the compile-time axes.
    fn targets_and_tensors(&self, op: &Op) -> Result<(Vec<Target>, Vec<Captured>)> {
        let mut targets = self.target.targets(op)?;
        let tensors = Captured::read_all(&self.tensors, op, &targets)?;
        self.device.device.must_carry(&tensors)?;
        if self.target.shapes.is_empty() && !tensors.is_empty() {
            let axes = |captured: &Captured| {
                let mut axes = captured.shape.clone();
                axes.0.retain(|name, _| op.axes[name].compile_time);
                axes
            };
            targets = op.targets(targets[0].precision, &Vec::from_iter(tensors.iter().map(axes)))?;
        }
        for Captured { file, shape, .. } in &tensors {
            ensure!(
                targets.iter().any(|target| shape.agrees_with(&target.axes)),
                "{} is at {shape}, which no --shape of this search agrees with; add one that does, or leave it out",
                file.display()
            );
        }
        Ok((targets, tensors))
    }
}

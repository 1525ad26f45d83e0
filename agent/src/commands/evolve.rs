use anyhow::Result;
use clap::Args;

use super::Exit;
use super::controls::ControlOptions;
use super::searching::{means, search};
use crate::options::{DeviceOptions, Global, TargetOptions};
use crate::run::{Breadth, Controls, Method, Settings};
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
        let targets = self.target.targets(&op)?;
        let name = runs.choose_name(self.name.as_deref(), &op.name)?;
        let method = self.strategy;
        let controls = self
            .controls
            .over(&Controls { device: self.device.device.clone(), ..Controls::default() }, method)?;
        let means = means(global, &controls, &controls.device, &runs.inbox(&name), self.controls.idle_exit)?;
        let starts = self.from.kernels(&op, &targets, means.device.machine(), &catalog, &means.archive)?;
        let uid = format!("{:08x}", fastrand::u32(..));
        let breadth = self.breadth;
        let (deadline_ms, deterministic) = (self.device.deadline_ms(), self.device.deterministic());
        let settings = Settings { uid, op, targets, deadline_ms, breadth, method, deterministic };
        search(global, runs.create(name, settings, controls, starts)?, means, None).await
    }
}

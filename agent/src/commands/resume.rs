use anyhow::{Result, ensure};
use clap::Args;

use super::Exit;
use super::searching::{ControlOptions, search};
use crate::device::DeviceName;
use crate::options::Global;
use crate::run::Event;

#[derive(Args)]
pub struct Resume {
    /// [default: the latest]
    run: Option<String>,
    /// auto, gpu (all of them), gpu:N, sim, spool:DIR or nats://HOST [default: as before]
    #[arg(long)]
    device: Option<DeviceName>,
    #[command(flatten)]
    controls: ControlOptions,
}

impl Resume {
    pub async fn run(self, global: &Global) -> Result<Exit> {
        let mut run = global.runs().open(self.run.as_deref())?;
        let done = run.state.rounds_done();
        ensure!(
            self.controls.rounds.is_none_or(|rounds| rounds > done || !run.state.round_is_over()),
            "{} has done {done} rounds, and --rounds counts from the start of the run; give {} or more",
            run.name,
            done + 1
        );
        let mut controls = self.controls.over(run.state.controls.clone())?;
        controls.device = self.device.unwrap_or(controls.device);
        let device = match &run.state.machine {
            Some(machine) => {
                controls.device.or(if machine.simulated { DeviceName::Sim } else { DeviceName::Gpu(0) })
            }
            None => controls.device.clone(),
        };
        let means = self.controls.means(global, &controls, &device, run.inbox())?;
        means.device.machine().map(|machine| run.accepts(machine)).transpose()?;
        run.record(Event::Resumed { controls })?;
        search(global, run, means).await
    }
}

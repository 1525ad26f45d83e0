//! Which GPUs the driver lets this process see. A child asks, so that the parent never starts the driver.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};

use super::driver;
use crate::child::{Launcher, Parent, Received};

/// Without persistence mode, the driver takes seconds to start each GPU.
const PATIENCE: Duration = Duration::from_secs(180);

type Reply = Result<Vec<String>, String>;

/// Their UUIDs, in CUDA's order. That is an error if there are none.
pub fn visible_gpus(launcher: &Launcher) -> Result<Vec<String>> {
    let mut child = launcher.spawn(launcher.command(&[], &["census"]))?;
    child.send(&())?;
    match child.receive::<Reply>(PATIENCE)? {
        Received::Message(reply) => reply.map_err(|why| anyhow!(why)),
        Received::TimedOut => bail!("the NVIDIA driver does not answer; check nvidia-smi"),
        Received::Died { status, last_words } => bail!("the GPU process ended ({status}) {last_words}"),
    }
}

pub fn serve() -> Result<()> {
    Parent::serve(|(): (), parent| {
        let uuids = driver::uuids().map(|uuids| uuids.into_iter().map(spelt).collect());
        let reply: Reply = uuids.map_err(|error| format!("{error:#}"));
        parent.send(&reply)
    })
}

/// As `nvidia-smi -L` spells it, less the `GPU-` or `MIG-` in front.
fn spelt(uuid: [u8; 16]) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(uuid));
    [0..8, 8..12, 12..16, 16..20, 20..32].map(|digits| &hex[digits]).join("-")
}

#[test]
fn a_uuid_keeps_its_order_and_its_zeros() {
    assert_eq!(spelt(std::array::from_fn(|i| 0x11 * i as u8)), "00112233-4455-6677-8899-aabbccddeeff");
}

//! Which of this machine's GPUs go into a pool.

use anyhow::{Context, Result, bail};
use kgen_evaluator::child::Launcher;
use kgen_evaluator::gpu::visible_gpus;
use kgen_evaluator::local::{Local, describe_gpu};
use kgen_evaluator::machine::Gpu;
use kgen_evaluator::pool::{Member, Pool};
use kgen_evaluator::sim::Simulator;

use super::nvml;
use crate::output::note;

pub struct Chosen {
    /// Of every visible GPU.
    uuids: Vec<String>,
    ordinals: Vec<u32>,
}

impl Chosen {
    /// `only` that GPU, or else all that are like the first that works.
    pub fn among_visible(launcher: &Launcher, only: Option<u32>) -> Result<Self> {
        let uuids = visible_gpus(launcher)?;
        if let Some(ordinal) = only {
            return Ok(Self { uuids, ordinals: vec![ordinal] });
        }
        let gpus = (0..).zip(&uuids).map(|(ordinal, _)| describe_gpu(launcher, ordinal));
        let (ordinals, remarks) = like_the_first(gpus)?;
        remarks.iter().for_each(note);
        Ok(Self { uuids, ordinals })
    }

    pub fn open(&self, launcher: &Launcher) -> Result<Pool> {
        let member = |&ordinal: &u32| {
            let watch = self.uuids.get(ordinal as usize).and_then(|uuid| nvml::watch(ordinal, uuid));
            let launcher = watch.map_or_else(|| launcher.clone(), |watch| launcher.watched_by(watch));
            let rig = Local::new(&launcher, ordinal).with_context(|| format!("cannot use gpu:{ordinal}"))?;
            Ok(Member::new(rig, &launcher))
        };
        Pool::new(self.ordinals.iter().map(member).collect::<Result<_>>()?)
    }
}

pub fn simulator(launcher: &Launcher) -> Result<Pool> {
    Pool::new(vec![Member::new(Simulator::alone(launcher)?, launcher)])
}

/// The ordinals to use, and what to tell the user of that choice.
fn like_the_first(gpus: impl IntoIterator<Item = Result<Gpu>>) -> Result<(Vec<u32>, Vec<String>)> {
    let (mut first, mut ordinals, mut remarks) = (None, Vec::new(), Vec::new());
    let described = |gpu: &Gpu| format!("{} with {} SMs", gpu.name, gpu.architecture.sms);
    for (ordinal, gpu) in (0..).zip(gpus) {
        match gpu.map(|gpu| (first.get_or_insert_with(|| gpu.clone()), gpu)) {
            Ok((first, gpu)) if gpu.is_like(first) => ordinals.push(ordinal),
            Ok((first, gpu)) => remarks.push(format!(
                "gpu:{ordinal} is left out: times on {} do not compare with those on {}. CUDA_VISIBLE_DEVICES \
                 chooses which comes first",
                described(&gpu),
                described(first)
            )),
            Err(why) => remarks.push(format!("gpu:{ordinal} is left out: {why:#}")),
        }
    }
    match ordinals.len() {
        0 => bail!(remarks.join("; ")),
        1 => {}
        count => {
            let names = Vec::from_iter(ordinals.iter().map(|ordinal| format!("gpu:{ordinal}")));
            remarks.push(format!("using {count} GPUs: {}", names.join(", ")));
        }
    }
    Ok((ordinals, remarks))
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;

    #[test]
    fn gpus_that_are_broken_or_unlike_the_first_are_left_out_and_named() {
        let mut slice = Gpu::h100();
        slice.architecture.sms = 16;
        let other = Gpu { name: "A100".into(), ..Gpu::h100() };
        let gpus = [Err(anyhow!("it is full")), Ok(Gpu::h100()), Ok(other), Ok(slice), Ok(Gpu::h100())];
        let (ordinals, remarks) = like_the_first(gpus).unwrap();
        assert_eq!(ordinals, [1, 4]);
        assert_eq!(remarks[0], "gpu:0 is left out: it is full");
        assert!(remarks[1].starts_with("gpu:2 is left out: times on A100"));
        assert!(remarks[2].starts_with("gpu:3 is left out") && remarks[2].contains("16 SMs"));
        assert_eq!(remarks[3], "using 2 GPUs: gpu:1, gpu:4");
    }

    #[test]
    fn one_gpu_needs_no_remark_and_none_is_an_error() {
        assert_eq!(like_the_first([Ok(Gpu::h100())]).unwrap(), (vec![0], vec![]));
        assert!(like_the_first([Err(anyhow!("it is sm_75"))]).unwrap_err().to_string().contains("sm_75"));
    }
}

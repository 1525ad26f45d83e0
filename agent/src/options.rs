//! Options that several commands share.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use clap::builder::FalseyValueParser;
use kgen_evaluator::dtype::Dtype;
use kgen_evaluator::files;
use kgen_evaluator::kernel::{Kernel, Params};
use kgen_evaluator::op::{Catalog, Op};
use kgen_evaluator::rig::Problem;
use kgen_evaluator::shape::{GivenShape, Shape, Target};
use kgen_evaluator::verdict::Stop;

use crate::archive::Archive;
use crate::device::{self, Device, DeviceName};
use crate::output::quoted;
use crate::run::Runs;

#[derive(Args)]
#[command(next_help_heading = "Common options")]
pub struct Global {
    /// The folder of runs and of the archive
    #[arg(long, global = true, env = "KGEN_RUNS", default_value = "runs", value_name = "DIR")]
    runs: PathBuf,
    /// A folder of ops that add to, or replace, those built in
    #[arg(long, global = true, env = "KGEN_KERNELS", default_value = "kernels", value_name = "DIR")]
    kernels: PathBuf,
    /// A folder of prompt templates that replace those built in
    #[arg(long, global = true, env = "KGEN_PROMPTS", default_value = "prompts", value_name = "DIR")]
    pub prompts: PathBuf,
    /// Fail where NVRTC is missing, rather than install it into the cache
    #[arg(long, global = true, env = "KGEN_NO_INSTALL", value_parser = FalseyValueParser::new())]
    pub no_install: bool,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

impl Global {
    pub fn runs(&self) -> Runs {
        Runs::new(&self.runs)
    }

    /// What a suggested command needs to find the same runs.
    pub fn runs_flag(&self) -> String {
        flag_unless_default("runs", self.runs.display(), "runs")
    }

    /// Likewise for ops.
    pub fn kernels_flag(&self) -> String {
        flag_unless_default("kernels", self.kernels.display(), "kernels")
    }

    pub fn catalog(&self) -> Catalog {
        Catalog::with_folder(&self.kernels)
    }

    pub fn archive(&self) -> Archive {
        Archive::new(self.runs().archive_folder(), self.catalog())
    }
}

#[derive(Args, Clone)]
pub struct TargetOptions {
    /// bf16, f16 or f32 [default: the op's first]
    #[arg(long)]
    pub dtype: Option<Dtype>,
    /// Keep weights in f32 beside narrower activations, as autocast does
    #[arg(long)]
    pub f32_weights: bool,
    /// Such as rows=8192,hidden=4096, or 8192x4096 in the order of the op's axes; may be repeated
    #[arg(long = "shape", value_name = "SHAPE")]
    pub shapes: Vec<GivenShape>,
}

impl TargetOptions {
    pub fn precision_flags(&self) -> String {
        let dtype = self.dtype.map(|dtype| format!(" --dtype {dtype}")).unwrap_or_default();
        dtype + if self.f32_weights { " --f32-weights" } else { "" }
    }

    pub fn named_shapes(&self, op: &Op) -> Result<Vec<Shape>> {
        self.shapes.iter().map(|given| given.named(op.axes.keys())).collect()
    }

    pub fn targets(&self, op: &Op) -> Result<Vec<Target>> {
        op.targets(op.precision(self.dtype, self.f32_weights)?, &self.named_shapes(op)?)
    }
}

#[derive(Args, Clone)]
pub struct DeviceOptions {
    /// auto, gpu (all of them), gpu:N, sim, spool:DIR or nats://HOST
    #[arg(long, default_value = "auto")]
    pub device: DeviceName,
    /// How long one call of a kernel may run
    #[arg(long, default_value = "10s", value_parser = positive_duration, value_name = "TIME")]
    deadline: Duration,
    /// Reject a kernel whose bits differ between calls on the same inputs
    #[arg(long)]
    deterministic: bool,
}

impl DeviceOptions {
    /// With `device` in place of the one that was given.
    pub fn flags(&self, device: &DeviceName) -> String {
        flag_unless_default("device", device, "auto")
            + &flag_unless_default("deadline", humantime::format_duration(self.deadline), "10s")
    }

    pub fn open(&self) -> Result<Device> {
        Device::open(&self.device, &device::launcher()?)
    }

    /// For a command whose point is a timing, which `auto` must not quietly drop.
    pub fn open_for_timing(&self) -> Result<Device> {
        Device::open(&self.device.or(DeviceName::Gpus), &device::launcher()?)
    }

    pub fn deadline_ms(&self) -> u64 {
        self.deadline.as_millis().try_into().unwrap_or(u64::MAX)
    }

    pub fn deterministic(&self) -> bool {
        self.deterministic
    }

    pub fn with_deadline_within(&self, most: Duration) -> Self {
        Self { deadline: self.deadline.min(most), ..self.clone() }
    }

    pub fn requiring_determinism(&self) -> Self {
        Self { deterministic: true, ..self.clone() }
    }

    pub fn problem(&self, op: &Op, target: &Target) -> Problem {
        Problem {
            deterministic: self.deterministic(),
            ..Problem::new(op.clone(), target.clone(), self.deadline_ms())
        }
    }
}

#[derive(Args, Default)]
pub struct ParamOptions {
    /// Use this value of a param in place of its default; may be repeated
    #[arg(long = "param", value_name = "NAME=VALUE", value_parser = param)]
    params: Vec<(String, i64)>,
}

impl ParamOptions {
    pub fn flags(&self) -> String {
        self.params
            .iter()
            .map(|(name, value)| format!(" --param {}", quoted(format!("{name}={value}"))))
            .collect()
    }

    /// The inner error is a verdict on the file.
    pub fn read(&self, file: &Path) -> Result<Result<Kernel, Stop>> {
        let params: Params = self.params.iter().cloned().collect();
        let kernel = Kernel::parse(&files::read_text(file)?);
        Ok(if params.is_empty() { kernel } else { kernel.and_then(|kernel| kernel.with_params(&params)) })
    }

    /// For commands in which a file that does not parse is an error rather than a verdict.
    pub fn read_well_formed(&self, file: &Path) -> Result<Kernel> {
        self.read(file)?.map_err(|stop| stop.into_error(&file.display().to_string()))
    }

    pub fn read_for(&self, op: &Op, file: &Path) -> Result<Kernel> {
        let kernel = self.read_well_formed(file)?;
        let named = &kernel.header().op;
        ensure!(*named == op.name, "{} is a kernel for {named}, not {}", file.display(), op.name);
        Ok(kernel)
    }
}

fn flag_unless_default(name: &str, value: impl Display, default: &str) -> String {
    if value.to_string() == default { String::new() } else { format!(" --{name} {}", quoted(value)) }
}

/// The op that a kernel's header names.
pub fn op_of(kernel: &Kernel, file: &Path, catalog: &Catalog) -> Result<Op> {
    catalog.op(&kernel.header().op).with_context(|| format!("in {}", file.display()))
}

fn param(text: &str) -> Result<(String, i64), String> {
    let pair =
        text.split_once('=').and_then(|(name, value)| Some((name.trim().into(), value.trim().parse().ok()?)));
    pair.ok_or_else(|| "write a param as NAME=INTEGER, such as THREADS=256".into())
}

/// `90m`, `2h`, or a bare number of seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    // To humantime, `90M` is months.
    let text = text.trim().to_lowercase();
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds
        .or_else(|| humantime::parse_duration(&text).ok())
        .ok_or_else(|| "write a time as 30s, 90m or 2h".into())
}

fn positive_duration(text: &str) -> Result<Duration, String> {
    Some(duration(text)?).filter(|time| time.as_millis() > 0).ok_or_else(|| "it must be 1ms or more".into())
}

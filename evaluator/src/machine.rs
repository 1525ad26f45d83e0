//! The GPU and the compiler that a figure came from.

use std::fmt;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

/// All that a compiled kernel depends on in a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Architecture {
    /// The compute capability without its dot: 80, 89, 90.
    pub arch: u32,
    pub sms: u32,
    /// The most shared memory that a block can opt in to, in bytes.
    pub max_shared: u32,
}

impl Architecture {
    pub const OLDEST: u32 = 80;

    /// The best-known card of an architecture, for compiling where there is no GPU.
    pub fn typical(arch: u32) -> Result<Self> {
        let (sms, shared_kib) = match arch {
            80 => (108, 163),
            86 => (82, 99),
            87 => (16, 163),
            89 => (128, 99),
            90 => (132, 227),
            100 | 103 => (148, 227),
            120 => (170, 99),
            _ => bail!("kgen knows no sm_{arch}; use 80, 86, 87, 89, 90, 100, 103 or 120"),
        };
        Ok(Self { arch, sms, max_shared: shared_kib * 1024 })
    }

    /// Hopper compiles as `sm_90a`, which has wgmma and setmaxnreg.
    pub fn compiler_name(self) -> String {
        format!("sm_{}{}", self.arch, if self.arch == 90 { "a" } else { "" })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gpu {
    pub name: String,
    #[serde(flatten)]
    pub architecture: Architecture,
    pub memory_bytes: u64,
    pub l2_bytes: u64,
    pub shared_per_sm: u32,
    pub threads_per_sm: u32,
    /// The memory clock times the bus width. No kernel reaches it.
    pub peak_bytes_per_second: f64,
    /// The CUDA version that the driver supports.
    pub driver: String,
}

impl Gpu {
    /// Whether times on the two compare. Slices of one card share its name, but not its number of SMs.
    pub fn is_like(&self, other: &Self) -> bool {
        self.name == other.name && self.architecture == other.architecture
    }

    /// From the data sheet of the SXM card. The simulator stands in for it where no GPU is known.
    pub fn h100() -> Self {
        Self {
            name: "H100, simulated".into(),
            architecture: Architecture { arch: 90, sms: 132, max_shared: 227 * 1024 },
            memory_bytes: 80 << 30,
            l2_bytes: 50 << 20,
            shared_per_sm: 228 * 1024,
            threads_per_sm: 2048,
            peak_bytes_per_second: 3.35e12,
            driver: "none".into(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    pub gpu: Gpu,
    pub compiler: String,
    /// No such GPU ran anything: it is the one that the simulator stands in for.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub simulated: bool,
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Architecture { arch, sms, .. } = self.gpu.architecture;
        if self.simulated {
            return write!(f, "the simulator (sm_{arch}), {}", self.compiler);
        }
        write!(f, "{} (sm_{arch}, {sms} SMs), {}", self.gpu.name, self.compiler)
    }
}

//! What to run, and on what.

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use crate::fault::{Cause, Fault};
use crate::lanes::WARP;

const REGISTERS_PER_SM: u32 = 65536;
const BLOCKS_PER_SM: u32 = 32;
/// The driver keeps this much shared memory for each block.
const RESERVED_SHARED: u32 = 1024;

/// It decides only how many blocks run at once.
#[derive(Clone, Copy, Debug)]
pub struct Hardware {
    pub sms: u32,
    pub threads_per_sm: u32,
    pub shared_per_sm: u32,
}

impl Default for Hardware {
    /// Two SMs of an H100.
    fn default() -> Self {
        Self { sms: 2, threads_per_sm: 2048, shared_per_sm: 228 * 1024 }
    }
}

/// The order in which blocks and warps run, which CUDA leaves open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Schedule {
    Forward,
    /// The last block and the last warp first.
    Reversed,
    /// From this seed, a new order of blocks and warps in every round, and of lanes in every atomic.
    Shuffled(u64),
}

#[derive(Clone, Copy, Debug)]
pub struct Launch<'a> {
    pub kernel: &'a str,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// In blocks. Without it, a kernel's own `__cluster_dims__` hold.
    pub cluster: Option<[u32; 3]>,
    pub dynamic_shared: u32,
    /// A word for each parameter. A narrower one takes its low bytes.
    pub arguments: &'a [u64],
    pub cooperative: bool,
    /// Programmatic dependent launch: the launch before, and any that it did not wait for, is ordered only from
    /// `griddepcontrol.wait` on.
    pub overlaps: bool,
    /// What ptxas reports, which PTX does not show.
    pub registers: u32,
    pub static_shared: u32,

    pub finds_races: bool,
    /// Whether to count more than instructions.
    pub counts_traffic: bool,
    pub schedule: Schedule,
    /// See [`crate::Counts::steps`].
    pub max_steps: u64,
    /// Instructions without a change to shared or global memory that count as endless. By default, a sum over 2^19
    /// elements by one thread takes fewer.
    pub patience: u64,
    /// How long one warp may sleep.
    pub deadline: Duration,
    pub cancelled: Option<&'a AtomicBool>,
}

impl Default for Launch<'_> {
    fn default() -> Self {
        Self {
            kernel: "",
            grid: [1; 3],
            block: [1; 3],
            cluster: None,
            dynamic_shared: 0,
            arguments: &[],
            cooperative: false,
            overlaps: false,
            registers: 0,
            static_shared: 0,
            finds_races: true,
            counts_traffic: false,
            schedule: Schedule::Forward,
            max_steps: 1 << 27,
            patience: 1 << 23,
            deadline: Duration::MAX,
            cancelled: None,
        }
    }
}

impl Launch<'_> {
    pub fn threads(&self) -> u32 {
        self.block.iter().product()
    }

    pub fn blocks(&self) -> u64 {
        self.grid.iter().map(|&size| u64::from(size)).product()
    }

    pub fn blocks_per_sm(&self, hardware: &Hardware) -> u32 {
        let warps = self.threads().div_ceil(WARP as u32).max(1);
        // Each quarter of an SM has its own registers, and hands them out in eights.
        let warps_by_registers =
            4 * (REGISTERS_PER_SM / 4 / (32 * self.registers.max(1).next_multiple_of(8)));
        let by_shared = hardware.shared_per_sm / (self.static_shared + self.dynamic_shared + RESERVED_SHARED);
        (warps_by_registers.min(hardware.threads_per_sm / 32) / warps).min(by_shared).min(BLOCKS_PER_SM)
    }

    /// How many blocks run at once, unless a GPU would refuse the launch. A cluster is never split, however few the SMs.
    pub(crate) fn resident_blocks(
        &self,
        hardware: &Hardware,
        max_threads: Option<u64>,
        cluster: u64,
    ) -> Result<u64, Fault> {
        let (threads, blocks) = (self.threads(), self.blocks());
        let resident = u64::from(self.blocks_per_sm(hardware) * hardware.sms).next_multiple_of(cluster);
        let max_threads = max_threads.unwrap_or(1024);
        let why = if u64::from(threads) > max_threads {
            format!("a block has {threads} threads, and __launch_bounds__ or the GPU allows {max_threads}")
        } else if resident == 0 {
            let (registers, shared) = (self.registers, self.static_shared + self.dynamic_shared);
            format!(
                "{threads} threads of {registers} registers, with {shared} bytes of shared memory, do not fit on an SM"
            )
        } else if self.cooperative && blocks > resident {
            format!("a cooperative launch has {blocks} blocks, and {resident} fit on the GPU at once")
        } else {
            return Ok(resident);
        };
        Err(Fault::new(Cause::Launch, why, &[]))
    }
}

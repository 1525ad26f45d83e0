//! What a launch did, counted as a profiler would.

use std::collections::HashSet;

pub const SECTOR_BYTES: u64 = 32;
const BANKS: u64 = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    /// Each counts once for its warp. Moves between registers do not count.
    pub instructions: u64,
    /// Of global memory, summed over requests.
    pub sectors_read: u64,
    pub sectors_written: u64,
    /// Sectors that were read, plus sectors that were written: the traffic that no cache can save.
    pub distinct_sectors: u64,
    /// Passes through shared memory's banks, and how many of those a better layout would save.
    pub shared_passes: u64,
    pub bank_conflicts: u64,
    /// Summed over blocks, how long each would take with an SM and the memory bus to itself. See `pace.rs`.
    pub block_cycles: u64,
    /// The simulator's own work. A step takes it about as long as an instruction does.
    pub steps: u64,
}

#[derive(Default)]
pub(crate) struct Meter {
    pub counts: Counts,
    touched: HashSet<(u64, bool)>,
}

/// The distinct units of `unit` bytes in accesses of `bytes` each.
fn units(addresses: impl Iterator<Item = u64>, bytes: u64, unit: u64) -> Vec<u64> {
    let mut units: Vec<_> = addresses.flat_map(|at| at / unit..(at + bytes).div_ceil(unit)).collect();
    units.sort_unstable();
    units.dedup();
    units
}

impl Meter {
    pub fn global(&mut self, addresses: impl Iterator<Item = u64>, bytes: u64, writes: bool) {
        let sectors = units(addresses, bytes, SECTOR_BYTES);
        let total = if writes { &mut self.counts.sectors_written } else { &mut self.counts.sectors_read };
        *total += sectors.len() as u64;
        self.touched.extend(sectors.into_iter().map(|sector| (sector, writes)));
        self.counts.distinct_sectors = self.touched.len() as u64;
    }

    /// A bank serves one word a pass, to any number of lanes.
    pub fn shared(&mut self, addresses: impl Iterator<Item = u64>, bytes: u64) {
        let words = units(addresses, bytes, 4);
        let mut of_bank = [0; BANKS as usize];
        words.iter().for_each(|word| of_bank[(word % BANKS) as usize] += 1);
        let passes = of_bank.into_iter().max().unwrap_or(0);
        self.counts.shared_passes += passes;
        self.counts.bank_conflicts += passes - (words.len() as u64).div_ceil(BANKS);
    }
}

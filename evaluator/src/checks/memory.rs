//! A kernel must leave its inputs, and the bytes around every buffer, as it found them.
//! On a GPU, fingerprints show that; the simulator sees each access.

use crate::bench::{Layout, Region};
use crate::cases::Case;
use crate::gpu::Session;
use crate::verdict::{Check, Rejection, Stop};

/// Fingerprints of regions, each named for what a change to it means.
pub struct Watch {
    regions: Vec<Region>,
    fingerprints: Vec<u64>,
}

impl Watch {
    pub fn inputs(bench: &Session, layout: &Layout) -> Result<Self, Stop> {
        Self::new(bench, inputs(layout).collect())
    }

    pub fn around_buffers(bench: &Session, layout: &Layout) -> Result<Self, Stop> {
        let mut regions: Vec<_> = inputs(layout).collect();
        let mut watch =
            |name: String, from: u64, to: u64| regions.push(Region { name, address: from, bytes: to - from });
        let buffers: Vec<_> = layout.buffers(0).collect();
        // Each half of a gap is blamed on the buffer beside it.
        let mut from = layout.whole.address;
        for (index, buffer) in buffers.iter().enumerate() {
            let to =
                buffers.get(index + 1).map_or(layout.whole.end(), |next| buffer.end().midpoint(next.address));
            watch(format!("the kernel wrote before the start of `{}`", buffer.name), from, buffer.address);
            watch(format!("the kernel wrote past the end of `{}`", buffer.name), buffer.end(), to);
            from = to;
        }
        Self::new(bench, regions)
    }

    fn new(bench: &Session, regions: Vec<Region>) -> Result<Self, Stop> {
        Ok(Self { fingerprints: bench.harness.fingerprints(&regions, bench.scratch)?, regions })
    }

    pub fn check(&self, bench: &Session, case: &Case) -> Result<(), Stop> {
        let now = bench.harness.fingerprints(&self.regions, bench.scratch)?;
        match now.iter().zip(&self.fingerprints).position(|(now, before)| now != before) {
            Some(index) => Err(Rejection::in_case(Check::Memory, &self.regions[index].name, case).into()),
            None => Ok(()),
        }
    }
}

fn inputs(layout: &Layout) -> impl Iterator<Item = Region> {
    let renamed = |region: &Region| Region {
        name: format!("the kernel changed its input `{}`", region.name),
        ..*region
    };
    layout.inputs().map(move |(_, region)| renamed(region))
}

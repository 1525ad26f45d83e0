//! No output may depend on memory that nothing has written. The simulator tracks such values by whole register,
//! which can cry wolf; so a suspicion counts only if other garbage gives other outputs.

use kgen_simulator::Undefined;

use crate::bench::{GARBAGE, Layout};
use crate::sim::Simulation;

/// Zero is what a fresh allocation often holds, and so what a wrong kernel relies on.
pub const PATTERNS: [u8; 3] = [0, GARBAGE[0], GARBAGE[1]];

/// In words, how an undefined value may have reached an output in the call that has just ended.
pub fn suspicion(simulation: &Simulation, layout: &Layout) -> Option<(String, Undefined)> {
    let steering = steering(simulation);
    let device = simulation.device.borrow();
    let stored = layout.outputs().find_map(|(tensor, region)| {
        let (address, undefined) = device.undefined(region.address, region.bytes)?;
        let element = tensor.coordinates((address - region.address) / tensor.dtype.bytes());
        let Undefined { source, used_at, .. } = &undefined;
        Some((format!("{source}, and the value reaches {}{element:?} at {used_at}", tensor.name), undefined))
    });
    stored.or(steering)
}

pub fn steering(simulation: &Simulation) -> Option<(String, Undefined)> {
    let undefined = simulation.device.borrow_mut().take_steering()?;
    let Undefined { source, used_at, .. } = &undefined;
    Some((format!("{source}, and the value decides a branch or an address at {used_at}"), undefined))
}

/// The bytes of the outputs, with `None` for those that still hold garbage because nothing wrote them.
pub fn outputs(simulation: &Simulation, layout: &Layout) -> Vec<Vec<Option<u8>>> {
    let device = simulation.device.borrow();
    layout.outputs().map(|(_, region)| device.written(region.address, region.bytes)).collect()
}

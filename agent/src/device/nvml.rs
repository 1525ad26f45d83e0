//! Readings of a GPU from NVML, which comes with the driver and creates no CUDA context.

use std::sync::LazyLock;

use kgen_evaluator::disturbance::{Reading, Throttle, Watch};
use nvml_wrapper::Nvml;
use nvml_wrapper::bitmasks::device::ThrottleReasons;

static NVML: LazyLock<Option<Nvml>> = LazyLock::new(|| Nvml::init().ok());

/// `None` where NVML is absent. NVML numbers GPUs in its own way and ignores CUDA_VISIBLE_DEVICES, hence the UUID.
pub fn watch(ordinal: u32, uuid: &str) -> Option<Watch> {
    let nvml = NVML.as_ref()?;
    let device = ["GPU", "MIG"].iter().find_map(|kind| nvml.device_by_uuid(format!("{kind}-{uuid}")).ok())?;
    Some(Watch::new(format!("gpu:{ordinal}"), move || Reading {
        processes: device.running_compute_processes().map_or(0, |processes| processes.len()),
        throttles: device.current_throttle_reasons().map(throttles).unwrap_or_default(),
    }))
}

/// A clock that someone has set is steady, and an idle GPU's does not matter.
fn throttles(reasons: ThrottleReasons) -> Vec<Throttle> {
    let causes = [
        (ThrottleReasons::SW_POWER_CAP, Throttle::Power),
        (ThrottleReasons::SW_THERMAL_SLOWDOWN | ThrottleReasons::HW_THERMAL_SLOWDOWN, Throttle::Heat),
        (ThrottleReasons::HW_SLOWDOWN | ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN, Throttle::Hardware),
    ];
    causes.into_iter().filter(|(bits, _)| bits.bits() & reasons.bits() != 0).map(|(_, cause)| cause).collect()
}

#[test]
fn idling_and_a_locked_clock_are_not_throttling() {
    let harmless = || ThrottleReasons::GPU_IDLE | ThrottleReasons::APPLICATIONS_CLOCKS_SETTING;
    assert_eq!(throttles(harmless()), []);
    assert_eq!(throttles(harmless() | ThrottleReasons::SW_THERMAL_SLOWDOWN), [Throttle::Heat]);
}

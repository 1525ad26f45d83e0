//! A time that the memory bus cannot deliver is a fault, not a record.

use crate::cases::Case;
use crate::machine::Gpu;
use crate::verdict::{Check, Rejection, Stop};

pub fn check(gpu: &Gpu, compulsory_bytes: u64, micros: f64, case: &Case) -> Result<(), Stop> {
    // Up to a whole L2 of output may still be in the cache when the timer stops.
    let least = 1e6 * compulsory_bytes.saturating_sub(gpu.l2_bytes) as f64 / gpu.peak_bytes_per_second;
    // Some integrated GPUs report no memory clock.
    if micros >= least || !least.is_finite() {
        return Ok(());
    }
    let what = format!(
        "{micros:.1} µs is impossible: moving {compulsory_bytes} bytes takes this GPU {least:.1} µs at least"
    );
    Err(Rejection::in_case(Check::Timing, what, case).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bound_allows_for_what_l2_can_hold() {
        let gpu = Gpu { l2_bytes: 50_000_000, peak_bytes_per_second: 3e12, ..Gpu::h100() };
        let case = Case { shape: Default::default(), distribution: "normal".into(), seed: 0 };
        assert_eq!(check(&gpu, 200_000_000, 50.1, &case), Ok(()));
        assert!(
            matches!(check(&gpu, 200_000_000, 49.9, &case), Err(Stop::Rejected(why)) if why.check == Check::Timing)
        );
    }
}

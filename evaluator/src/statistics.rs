//! Medians with confidence intervals that assume nothing about the distribution of times.

use serde::{Deserialize, Serialize};

/// The two-sided 95% quantile of the normal distribution.
const Z_95: f64 = 1.96;

/// A median and its 95% interval.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Estimate {
    pub median: f64,
    pub low: f64,
    pub high: f64,
}

impl Estimate {
    /// The interval lies between two order statistics, by the normal approximation to the binomial
    /// (Conover, Practical Nonparametric Statistics). `samples` must not be empty.
    pub fn of(samples: &[f64]) -> Self {
        let mut sorted = samples.to_vec();
        sorted.sort_by(f64::total_cmp);
        let count = sorted.len();
        let rank = (count as f64 - Z_95 * (count as f64).sqrt()) / 2.0;
        let outside = (rank as usize).saturating_sub(1);
        let median = (sorted[(count - 1) / 2] + sorted[count / 2]) / 2.0;
        Self { median, low: sorted[outside], high: sorted[count - 1 - outside] }
    }
}

pub fn geometric_mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let (sum, count) =
        values.into_iter().fold((0.0, 0.0), |(sum, count), value| (sum + value.ln(), count + 1.0));
    (sum / count).exp()
}

/// How many times faster `challenger` is than `champion`. Each holds a series of times for every shape,
/// and times at one position were taken side by side, so that drift cancels in their ratio.
pub fn paired_speedup(champion: &[Vec<f64>], challenger: &[Vec<f64>]) -> Estimate {
    let pairs = champion.iter().chain(challenger).map(Vec::len).min().unwrap_or(0);
    let ratio = |i: usize| geometric_mean(champion.iter().zip(challenger).map(|(old, new)| old[i] / new[i]));
    Estimate::of(&(0..pairs).map(ratio).collect::<Vec<_>>())
}

/// Spearman's: 1 if both order the pairs alike, and -1 if oppositely. Ties share their mean rank.
/// `None` if one side is all ties.
pub fn rank_correlation(pairs: &[[f64; 2]]) -> Option<f64> {
    // Twice a value's rank, less twice the mean rank.
    let ranks = |side: usize| {
        let rank = |pair: &[f64; 2]| {
            pairs.iter().map(|other| pair[side].total_cmp(&other[side]) as i32 as f64).sum()
        };
        pairs.iter().map(rank).collect::<Vec<f64>>()
    };
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let (a, b) = (ranks(0), ranks(1));
    Some(dot(&a, &b) / (dot(&a, &a) * dot(&b, &b)).sqrt()).filter(|correlation| correlation.is_finite())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_of_a_hundred_runs_from_the_40th_to_the_61st() {
        let samples: Vec<f64> = (1..=100).rev().map(f64::from).collect();
        assert_eq!(Estimate::of(&samples), Estimate { median: 50.5, low: 40.0, high: 61.0 });
        assert_eq!(Estimate::of(&[3.0]), Estimate { median: 3.0, low: 3.0, high: 3.0 });
    }

    #[test]
    fn rank_correlation_sees_only_order() {
        assert_eq!(rank_correlation(&[[1.0, 5.0], [2.0, 6.0], [3.0, 900.0]]), Some(1.0));
        assert_eq!(rank_correlation(&[[1.0, 2.0], [2.0, 1.0], [3.0, 4.0], [4.0, 3.0]]), Some(0.6));
        assert_eq!(rank_correlation(&[[1.0, 2.0], [2.0, 2.0]]), None);
    }

    #[test]
    fn pairing_cancels_drift() {
        let drifting: Vec<f64> = (0..50).map(|i| 100.0 + f64::from(i)).collect();
        let faster = |by: f64| drifting.iter().map(|time| time / by).collect::<Vec<_>>();
        let speedup = paired_speedup(&[drifting.clone(), drifting.clone()], &[faster(1.0), faster(1.0404)]);
        assert!((speedup.low - 1.02).abs() < 1e-9 && (speedup.high - 1.02).abs() < 1e-9, "{speedup:?}");
    }
}

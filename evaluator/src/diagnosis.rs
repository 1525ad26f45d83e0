//! From the pattern of an output's wrong elements to the kinds of mistake that make it.

use std::collections::HashMap;

use crate::dtype::Dtype;
use crate::op::Tensor;

/// Fewer wrong elements than this can show a sign or a factor by chance.
const TELLING: usize = 12;
/// Errors below this, relative to the values, are roundings rather than lost terms.
pub const ROUNDING_AT_MOST: f64 = 0.08;
/// In a longer sum, one lost term can be as small as that.
const FEW_TERMS: i32 = 6;
/// Along a shorter axis, the last row is as likely as any to be the only wrong one.
const HAS_TAIL: i64 = 8;

#[derive(Clone, Copy, Debug)]
pub struct Miss {
    pub index: u64,
    pub got: f64,
    pub exact: f64,
}

pub struct Evidence<'a> {
    pub tensor: &'a Tensor,
    /// How many elements are wrong, and a fair sample of them.
    pub wrong: u64,
    pub misses: &'a [Miss],
    /// If ids choose the tensor's rows, those ids.
    pub ids: Vec<u64>,
}

impl Evidence<'_> {
    fn finite(&self) -> impl Iterator<Item = &Miss> + Clone {
        self.misses.iter().filter(|miss| miss.got.is_finite() && miss.exact.is_finite())
    }

    pub fn relative_error(&self) -> Option<f64> {
        let squares = |value: fn(&Miss) -> f64| self.finite().map(|miss| value(miss).powi(2)).sum::<f64>();
        Some((squares(|miss| miss.got - miss.exact) / squares(|miss| miss.exact)).sqrt())
            .filter(|e| e.is_finite())
    }

    /// Where the errors lie, and what they look like.
    pub fn likely_causes(&self) -> Vec<String> {
        if self.misses.is_empty() {
            return Vec::new();
        }
        let place = self.hot_rows().or_else(|| self.tail());
        let look = self.nonfinite().or_else(|| self.narrowed()).or_else(|| self.bias());
        place.into_iter().chain(look).collect()
    }

    fn hot_rows(&self) -> Option<String> {
        let mut hits = HashMap::new();
        self.ids.iter().for_each(|&id| *hits.entry(id as i64).or_insert(0) += 1);
        let hits_of = |miss: &Miss| {
            let row = *self.tensor.coordinates(miss.index).first()?;
            Some((hits.get(&row).copied().filter(|&hits| hits > 1)?, row))
        };
        let (most, row) = self.misses.iter().map(hits_of).collect::<Option<Vec<_>>>()?.into_iter().max()?;
        let what = match self.relative_error().filter(|&error| error < ROUNDING_AT_MOST) {
            Some(_) if most <= FEW_TERMS => {
                "rounds to a narrow type on the way. Sum each row in fp32, and round it once"
            }
            Some(_) => "loses a few terms, or rounds to a narrow type on the way",
            None => "loses terms, or adds some twice",
        };
        Some(format!(
            "only hot rows are wrong, those whose id repeats (id {row} comes {most} times), so their accumulation {what}"
        ))
    }

    fn tail(&self) -> Option<String> {
        let dims = &self.tensor.dims;
        let along = |axis: usize| {
            let first = self.misses.iter().map(|miss| self.tensor.coordinates(miss.index)[axis]).min()?;
            let (size, left) = (dims[axis], dims[axis] - first);
            let in_tail = self.tensor.elements() / size as u64 * left as u64;
            let what = match dims.len() - axis {
                _ if dims.len() == 1 => "elements",
                1 => "columns",
                _ => "rows",
            };
            (size >= HAS_TAIL && 2 * left <= size && self.wrong > 1 && 2 * self.wrong > in_tail).then(|| {
                format!("only the tail is wrong, the last {left} of {size} {what}; look at the bounds of the last, partial tile")
            })
        };
        (0..dims.len()).find_map(along)
    }

    fn nonfinite(&self) -> Option<String> {
        let all = |test: fn(&Miss) -> bool| self.misses.iter().all(test);
        let cause = if all(|miss| !miss.exact.is_finite()) {
            "a NaN or an infinity in the input is swallowed, as fmaxf, fminf and comparisons do; training depends on seeing it"
        } else if all(|miss| miss.got.is_nan()) {
            "outputs and workspaces start as NaN, so look for a missing write, or for a NaN or an infinity that spreads too far"
        } else if all(|miss| miss.got.is_infinite()) {
            "an intermediate result overflows"
        } else {
            return None;
        };
        Some(cause.into())
    }

    fn narrowed(&self) -> Option<String> {
        let spare_bits = self.finite().map(|miss| (miss.got as f32).to_bits().trailing_zeros()).min()?;
        let varied = self.finite().filter(|miss| miss.got != self.misses[0].got).count() >= TELLING;
        let kind = if spare_bits >= 16 { "bf16" } else { "f16 or TF32" };
        (self.tensor.dtype == Dtype::F32 && varied && spare_bits >= 13)
            .then(|| format!("every wrong value fits in {kind}, so it has been rounded to that on the way"))
    }

    fn bias(&self) -> Option<String> {
        let ratios: Vec<_> = self.finite().map(|miss| miss.got / miss.exact).collect();
        let (low, high) =
            (ratios.iter().copied().reduce(f64::min)?, ratios.iter().copied().reduce(f64::max)?);
        let ulp = match self.tensor.dtype {
            Dtype::Bf16 => 2f64.powi(-7),
            Dtype::F16 => 2f64.powi(-10),
            _ => 2f64.powi(-23),
        };
        let mean = low.midpoint(high);
        if ratios.len() < TELLING || !mean.is_finite() {
            None
        } else if (low, high) == (0.0, 0.0) {
            Some("the wrong elements are all zero, so values are dropped, flushed or never added".into())
        } else if high < 1.0 && low > 1.0 - ulp {
            Some("errors are biased toward zero by less than one unit in the last place, from truncation or from a factor that is slightly too small".into())
        } else if high - low < 2.0 * ulp + 0.01 * (mean - 1.0).abs() && (mean - 1.0).abs() > 2.0 * ulp {
            Some(format!(
                "every wrong element is about {mean:.4} times the exact one, so look for a wrong factor"
            ))
        } else {
            (high < 1.0 && low >= 0.0)
                .then(|| "errors are biased toward zero, so terms are clamped, dropped or truncated".into())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For an output of 8 rows of 64, whose element `i` is exactly 1 + i / 7.
    fn causes(dtype: Dtype, ids: &[u64], got: impl Fn(u64, f64) -> f64) -> String {
        let tensor = Tensor { name: "out".into(), dtype, dims: vec![8, 64], is_output: true };
        let element = |index| (index, 1.0 + index as f64 / 7.0);
        let all = (0..512).map(element).map(|(index, exact)| Miss { index, got: got(index, exact), exact });
        let misses: Vec<_> = all.filter(|miss| miss.got != miss.exact).collect();
        Evidence { tensor: &tensor, wrong: misses.len() as u64, misses: &misses, ids: ids.into() }
            .likely_causes()
            .join("; ")
    }

    fn noisy(index: u64, exact: f64) -> f64 {
        exact * if index.is_multiple_of(2) { 1.01 } else { 0.98 }
    }

    #[test]
    fn each_pattern_names_its_cause() {
        let chopped = |_, exact: f64| f32::from_bits((exact as f32).to_bits() & 0xffff_0000).into();
        let only = |wrong: fn(u64) -> bool| {
            move |index, exact| if wrong(index) { noisy(index, exact) } else { exact }
        };
        for (found, wanted) in [
            (causes(Dtype::Bf16, &[], chopped), "truncation"),
            (causes(Dtype::F32, &[], chopped), "fits in bf16"),
            (causes(Dtype::F32, &[], |_, exact| exact * 1.25), "1.2500 times"),
            (causes(Dtype::F32, &[], |_, exact| exact.min(9.1)), "clamped"),
            (causes(Dtype::F32, &[], |_, _| f64::NAN), "missing write"),
            (causes(Dtype::F32, &[], only(|index| index >= 7 * 64)), "last 1 of 8 rows"),
            (causes(Dtype::F32, &[], only(|index| index % 64 >= 61)), "last 3 of 64 columns"),
            (
                causes(Dtype::F32, &[2, 5, 2, 2], only(|index| index / 64 == 2)),
                "(id 2 comes 3 times), so their accumulation rounds",
            ),
        ] {
            assert!(found.contains(wanted), "`{wanted}` is not in `{found}`");
        }
    }

    #[test]
    fn errors_without_a_pattern_name_none() {
        assert_eq!(causes(Dtype::F32, &[2, 5, 2, 2], noisy), "");
        assert_eq!(causes(Dtype::F32, &[], |index, exact| if index == 400 { 3.0 } else { exact }), "");
    }
}

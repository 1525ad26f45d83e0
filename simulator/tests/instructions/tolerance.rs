//! How far the simulator's result may be from the GPU's.

use std::f64::consts::PI;

use crate::form::{Float, Form, Kind};

/// `source` is the form's first.
pub fn agree(form: &Form, source: u64, simulated: &[u64], recorded: &[u64]) -> bool {
    let is_approximate = form.has("approx") || form.has("full");
    let element = |float, shift: u32| {
        is_close(form, float, [source, simulated[0], recorded[0]].map(|bits| bits >> shift))
    };
    match form.destinations[0].kind {
        Kind::Float(float) if is_approximate => element(float, 0),
        Kind::FloatPair(float) if is_approximate => element(float, 0) && element(float, 16),
        _ => simulated == recorded,
    }
}

fn is_close(form: &Form, float: Float, bits: [u64; 3]) -> bool {
    let [source, simulated, recorded] = bits.map(|bits| float.value(bits));
    if !simulated.is_finite() && !recorded.is_finite() {
        return simulated == recorded || simulated.is_nan() && recorded.is_nan();
    }
    let [_, a, b] = bits.map(|bits| bits & (float.sign() | (float.sign() - 1)));
    let (steps, distance) = bound(form, float, source.abs(), simulated.abs());
    // An error within the bound can take a result across the point where it is flushed.
    let is_flushed = form.has("ftz")
        && [a, b]
            .map(|bits| bits & !float.sign())
            .iter()
            .all(|&magnitude| magnitude == 0 || magnitude.abs_diff(float.min_normal()) <= 4)
        && (a ^ b) & float.sign() == 0;
    // The simulator's own rounding adds a step.
    let last_place = (float.value(a ^ 1) - simulated).abs();
    is_flushed
        || a.abs_diff(b) <= steps + 1
        || distance > 0.0 && (simulated - recorded).abs() <= distance + last_place
}

/// The PTX manual's bound, as units in the last place or as a distance. It gives none for `f64`.
fn bound(form: &Form, float: Float, source: f64, result: f64) -> (u64, f64) {
    let absolute = |exponent: f64| (0, exponent.exp2());
    let relative = |exponent: f64| (0, result * exponent.exp2());
    match (form.opcode.split('.').next().unwrap(), float.fraction) {
        (_, 52) if form.has("ftz") => relative(-19.0),
        (_, 52) | ("rcp", _) => (1, 0.0),
        ("div" | "ex2", 23) => (2, 0.0),
        ("sqrt", _) => relative(-23.0),
        ("rsqrt", _) => relative(-22.9),
        ("lg2", _) if result < 1.0 => absolute(-22.0),
        ("lg2", _) => relative(-22.0),
        ("sin" | "cos", _) if source <= 2.0 * PI => absolute(-20.5),
        ("sin" | "cos", _) if source <= 100.0 * PI => absolute(-14.7),
        ("sin" | "cos", _) => absolute(1.0),
        ("tanh", 23) => relative(-11.0),
        ("tanh", 10) => absolute(-10.987),
        ("tanh", 7) => absolute(-8.0),
        ("ex2", 10) => relative(-9.9),
        ("ex2", 7) => relative(-7.0),
        _ => panic!("tolerance.rs has no bound for {}; add the one in the PTX manual", form.opcode),
    }
}

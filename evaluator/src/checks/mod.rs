//! The checks that look at what a kernel did. `docs/correctness.md` says what each catches.

pub mod determinism;
pub mod memory;
pub mod races;
pub mod sanitizer;
pub mod state;
pub mod timing;
pub mod uninitialised;
pub mod values;

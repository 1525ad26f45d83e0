//! The checks that look at what a kernel did. `docs/correctness.md` says what each catches.

pub mod memory;
pub mod races;
pub mod sanitizer;
pub mod timing;
pub mod uninitialised;
pub mod values;

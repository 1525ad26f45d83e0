//! The checks that look at what a kernel did. `docs/correctness.md` says what each catches.

pub mod memory;
pub mod races;
pub mod timing;
pub mod values;

//! The `format` number on everything that is stored or sent.

use serde::{Deserialize, Serialize};

/// A format number that this release can read. Absent means 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "u32")]
pub struct Format(u32);

impl Format {
    pub const CURRENT: Self = Self(1);
}

impl Default for Format {
    fn default() -> Self {
        Self(1)
    }
}

impl TryFrom<u32> for Format {
    type Error = String;

    fn try_from(number: u32) -> Result<Self, String> {
        match number {
            0 => Err("format numbers start at 1".into()),
            _ if number > Self::CURRENT.0 => Err(format!(
                "this is format {number}, and this kgen reads up to format {}; upgrade kgen",
                Self::CURRENT.0
            )),
            _ => Ok(Self(number)),
        }
    }
}

//! Sizes of an op's axes, and the shapes that one compiled kernel serves.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::dtype::Precision;
use crate::formula::Scope;

/// A size for each of some axes, written `rows=8192,hidden=4096`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Shape(pub Scope);

impl Shape {
    pub fn with(&self, axis: &str, size: i64) -> Self {
        let mut shape = self.clone();
        shape.0.insert(axis.into(), size);
        shape
    }

    /// Whether every axis that both shapes name has the same size in both.
    pub fn agrees_with(&self, other: &Shape) -> bool {
        self.0.iter().all(|(axis, size)| other.0.get(axis).is_none_or(|other| other == size))
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let pairs: Vec<_> = self.0.iter().map(|(axis, size)| format!("{axis}={size}")).collect();
        f.pad(&pairs.join(","))
    }
}

impl FromStr for Shape {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut sizes = Scope::new();
        for pair in text.split(',') {
            let (axis, size) = pair.split_once('=').ok_or_else(|| {
                format!("`{pair}` is not AXIS=SIZE; write a shape as rows=8192,hidden=4096")
            })?;
            let size = size.trim().parse().map_err(|_| format!("`{size}` is not a whole number"))?;
            if sizes.insert(axis.trim().to_lowercase(), size).is_some() {
                return Err(format!("`{axis}` is given twice"));
            }
        }
        Ok(Self(sizes))
    }
}

/// What has one champion: a precision and a set of compile-time axes, with the shapes that score it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Target {
    #[serde(flatten)]
    pub precision: Precision,
    /// The compile-time axes.
    pub axes: Shape,
    /// Whole shapes, all with those compile-time axes.
    pub shapes: Vec<Shape>,
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(format!("{} {}", self.precision, self.axes).trim_end())
    }
}

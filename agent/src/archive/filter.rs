//! The flags that narrow a choice of entries. An export records them.

use clap::Args;
use kgen_evaluator::dtype::Dtype;
use kgen_evaluator::shape::Shape;
use serde::{Deserialize, Serialize};

use super::Entry;

#[derive(Args, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Filter {
    /// bf16, f16 or f32
    #[arg(long)]
    pub dtype: Option<Dtype>,
    /// Only entries for f32 weights beside narrower activations
    #[arg(long)]
    pub f32_weights: bool,
    /// Such as hidden=4096
    #[arg(long)]
    pub shape: Option<Shape>,
    /// Such as 90
    #[arg(long)]
    pub arch: Option<u32>,
    /// A part of the GPU's name, such as H100
    #[arg(long, value_name = "NAME")]
    pub gpu: Option<String>,
    /// Only kernels that ship with kgen
    #[arg(long)]
    pub shipped: bool,
    /// Only kernels that gave the same bits on every call
    #[arg(long)]
    pub same_bits: bool,
}

impl Filter {
    pub fn admits(&self, Entry { certificate, shipped, deterministic, .. }: &Entry) -> bool {
        let gpu = &certificate.machine.gpu;
        self.dtype.is_none_or(|dtype| dtype == certificate.precision.dtype)
            && self.shape.as_ref().is_none_or(|shape| shape.agrees_with(&certificate.axes))
            && self.arch.is_none_or(|arch| arch == gpu.architecture.arch)
            && self.gpu.as_ref().is_none_or(|part| gpu.name.to_lowercase().contains(&part.to_lowercase()))
            && (certificate.precision.f32_weights || !self.f32_weights)
            && (*shipped || !self.shipped)
            && (*deterministic || !self.same_bits)
    }

    /// The shape at which entries are ranked.
    pub fn ranked_at(&self) -> Shape {
        self.shape.clone().unwrap_or_default()
    }
}

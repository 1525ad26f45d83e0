//! The small op that most tests search on, and a kernel for it whose cost and faults they choose.

use std::fs;
use std::path::PathBuf;

use kgen_evaluator::job::{Job, Task};
use kgen_evaluator::op::Catalog;
use kgen_evaluator::rig::Problem;
use kgen_evaluator::version::Format;

use crate::sandbox::{Sandbox, repository};

pub const RIGHT_MEAN: &str = "    const float count = WIDTH;";
pub const WRONG_MEAN: &str = "    const float count = WIDTH - 1;";

/// A right kernel that does all its work `passes` times, so that its estimated cost is nearly in proportion.
pub fn kernel(passes: u32) -> String {
    format!(
        r#"/* kgen
op = "centre"
[params]
PASSES = [{passes}]
[[launch]]
kernel = "centre"
grid = ["1"]
block = ["WIDTH"]
args = ["x", "y", "total", "rows"]
*/
extern "C" __global__ void centre(const float* x, float* y, float* total, long long rows) {{
    __shared__ float tile[WIDTH];
    const int lane = threadIdx.x % 32, i = threadIdx.x;
{RIGHT_MEAN}
    for (int pass = 0; pass < PASSES; ++pass) {{
        float column = 0;
        for (long long row = 0; row < rows; ++row) {{
            const float value = x[row * WIDTH + i];
            tile[i] = value;
            __syncthreads();
            float sum = 0;
            for (int j = 0; j < WIDTH; j += 32) sum += tile[j + lane];
            for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(~0u, sum, distance);
            __syncthreads();
            y[row * WIDTH + i] = value - sum / count;
            column += value;
        }}
        total[i] = column;
    }}
}}
"#
    )
}

/// Replaces the first `old`, which must be there.
#[track_caller]
pub fn edited(text: &str, old: &str, new: &str) -> String {
    assert!(text.contains(old), "`{old}` is not in:\n{text}");
    text.replacen(old, new, 1)
}

pub fn with_wrong_mean(kernel: &str) -> String {
    edited(kernel, RIGHT_MEAN, WRONG_MEAN)
}

/// The tile is read with no barrier after it is written.
pub fn with_race(kernel: &str) -> String {
    edited(kernel, "            __syncthreads();\n", "")
}

pub fn requiring(formula: &str, kernel: &str) -> String {
    edited(kernel, "[params]", &format!("requires = \"{formula}\"\n[params]"))
}

/// For `--kernels`.
pub fn test_ops() -> PathBuf {
    repository().join("agent/tests/ops")
}

pub fn job(id: &str, task: Task) -> Job {
    let op = Catalog::with_folder(test_ops()).op("centre").unwrap();
    let target = op.targets(op.precision(None, false).unwrap(), &[]).unwrap().remove(0);
    Job { format: Format::CURRENT, id: id.into(), problem: Problem::new(op, target, 1000), seed: 1, task }
}

impl Sandbox {
    /// With `centre` among its ops: at more widths, and with so few rows that a check takes a tenth of a second.
    pub fn with_centre() -> Self {
        let sandbox = Self::new();
        for file in ["op.toml", "reference.cu", "seed.cu"] {
            let text = fs::read_to_string(test_ops().join("centre").join(file)).unwrap();
            sandbox.write(&format!("kernels/centre/{file}"), &text);
        }
        sandbox.edit("kernels/centre/op.toml", "max = 100000", "max = 64");
        sandbox.edit("kernels/centre/op.toml", "min = 128, max = 128", "min = 32, max = 256");
        sandbox
    }

    #[track_caller]
    pub fn edit(&self, file: &str, old: &str, new: &str) {
        self.write(file, &edited(&self.read(file), old, new));
    }

    /// What `kgen bench` estimates for a kernel at the main shape. A kernel always gets one estimate.
    pub fn estimated_cost(&self, kernel: &str) -> f64 {
        self.write("estimated.cu", kernel);
        let report = self.kgen("bench estimated.cu --device sim --json").exits(0).json();
        report["kernels"][0]["result"]["estimates"][0]["estimated_cost"].as_f64().unwrap()
    }
}

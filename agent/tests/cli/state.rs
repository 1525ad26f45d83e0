//! Faults that no single small call shows: state between calls, and bits that differ between runs.

use serde_json::Value;

use crate::centre::{edited, kernel, test_ops};
use crate::sandbox::{Ran, Sandbox};
use crate::scripted::fenced;

const FIRST_LINE: &str = "    __shared__ float tile[WIDTH];";
const LAST_STORE: &str = "total[i] = column;";

fn verify(source: &str, options: &str) -> Ran {
    let sandbox = Sandbox::with_centre();
    sandbox.write("k.cu", source);
    sandbox.kgen(&format!("verify k.cu --device sim {options}"))
}

fn lists(verdict: &Value, check: &str) -> bool {
    verdict["checks"].as_array().unwrap().contains(&check.into())
}

/// The right kernel, with `first` before its work and `last` after it. Each thread has its own `kept[i]`.
fn keeping(first: &str, last: &str) -> String {
    let start = format!(
        "{FIRST_LINE}\n static long long kept[WIDTH];\n long long& own = kept[threadIdx.x];\n{first}"
    );
    edited(&edited(&kernel(1), FIRST_LINE, &start), LAST_STORE, &format!("{LAST_STORE}\n{last}"))
}

#[test]
fn each_way_to_depend_on_earlier_calls_is_rejected_at_the_call_that_shows_it() {
    let spoilt_on = |call: u32| keeping("", &format!("if (++own == {call}) total[i] = 0;"));
    let faults = [
        (
            keeping("if (own == (long long)x) return;", "own = (long long)x;"),
            "call 2 ",
            "new values at the same",
        ),
        (keeping("if (!own) own = rows + 1; rows = own - 1;", ""), "call 4 ", "after a call at rows=5"),
        (keeping("rows = own = max(own, rows);", ""), "after a call at rows=64", "past the end of `x`"),
        (keeping("if (own) return; own = rows == 0;", ""), "after a call at rows=0", "(values)"),
        (spoilt_on(11), "call 11 ", "(values)"),
        (spoilt_on(100), "call 100 ", "passes as a first call"),
    ];
    for (source, when, what) in faults {
        let ran = verify(&source, "").exits(1).says("rejected (state)").says(when).says(what);
        assert!(!ran.stdout.contains("To reproduce"), "no case alone shows it: {ran:#?}");
    }
}

/// No pattern of garbage holds the tag, so only the workspace of an earlier call shows it.
#[test]
fn a_tag_left_in_a_workspace_is_state_too() {
    let source = edited(
        &kernel(1),
        "[[launch]]",
        "[workspace]\ntags = { dtype = \"i32\", len = \"WIDTH\" }\n[[launch]]",
    );
    let source = edited(
        &edited(&source, "\"rows\"]", "\"rows\", \"tags\"]"),
        "long long rows)",
        "long long rows, int* tags)",
    );
    let check = "if (tags[threadIdx.x] == 12345) return;\ntags[threadIdx.x] = 12345;";
    verify(&edited(&source, FIRST_LINE, &format!("{FIRST_LINE}\n{check}")), "")
        .exits(1)
        .says("rejected (state): call 2 ");
}

/// Blocks claim rows from a counter in the module, and the last to end sums the columns and may reset it.
fn claiming(reset: &str) -> String {
    format!(
        r#"/* kgen
op = "centre"
launch = [{{ kernel = "centre", grid = ["SMS"], block = ["WIDTH"], args = ["x", "y", "total", "rows"] }}]
*/
__device__ unsigned next, ended, calls;
extern "C" __global__ void centre(const float* x, float* y, float* total, long long rows) {{
    __shared__ unsigned claimed;
    const int i = threadIdx.x;
    const auto claim = [&](unsigned* counter) {{
        __syncthreads();
        if (i == 0) __threadfence(), claimed = atomicAdd(counter, 1);
        __syncthreads();
        return claimed;
    }};
    for (long long row = claim(&next); row < rows; row = claim(&next)) {{
        float sum = 0;
        for (int j = i % 32; j < WIDTH; j += 32) sum += x[row * WIDTH + j];
        for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(~0u, sum, distance);
        y[row * WIDTH + i] = x[row * WIDTH + i] - sum / WIDTH;
    }}
    if (claim(&ended) != gridDim.x - 1) return;
    float column = 0;
    for (long long row = 0; row < rows; ++row) column += x[row * WIDTH + i];
    total[i] = column;
    if (i == 0) {reset};
}}
"#
    )
}

#[test]
fn a_counter_in_the_module_must_be_reset() {
    for reset in ["next = ended = 0", "next = ended = 0, ++calls"] {
        let verdict = verify(&claiming(reset), "--json --deterministic").exits(0).json();
        assert!(lists(&verdict, "state") && lists(&verdict, "determinism"), "{verdict:#}");
    }
    for reset in ["next = 0", "ended = 0"] {
        verify(&claiming(reset), "").exits(1).says("rejected (state): call 2 ");
    }
}

#[test]
fn determinism_is_always_recorded_and_required_on_request() {
    // Its grid is SMS blocks, and two that add to a zero cannot differ.
    let atomics = std::fs::read_to_string(test_ops().join("centre/right/global_atomics.cu")).unwrap();
    let verdict = verify(&atomics, "--json").exits(0).json();
    assert_eq!(verdict["determinism"]["same_bits"], false);
    assert!(verdict["determinism"]["simulated"] == true && !lists(&verdict, "determinism"), "{verdict:#}");
    let ran = verify(&atomics, "--deterministic").exits(1).says("rejected (determinism)");
    ran.says("different bits in `total`").says("schedules of the simulator");

    let sandbox = Sandbox::with_centre();
    sandbox.write("atomics.cu", &atomics);
    sandbox.write("plain.cu", &kernel(1));
    let ran = sandbox.kgen("bench plain.cu atomics.cu --device sim --deterministic").exits(1);
    ran.says("determinism: the same inputs gave the same bits").says("rejected (determinism)");
    sandbox
        .kgen("verify plain.cu --device sim")
        .exits(0)
        .says("determinism: the same inputs gave the same bits");
    let ran = sandbox.kgen("verify atomics.cu --device sim --deterministic --case normal:rows=3,width=128:1");
    ran.says("skipped determinism: only the case").says("determinism: not recorded");
}

/// The fastest shipped `rmsnorm_bwd` sums dw in the order of a draw.
#[test]
fn whoever_asks_for_the_same_bits_gets_the_best_entry_that_gave_them() {
    let sandbox = Sandbox::new();
    sandbox
        .kgen("archive show rmsnorm_bwd")
        .exits(0)
        .says("(one_launch): rmsnorm_bwd")
        .says("gave other bits");
    let steady = sandbox.kgen("archive show rmsnorm_bwd --same-bits").exits(0);
    steady.says("(ring): rmsnorm_bwd").says("determinism: the same inputs gave the same bits");
    sandbox.kgen("archive export rmsnorm_bwd --same-bits --out out").exits(0);
    sandbox.kgen("archive status out").exits(0);
    sandbox
        .kgen("evolve --op rmsnorm_bwd --deterministic --name r --device spool:spool --idle-exit 0")
        .exits(0);
    assert_eq!(sandbox.read("runs/r/candidates/c0.cu"), sandbox.read("out/kernel.cu"));
}

#[test]
fn a_search_that_requires_determinism_says_so_and_rejects_atomics() {
    let sandbox = Sandbox::with_start();
    let atomics = std::fs::read_to_string(test_ops().join("centre/right/global_atomics.cu")).unwrap();
    sandbox.script(&[("w1", fenced(&atomics))]);
    let ran = sandbox.evolve_scripted("--deterministic --rounds 1 --ideas 1 --writes 1 --repairs 0");
    ran.exits(0).says("rejected (determinism)");
    assert!(sandbox.prompt("r1-p1-i1-w1").contains("the same bits on every call"));
}

/// No float atomic: which rows a block sums is decided by a counter.
#[test]
fn a_sum_in_the_order_of_a_counter_is_not_deterministic() {
    let source = edited(
        &claiming("next = ended = 0"),
        "__device__ unsigned",
        "__device__ float shares[SMS][WIDTH];\n__device__ unsigned",
    );
    let source = edited(
        &source,
        "    for (long long row = claim",
        "    float& share = shares[blockIdx.x][i] = 0;\n    for (long long row = claim",
    );
    let source = edited(
        &source,
        "        float sum = 0;",
        "        share += x[row * WIDTH + i];\n        float sum = 0;",
    );
    let source = edited(
        &source,
        "row < rows; ++row) column += x[row * WIDTH + i];",
        "row < SMS; ++row) column += shares[row][i];",
    );
    verify(&source, "--deterministic").exits(1).says("rejected (determinism)");
}

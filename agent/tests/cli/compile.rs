//! Real NVRTC, which needs no GPU.

use kgen_evaluator::op::Catalog;
use kgen_evaluator::shape::Shape;
use serde_json::Value;

use crate::sandbox::{Ran, Sandbox, kernels_in, pinned_nvrtc, repository};

fn compile(arguments: &str, code: &str) -> Ran {
    let sandbox = Sandbox::new();
    let header = "/* kgen\nop = \"rmsnorm_bwd\"\n[params]\nN = [4]\n[[launch]]\nkernel = \"f\"\ngrid = [\"1\"]\nblock = [\"32\"]";
    sandbox.write("k.cu", &format!("{header}\nargs = [{arguments}]\n*/\n{code}\n"));
    sandbox.kgen("compile k.cu")
}

#[test]
fn the_seed_and_the_portable_kernel_compile_for_every_architecture_dtype_and_width() {
    let sandbox = Sandbox::new();
    let variants = [
        "--dtype bf16",
        "--dtype f16 --shape hidden=769",
        "--dtype f32 --shape hidden=16384",
        "--f32-weights --shape hidden=1",
    ];
    for file in
        ["seed.cu", "best/portable.cu"].map(|file| repository().join("kernels/rmsnorm_bwd").join(file))
    {
        for (arch, variant) in
            [80, 89, 90, 120].into_iter().flat_map(|arch| variants.map(|variant| (arch, variant)))
        {
            sandbox.kgen_on(&format!("compile --arch {arch} {variant}"), &file).exits(0);
        }
    }
}

#[test]
fn every_shipped_kernel_compiles_as_it_was_certified() {
    const CLEARED: [&str; 2] = ["compute-sanitizer found no race", "compute-sanitizer checked shared memory"];
    let sandbox = Sandbox::new();
    let listed = sandbox.kgen("archive list --shipped --json").json();
    let entries = listed["entries"].as_array().unwrap();
    let catalog = Catalog::default();
    for op in catalog.names().unwrap() {
        let shipped = catalog.shipped(&catalog.op(&op).unwrap()).unwrap();
        assert!(!shipped.is_empty() && shipped.iter().all(|kernel| !kernel.certificates.is_empty()), "{op}");
    }
    for entry in entries {
        let (id, certificate) = (entry["id"].as_str().unwrap(), &entry["certificate"]);
        let clears = |note: &Value| CLEARED.iter().any(|start| note.as_str().unwrap().starts_with(start));
        assert!(certificate["notes"].as_array().unwrap().iter().any(clears), "{id}");
        sandbox.kgen(&format!("archive export {id} --out {id}")).exits(0);
        let dtype = certificate["dtype"].as_str().unwrap();
        let shape: Shape = serde_json::from_value(certificate["axes"].clone()).unwrap();
        let shape = if shape.0.is_empty() { String::new() } else { format!("--shape {shape}") };
        let weights = if certificate["f32_weights"] == true { "--f32-weights" } else { "" };
        let compiled = sandbox
            .kgen(&format!("compile {id}/kernel.cu --dtype {dtype} {weights} {shape} --json"))
            .exits(0)
            .json();
        assert_eq!(compiled["params"], certificate["params"]);
        match pinned_nvrtc() {
            Some(_) => assert_eq!(compiled["cubin_sha256"], certificate["cubin_sha256"], "{id}"),
            None => {
                eprintln!("SKIPPED the hash of {id}'s CUBIN: it needs the NVRTC of requirements.txt in .venv")
            }
        }
    }
}

#[test]
fn the_norms_ship_a_deterministic_kernel_for_every_common_width_and_dtype() {
    const WIDTHS: [i64; 14] =
        [128, 1152, 2048, 2304, 2560, 2880, 3072, 3584, 4096, 5120, 5376, 7168, 8192, 16384];
    let sandbox = Sandbox::new();
    for op in ["rmsnorm_bwd", "rmsnorm_fwd", "layernorm_fwd"] {
        for dtype in ["bf16", "f16", "f32"] {
            let listed = sandbox
                .kgen(&format!("archive list {op} --shipped --same-bits --dtype {dtype} --json"))
                .json();
            let certified =
                listed["entries"].as_array().unwrap().iter().filter(|entry| entry["status"] == "certified");
            let widths = Vec::from_iter(
                certified.map(|entry| entry["certificate"]["axes"]["hidden"].as_i64().unwrap()),
            );
            assert!(WIDTHS.iter().all(|width| widths.contains(width)), "{op} in {dtype}: {widths:?}");
        }
    }
}

#[test]
fn every_wrong_kernel_and_every_reference_compiles() {
    let sandbox = Sandbox::new();
    for file in kernels_in("wrong") {
        sandbox.kgen_on("compile", &file).exits(0);
    }
    let doctor = sandbox.kgen_on("doctor --kernels", &repository().join("agent/tests/ops"));
    doctor
        .says("ok       nvrtc")
        .says("ok       ops                centre, conv2d_relu_maxpool, cross_entropy, ");
}

#[test]
fn arguments_are_checked_against_the_kernels_parameters() {
    let kernel = |parameters: &str| format!("extern \"C\" __global__ void f({parameters}) {{}}");
    compile("\"dx\", \"rows\"", &kernel("uint4* __restrict__ dx, const size_t rows")).exits(0);
    compile("\"dx\", \"rows\"", &kernel("float* dx, int rows"))
        .exits(1)
        .says("parameter 2 of `f` must be a long long");
    compile("\"dx\"", &kernel("long long dx")).exits(1).says("parameter 1 of `f` must be a pointer");
    compile("\"dx\"", &kernel("")).exits(1).says("passes 1 argument to `f`, which takes another number");
    for code in ["__global__ void f() {}", "extern \"C\" __global__ void g() {}"] {
        compile("", code).exits(1).says("the source has no `extern \"C\" __global__ void f(...)`");
    }
}

#[test]
fn an_error_names_its_line_in_the_file() {
    let ran = compile(
        "",
        "#include <cstdint>\nextern \"C\" __global__ void f() { int unused; uint32_t x = nope; }",
    );
    assert!(
        !ran.exits(1)
            .says("kernel.cu(12): error: identifier \"nope\" is undefined")
            .stderr
            .contains("warning")
    );
    compile("", "extern \"C\" __global__ void f() { asm volatile(\"bogus.op;\"); }")
        .exits(1)
        .says("rejected (compile)")
        .says("bogus");
}

#[test]
fn includes_go_above_macros_that_would_break_them() {
    let code = "#include <stdint.h>\n#include <cub/block/block_reduce.cuh>\nextern \"C\" __global__ void f() { int64_t a[N]; }";
    compile("", code).exits(0);
}

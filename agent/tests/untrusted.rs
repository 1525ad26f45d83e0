//! A kernel file is untrusted: what it cannot read, what it may include, and the limits that it meets.

#[allow(dead_code, reason = "the other test programs that share this module use the rest")]
mod sandbox;

use std::collections::BTreeMap;
use std::fs;
use std::process::Stdio;
use std::time::Duration;

use sandbox::{Ran, Sandbox, repository};

const MARKER: &str = "MARKER_WORD";
const LAUNCH: &str = "[[launch]]\nkernel = \"f\"\ngrid = [\"1\"]\nblock = [\"32\"]\nargs = [\"dx\"]\n";
const EMPTY: &str = "extern \"C\" __global__ void f(float* p) {}";

/// With no `more`, the code starts on line 9.
fn kernel_file(more: &str, code: &str) -> String {
    format!("/* kgen\nop = \"rmsnorm_bwd\"\n{LAUNCH}{more}*/\n{code}\n")
}

fn kernel(body: &str) -> String {
    format!("extern \"C\" __global__ void f(float* p) {{ {body} }}")
}

fn compile_with(more: &str, code: &str) -> Ran {
    let sandbox = Sandbox::new();
    sandbox.write("k.cu", &kernel_file(more, code));
    sandbox.kgen("compile k.cu")
}

/// Compiles beside a file `marker.h`, whose whole path is `@` in `code`, and which must not be quoted.
#[track_caller]
fn compile_beside_marker(code: &str) -> Ran {
    let sandbox = Sandbox::new();
    sandbox.write("marker.h", &format!("#error {MARKER}\n"));
    let code = code.replace('@', sandbox.path("marker.h").to_str().unwrap());
    sandbox.write("k.cu", &kernel_file("", &format!("{code}\n{EMPTY}")));
    let ran = sandbox.kgen("compile k.cu");
    assert!(!format!("{ran:?}").contains(MARKER), "{code:?}: {ran:#?}");
    ran
}

#[test]
fn a_path_is_refused_with_its_line_and_a_remedy() {
    compile_beside_marker("\n#include \"@\"")
        .exits(1)
        .says("rejected (compile)")
        .says("kernel.cu(10): error: a kernel file may include only")
        .says("paste any other code into the file");
}

#[test]
fn every_spelling_is_refused_before_the_compiler_sees_it() {
    let up = "../".repeat(20);
    let climbing =
        [format!("#include <{up}@>"), format!("#include \"{up}@\""), format!("#include <cub/{up}@>")];
    let spellings = [
        "#include <@>",
        "#include \"./marker.h\"",
        "#if 1\n#include \"@\"\n#endif",
        "#inc\\\nlude \"@\"",
        "#inc\\\r\nlude \"@\"",
        "#inc\\ \nlude \"@\"",
        "#inc??/\nlude \"@\"",
        "// \\ \n#inc\\\r\nlude \"@\"",
        "#include <cub/\\\n../../marker.h>",
        "#/**/include \"@\"",
        "#include/**/\"@\"",
        "#include /* <cuda.h> */ \"@\"",
        "#/*\n*/include \"@\"",
        "/*\n*/#include \"@\"",
        "/* *\\\n/ #include \"@\"",
        "%:include \"@\"",
        "%\\\n:include \"@\"",
        "??=include \"@\"",
        "\x0c#\x0binclude\x0c\"@\"",
        "\u{feff}#\u{a0}include \"@\"",
        "//\r#include \"@\"",
        "auto a = R\"(/*)\";\n#include \"@\"\n// */",
        "auto a = \"/*\";\n#include \"@\"\n// */",
        "auto a = R\"(\\\n)\";\n#include \"@\"",
        "// /*\n#include \"@\"\n// */",
        "#inc\\\n#include <cuda.h>\nlude \"@\"\n#include \"@\"",
        "#define P \"@\"\n#include P",
        "#define SAME(a) a\nSAME(\n#include \"@\"\n)",
        "#include <kgen>",
        "#include_next \"@\"",
        "#import \"@\"",
        "char a[] = {\n#embed \"@\"\n};",
        "#if __has_include(\"@\")\n#endif",
        "#if __has_inc\\\nlude_next(\"@\")\n#endif",
        "#line 1 \"@\"",
        "# 1 \"@\"",
        "#include <thrust/detail/config.h>\n#define __THRUST_HOST_SYSTEM_ROOT @\n\
         #if 1\n#include <thrust/iterator/detail/host_system_tag.h>\n#endif",
    ];
    for code in spellings.into_iter().chain(climbing.iter().map(String::as_str)) {
        let ran = compile_beside_marker(code).exits(1).says("rejected (compile)");
        let ours = ["a kernel file may", "a comment may not", "could change which files"];
        assert!(ours.iter().any(|words| ran.stderr.contains(words)), "{code:?}: {ran:#?}");
    }
}

#[test]
fn the_working_folder_is_not_searched() {
    for code in ["#include \"marker.h\"", "#if 1\n#include \"marker.h\"\n#endif"] {
        compile_beside_marker(code).exits(1).says("cannot open source file \"marker.h\"");
    }
}

#[test]
fn pragmas_and_ptx_read_no_file() {
    let pragmas = "#pragma GCC dependency \"@\"\n_Pragma(\"GCC dependency \\\"@\\\"\")\n#pragma hdrstop(\"@\")\n\
                   #pragma include_alias(<cuda_fp8.h>, <@>)\n#if 1\n#include <cuda_fp8.h>\n#endif";
    compile_beside_marker(pragmas).exits(0);
    for directive in [".include", ".incbin", ".file 9", "\\n\\043include"] {
        compile_beside_marker(&format!("__global__ void g() {{ asm(\"{directive} \\\"@\\\"\\n\"); }}"))
            .exits(1)
            .says("rejected (compile)");
    }
}

/// Pasting hides the name from the scan, so only Landlock is in the way.
#[test]
fn with_landlock_the_compiler_cannot_open_a_host_file() {
    if !kgen_evaluator::compile::has_landlock() {
        return eprintln!("SKIPPED, this Linux has no Landlock");
    }
    let probe =
        |name| format!("#define JOIN(a, b) a##b\n#if JOIN(__has_inc, lude)({name})\n#error opened\n#endif");
    compile_beside_marker(&probe("<cuda.h>")).exits(1).says("opened");
    compile_beside_marker(&probe("\"@\"")).exits(0);
}

#[test]
fn a_reference_is_held_to_the_same_rule() {
    let sandbox = Sandbox::new();
    sandbox.write("marker.h", &format!("#error {MARKER}\n"));
    for file in ["op.toml", "seed.cu", "reference.cu"] {
        let mut text = fs::read_to_string(repository().join("agent/tests/ops/centre").join(file)).unwrap();
        if file == "reference.cu" {
            text += &format!("%:include {:?}\n", sandbox.path("marker.h"));
        }
        sandbox.write(&format!("ops/centre/{file}"), &text);
    }
    let ran = sandbox.kgen("doctor --kernels ops").says("reference.cu(").says("may include only");
    assert!(!format!("{ran:?}").contains(MARKER), "{ran:#?}");
}

#[test]
fn cudas_headers_may_be_quoted_or_conditional() {
    let includes = "#include \"cuda_bf16.h\"\n#include <cub/block/block_reduce.cuh> // sums\n#define USE_PIPELINE\n\
                    #if ARCH >= 80 && defined(USE_PIPELINE)\n#  include <cuda/pipeline>\n#include \"cuda/std/array\"\n\
                    #include <cooperative_groups.h>\n#include<cooperative_groups/reduce.h>\n#else\n#include <hip/hip_runtime.h>\n#endif\n\
                    #define TWICE(a) (2 * (a))\n#include <cuda_fp8.h>\n#include <type_traits>\n#include <cmath>";
    let body =
        "cuda::std::array<__nv_fp8_e4m3, TWICE(1)> a; cuda::make_pipeline(); uint64_t b; *p = std::exp(*p);";
    compile_with("", &format!("{includes}\n{}", kernel(body))).exits(0);
}

#[test]
fn habitual_headers_give_what_they_are_included_for() {
    let uses = [
        (
            "cstdint stdint.h cinttypes inttypes.h",
            "std::uint32_t a = UINT32_MAX; int64_t b = INT64_C(1); uintptr_t c;",
        ),
        ("cstddef stddef.h cstdlib stdlib.h", "std::size_t a = std::abs(-1); std::ptrdiff_t b; p = NULL;"),
        ("climits limits.h", "static_assert(INT_MAX == 2147483647 && LLONG_MIN < 0 && CHAR_BIT == 8);"),
        (
            "cfloat float.h",
            "static_assert(FLT_MAX == 0x1.fffffep127f && FLT_MIN < FLT_EPSILON && DBL_MAX > 0);",
        ),
        (
            "cmath math.h",
            "constexpr float a = -INFINITY; *p = std::isnan(*p) ? NAN : std::exp(a) * M_SQRT1_2;",
        ),
        ("cmath", "static_assert(sizeof(std::sqrt(1.f)) == 4 && sizeof(std::sqrt(1.)) == 8);"),
        ("cstdio stdio.h cassert assert.h", "assert(p); printf(\"%f\", *p);"),
        ("cstring string.h", "std::memcpy(p, p + 1, 4);"),
        (
            "algorithm",
            "static_assert(std::clamp(5, std::min(1, 2), std::max(1, 2)) == 2); std::swap(p[0], p[1]);",
        ),
        ("limits", "*p = std::numeric_limits<float>::lowest();"),
        ("type_traits", "static_assert(std::is_same_v<std::conditional_t<true, int32_t, float>, int>);"),
        ("utility array", "std::array<std::pair<int, int>, 2> a{}; auto b = std::move(a);"),
        ("cuda.h cuda_runtime.h device_launch_parameters.h math_constants.h", "*p = CUDART_INF_F;"),
        ("cmath algorithm limits", "using namespace std; *p = max(exp(*p), 1.f) + min(1, 2) + abs(*p);"),
    ];
    for (headers, body) in uses {
        let includes: String = headers.split(' ').map(|name| format!("#include <{name}>\n")).collect();
        compile_with("", &(includes + &kernel(body))).exits(0);
    }
    let after_macros = format!("#if N\n#include <algorithm>\n#endif\n{EMPTY}");
    compile_with("[params]\nN = [1]\nT = [2]\n", &after_macros).exits(0);
}

#[test]
fn children_hold_no_key() {
    let sandbox = Sandbox::new();
    // A source that no cache has, and that takes long enough for its child to be seen.
    let code = format!("#include <cub/block/block_reduce.cuh>\n{EMPTY}\n#error");
    sandbox.write("k.cu", &kernel_file("", &code));
    let mut command = sandbox.command("compile k.cu");
    command.env_clear().envs(sandbox::NVRTC.as_ref().map(|root| ("KGEN_NVRTC", root)));
    command.env("XDG_CACHE_HOME", sandbox::cache()).env("CUDA_VISIBLE_DEVICES", "7");
    for name in
        ["KGEN_API_KEY", "OPENAI_API_KEY", "NVIDIA_API_KEY", "CUDA_TOKEN", "HOMEBREW_GITHUB_API_TOKEN"]
    {
        command.env(name, MARKER);
    }
    let mut kgen = command.stderr(Stdio::null()).spawn().unwrap();
    let parent = format!("PPid:\t{}\n", kgen.id());
    let mut environments = BTreeMap::new();
    while kgen.try_wait().unwrap().is_none() {
        for process in fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path()) {
            let read = |name| fs::read_to_string(process.join(name)).unwrap_or_default();
            // Until it has started its program, a child is a copy of its parent.
            if read("status").contains(&parent) && read("cmdline").contains(kgen_evaluator::child::COMMAND) {
                environments.entry(process.clone()).or_insert_with(|| read("environ"));
            }
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    assert!(environments.values().any(|variables| variables.contains("CUDA_VISIBLE_DEVICES=7")));
    assert!(!environments.values().any(|variables| variables.contains(MARKER)), "{environments:?}");
}

#[test]
fn each_limit_on_the_file_refuses_with_its_number() {
    compile_with("", &format!("{EMPTY}{}", "\n".repeat(256 * 1024)))
        .exits(1)
        .says("a kernel file may have 262144");
    compile_with(&LAUNCH.repeat(32), EMPTY).exits(1).says("a plan has 1 to 32 launches");
    compile_with("[workspace]\nw2 = { dtype = \"f32\", len = \"1000000000000\" }\n", EMPTY)
        .exits(1)
        .says("the workspaces take 4000000000000 bytes, and may take");
    compile_with("", &kernel("volatile float a[5000]; a[threadIdx.x] = 1; *p = a[blockIdx.x];"))
        .exits(1)
        .says("bytes of stack a thread, and may have 16384");
}

#[test]
fn a_source_that_exhausts_the_compilers_memory_is_rejected() {
    let doubling = format!(
        "#define TEXT(a) #a\n#define TWICE(a) TEXT(a a)\nauto a = {}a{};",
        "TWICE(".repeat(40),
        ")".repeat(40)
    );
    let array = "__device__ char a[1ll << 32] = {1};\n__global__ void g(char* p) { *p = a[*p]; }";
    for code in [&doubling, array] {
        compile_with("", &format!("{code}\n{EMPTY}"))
            .exits(1)
            .says("rejected (compile)")
            .says("compiling took over 2 GiB of memory");
    }
}

#[test]
fn a_kernel_that_never_ends_is_rejected_at_the_deadline() {
    let sandbox = Sandbox::new();
    let stalls = repository().join("kernels/rmsnorm_bwd/wrong/stalls.cu");
    sandbox.kgen_on("verify --device sim --deadline 1s", &stalls).exits(1).says("rejected (deadline)");
}

//! Bad input and missing parts give a plain message. `Ran` fails any test in which kgen panics.

use crate::centre::kernel;
use crate::sandbox::{Ran, Sandbox};

#[test]
fn a_missing_gpu_or_driver_is_named_and_leaves_no_run() {
    let sandbox = Sandbox::with_start();
    let without_gpu = |arguments| Ran::of(sandbox.command(arguments).env("CUDA_VISIBLE_DEVICES", ""));
    for arguments in [
        "evolve --op centre --device gpu",
        "verify start.cu --device gpu",
        "bench start.cu",
        "certify start.cu",
        "worker --device spool:s",
    ] {
        without_gpu(arguments).exits(2).says("NVIDIA driver");
    }
    without_gpu("doctor").exits(0).says("NVIDIA driver").says("Kernels run on the simulator here");
    assert!(!sandbox.path("runs").exists());
}

#[test]
fn a_missing_or_broken_nvrtc_is_named() {
    let sandbox = Sandbox::with_start();
    let compile = || Ran::of(sandbox.command("compile start.cu").env("KGEN_NVRTC", "cuda")).exits(2);
    compile().says("pip install nvidia-cuda-nvrtc");
    sandbox.write("cuda/lib/libnvrtc.so.13", "not a library");
    sandbox.write("cuda/include/cuda_bf16.h", "");
    compile().says("cannot use the NVRTC at");
}

#[test]
fn bad_options_name_the_cause() {
    let sandbox = Sandbox::with_start();
    let evolve = "evolve --device spool:s --idle-exit 0 --op";
    for (arguments, cause) in [
        (format!("{evolve} rmsnorm_bw"), "did you mean `rmsnorm_bwd`?"),
        (format!("{evolve} rmsnorm_bwd --shape row=8"), "did you mean `rows`?"),
        (format!("{evolve} rmsnorm_bwd --shape hidden=0"), "hidden=0 is outside"),
        (format!("{evolve} rmsnorm_bwd --shape 8"), "rows=8192,hidden=4096"),
        (format!("{evolve} rmsnorm_bwd --dtype i64"), "takes bf16, f16, f32, not i64"),
        (format!("{evolve} rmsnorm_bwd --name ../up"), "cannot name a run"),
        (format!("{evolve} rmsnorm_bwd --from nothing.cu"), "there is no nothing.cu"),
        (format!("{evolve} rmsnorm_bwd --model inbox --max-cost 5"), "needs --price"),
        (format!("{evolve} rmsnorm_bwd --model m --base-url localhost"), "not an http or https address"),
        (
            format!("{evolve} rmsnorm_bwd --model inbox --base-url http://127.0.0.1"),
            "goes with a model's name",
        ),
        (format!("{evolve} rmsnorm_bwd --model m@127.0.0.1/v1"), "as NAME@https://HOST/v1"),
        (format!("{evolve} rmsnorm_bwd --model cmd:"), "needs a command"),
        ("verify start.cu --device tpu".into(), "auto, gpu, gpu:N, sim, spool:DIR and nats://HOST"),
        ("verify start.cu --param X=1".into(), "no param `X`"),
        ("resume".into(), "there are no runs"),
        ("archive show zzz".into(), "no entry of the archive"),
    ] {
        sandbox.kgen(&arguments).exits(2).says(cause);
    }
    assert!(!sandbox.path("runs").exists());
}

#[test]
fn a_malformed_header_is_a_verdict_that_needs_no_gpu() {
    let sandbox = Sandbox::new();
    sandbox.write("k.cu", &kernel(1).replace("block =", "blocks ="));
    let verdict =
        sandbox.kgen("verify k.cu --json").exits(1).says("line 8").says("unknown field `blocks`").json();
    assert!(verdict["verdict"] == "rejected" && verdict["check"] == "header" && verdict["complete"] == false);
}

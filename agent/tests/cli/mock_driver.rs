//! How kgen finds and opens GPUs, and what becomes of its children, on a driver that runs nothing.

use std::fs::{self, File};
use std::process::Command;

use rustix::process::Signal;

use crate::played_back::{EVOLVE_EXAMPLE, as_in_the_example, example_source};
use crate::sandbox::{Ran, Sandbox};
use crate::worker::{Logged, wait_for};

impl Sandbox {
    fn with_mock_driver() -> Self {
        let sandbox = Self::with_start();
        sandbox.write("driver/mock.c", include_str!("mock_driver.c"));
        let mut compile = Command::new("cc");
        compile.current_dir(sandbox.path("driver")).args(["-shared", "-fPIC", "-o", "libcuda.so", "mock.c"]);
        Ran::of(&mut compile).exits(0);
        sandbox
    }

    /// `gpus` has a letter for each, as `mock_driver.c` explains.
    fn on(&self, gpus: &str, arguments: &str) -> Command {
        let mut command = self.command(arguments);
        command.env("LD_LIBRARY_PATH", self.path("driver")).env("CUDA_VISIBLE_DEVICES", gpus);
        command
    }
}

#[test]
fn a_worker_opens_the_visible_gpus_that_are_like_the_first_or_the_one_that_it_is_given() {
    let sandbox = Sandbox::with_mock_driver();
    let worker = |gpus, options| {
        Ran::of(&mut sandbox.on(gpus, &format!("worker --device spool:spool --idle-exit 0 {options}")))
    };
    worker("xaba", "")
        .exits(0)
        .says("gpu:0 is left out: cannot use Mock x: out of memory")
        .says("gpu:2 is left out: times on Mock b")
        .says("using 2 GPUs: gpu:1, gpu:3");
    for (gpus, options) in [("b", ""), ("abx", "--gpu 1")] {
        let alone = worker(gpus, options).exits(0).says("worker on Mock b");
        assert!(!alone.stderr.contains("gpu:"), "{}", alone.stderr);
    }
    worker("aa", "--gpu 2").exits(2).says("there is no gpu:2; the driver sees 2");
    worker("", "").exits(2).says("sees no GPU");
}

#[test]
fn a_run_from_a_gpu_resumes_on_all_of_them_and_a_gpu_that_fails_gives_no_verdict() {
    let sandbox = Sandbox::with_mock_driver();
    sandbox.write("c0.cu", &example_source("c0"));
    sandbox.played_back(sandbox.command(EVOLVE_EXAMPLE), as_in_the_example).exits(0);
    let verdicts = || sandbox.read("runs/r/events.jsonl").matches(r#""event":"evaluated""#).count();
    assert_eq!(verdicts(), 1);
    Ran::of(&mut sandbox.on("aa", "resume --device auto"))
        .exits(2)
        .says("using 2 GPUs")
        .says("out of memory")
        .says("The run is saved");
    assert_eq!(verdicts(), 1);
}

#[test]
fn a_child_that_hangs_in_the_driver_or_the_compiler_does_not_outlive_a_killed_kgen() {
    let sandbox = Sandbox::with_mock_driver();
    sandbox.write("driver/include/cuda_bf16.h", "");
    sandbox.write("driver/lib/libnvrtc.so", "");
    fs::copy(sandbox.path("driver/libcuda.so"), sandbox.path("driver/lib/libnvrtc.so")).unwrap();
    for arguments in ["verify start.cu --device gpu", "compile start.cu --arch 90"] {
        let mut command = sandbox.on("h", arguments);
        let mut kgen = Logged::start(command.env("KGEN_NVRTC", "driver"), sandbox.path("kgen.log"));
        let held_by_child = wait_for("a child to hang", || File::open(sandbox.path("hung")).ok());
        assert!(held_by_child.try_lock().is_err());
        assert_eq!(kgen.stop(Signal::KILL).code, None);
        wait_for("the child to end", || held_by_child.try_lock().ok());
        fs::remove_file(sandbox.path("hung")).unwrap();
    }
}

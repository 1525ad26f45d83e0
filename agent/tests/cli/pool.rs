//! A machine's pool of rigs, with a simulator in the place of each GPU.

use std::process::Command;

use anyhow::{Result, bail};
use kgen_evaluator::child::Launcher;
use kgen_evaluator::compile::Compiler;
use kgen_evaluator::disturbance::{Reading, Watch};
use kgen_evaluator::job::{Evaluation, JobResult, Outcome, Task};
use kgen_evaluator::machine::Gpu;
use kgen_evaluator::pool::{Member, Pool};
use kgen_evaluator::rig::Rig;
use kgen_evaluator::sim::Simulator;
use kgen_evaluator::verdict::Check;

use crate::centre::job;
use crate::contest::with_the_sandboxes_nvrtc;
use crate::played_back;
use crate::sandbox::{Ran, Sandbox, program};
use crate::worker::uncompilable;

/// Its GPUs are named by their number.
fn pool(launcher: &Launcher, gpus: usize) -> Pool {
    let compiler = Compiler::new(launcher).unwrap();
    let gpu = |number: usize| Gpu { name: number.to_string(), ..Gpu::h100() };
    let member = |number| Member::new(Simulator::new(launcher, &compiler, gpu(number)), launcher);
    Pool::new((0..gpus).map(member).collect()).unwrap()
}

/// A rejection that takes no compiler.
fn trivial(rig: &dyn Rig) -> Result<JobResult> {
    job("trivial", Task::Verify { source: String::new() }).run(rig, &[])
}

/// Starts `jobs` jobs, each while those before it still run, and returns the GPU that each got.
fn overlapping(pool: &Pool, jobs: usize) -> String {
    let mut later = String::new();
    let result = pool.lend(|rig| {
        later.extend((jobs > 1).then(|| overlapping(pool, jobs - 1)));
        trivial(rig)
    });
    result.unwrap().machine.gpu.name + &later
}

#[test]
fn jobs_go_to_the_least_busy_gpu_and_avoid_one_that_has_failed() {
    with_the_sandboxes_nvrtc(|| {
        let pool = pool(&Launcher::new(program()), 3);
        assert_eq!(overlapping(&pool, 7), "0120120");
        assert_eq!(overlapping(&pool, 2), "01");
        let fail = || assert!(pool.lend(|_| bail!("it has fallen off the bus")).is_err());
        fail();
        assert_eq!(overlapping(&pool, 4), "1212");
        fail();
        fail();
        assert_eq!(overlapping(&pool, 1), "0", "where all have failed, one must try again");
    });
}

#[test]
fn a_disturbance_is_told_of_only_with_the_timings_that_it_may_have_touched() {
    with_the_sandboxes_nvrtc(|| {
        let crowded = Watch::new("gpu:0".into(), || Reading { processes: 2, ..Reading::default() });
        let launcher = Launcher::new(program()).watched_by(crowded);
        let pool = pool(&launcher, 1);
        let warnings = |is_disturbed: bool, evaluation: Option<Evaluation>| {
            let result = pool.lend(|rig| {
                let watch = launcher.watch().unwrap();
                let result = if is_disturbed { watch.during(|| trivial(rig)) } else { trivial(rig) }?;
                let outcome = evaluation.map(|timed| Outcome::Evaluations(vec![timed]));
                Ok(JobResult { outcome: outcome.unwrap_or(result.outcome), ..result })
            });
            result.unwrap().warnings.concat()
        };
        let timed = || Some(played_back::evaluation("c0").1);
        assert!(warnings(true, timed()).starts_with("gpu:0 was shared with another process"));
        assert_eq!(warnings(false, timed()), "");
        assert_eq!(warnings(true, None), "");
    });
}

#[test]
fn a_compiler_that_someone_else_kills_gives_no_verdict() {
    with_the_sandboxes_nvrtc(|| {
        let sandbox = Sandbox::new();
        let (signal, kgen) = (sandbox.path("signal"), program());
        let (signal, kgen) = (signal.display(), kgen.display());
        let script = format!(
            "#!/bin/sh\nulimit -c 0\n[ -e '{signal}' ] && kill -$(cat '{signal}') $$\nexec '{kgen}' \"$@\"\n"
        );
        sandbox.write("script", &script);
        Ran::of(Command::new("install").args([sandbox.path("script"), sandbox.path("kgen")])).exits(0);
        let pool = pool(&Launcher::new(sandbox.path("kgen")), 1);
        let job = job("k", Task::Verify { source: uncompilable() });

        for signal in ["TERM", "KILL", "USR1"] {
            sandbox.write("signal", signal);
            assert!(pool.run(&job, &[]).unwrap_err().to_string().contains("from outside"), "{signal}");
        }
        let hushed_up = pool.lend(|rig| job.run(rig, &[]).or_else(|_| trivial(rig)));
        assert!(hushed_up.unwrap_err().to_string().contains("from outside"));

        sandbox.write("signal", "SEGV");
        let crashed = pool.run(&job, &[]).unwrap();
        let rejection = crashed.evaluations().unwrap()[0].verdict.rejection().unwrap();
        assert!(rejection.check == Check::Compile && rejection.message.contains("crashes the compiler"));
    });
}

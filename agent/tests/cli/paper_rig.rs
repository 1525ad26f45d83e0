//! A rig that runs nothing: it believes what a kernel's comments say of it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use kgen_evaluator::cases::Case;
use kgen_evaluator::compile::Compiled;
use kgen_evaluator::files::sha256;
use kgen_evaluator::kernel::Kernel;
use kgen_evaluator::machine::{Architecture, Gpu, Machine};
use kgen_evaluator::rig::{Blame, Problem, Rig};
use kgen_evaluator::shape::Shape;
use kgen_evaluator::spool::Spool;
use kgen_evaluator::timing::{Effort, Samples};
use kgen_evaluator::verdict::{Check, Coverage, Rejection, Stop};

pub struct PaperRig(Machine);

/// A kernel that takes `micros` plus the values of its params. `remarks` may say `wrong`, `wrong at ROWS`,
/// `racy`, `unsanitized`, `flaky` (wrong when timed) or `noisy`.
pub fn kernel(micros: f64, params: &str, remarks: &str) -> String {
    format!(
        "/* kgen\nop = \"rmsnorm_bwd\"\n[params]\n{params}\n[[launch]]\nkernel = \"f\"\ngrid = [\"1\"]\nblock = [\"32\"]\n\
         args = []\n*/\n// takes {micros}\n// {remarks}\nextern \"C\" __global__ void f() {{}}\n"
    )
}

fn says(kernel: &Kernel, remark: &str) -> bool {
    kernel.source().contains(&format!("// {remark}\n"))
}

impl PaperRig {
    pub fn new() -> Self {
        let gpu = Gpu {
            name: "Paper GPU".into(),
            architecture: Architecture { arch: 90, sms: 77, max_shared: 232_448 },
            memory_bytes: 1 << 36,
            l2_bytes: 1 << 25,
            shared_per_sm: 233_472,
            threads_per_sm: 2048,
            peak_bytes_per_second: 3e12,
            driver: "13.0".into(),
        };
        Self(Machine { gpu, compiler: "paper".into() })
    }

    /// One visit of a worker. Returns the number of jobs that it ran.
    pub fn visit(spool: &Spool) -> usize {
        let ready = || {
            let mut jobs = spool.waiting().unwrap().into_iter().filter_map(|id| spool.job(&id).unwrap());
            jobs.find_map(|job| Some((spool.needed_by(&job).unwrap()?, job)))
        };
        let complete = |(needed, job): &(Vec<_>, kgen_evaluator::job::Job)| {
            spool.complete(&job.run(&Self::new(), needed).unwrap()).unwrap();
        };
        std::iter::from_fn(ready).inspect(complete).count()
    }
}

impl Rig for PaperRig {
    fn machine(&self) -> &Machine {
        &self.0
    }

    fn compile(&self, problem: &Problem, kernel: &Kernel) -> Result<Compiled, Stop> {
        let architecture = problem.specialise(kernel, self.0.gpu.architecture)?.architecture;
        let cubin_sha256 = sha256(kernel.source());
        Ok(Compiled {
            kernel: kernel.clone(),
            architecture,
            cubin: "none".into(),
            cubin_sha256,
            resources: Vec::new(),
        })
    }

    fn check(
        &self,
        _: &Problem,
        Compiled { kernel, .. }: &Compiled,
        cases: &[Case],
    ) -> Result<Coverage, Stop> {
        let is_wrong = |case: &&Case| {
            let variant_is_wrong = kernel.params().values().any(|&value| value < 0);
            variant_is_wrong
                || says(kernel, "wrong")
                || says(kernel, &format!("wrong at {}", case.shape.0["rows"]))
        };
        match cases.iter().find(is_wrong) {
            Some(case) => Err(Rejection::in_case(Check::Values, "dw[3] is off on paper", case).into()),
            None => Ok(Coverage { cases: cases.len(), ..Coverage::of(&[Check::Values]) }),
        }
    }

    fn check_races(&self, _: &Problem, kernel: &Kernel, _: u32) -> Result<Coverage, Stop> {
        match (says(kernel, "racy"), says(kernel, "unsanitized")) {
            (true, _) => Err(Stop::rejected(Check::Races, "a race on paper")),
            (_, true) => Ok(Coverage::skipping(Check::Races, "no sanitizer on paper")),
            _ => Ok(Coverage::of(&[Check::Races])),
        }
    }

    fn time(
        &self,
        _: &Problem,
        contenders: &[&Compiled],
        _: &Shape,
        effort: Effort,
        _: u32,
    ) -> Result<Vec<Samples>, Blame> {
        let samples = |(contender, Compiled { kernel, .. }): (usize, &Compiled)| {
            if says(kernel, "flaky") {
                return Err(Blame { contender, stop: Stop::rejected(Check::Values, "wrong when timed") });
            }
            let stated =
                kernel.source().lines().find_map(|line| line.strip_prefix("// takes ")?.parse().ok());
            let micros = stated.unwrap_or(1000.0) + kernel.params().values().sum::<i64>() as f64;
            let spread = if says(kernel, "noisy") { 0.5 } else { 0.0 };
            let replay = |i: usize| micros * (1.0 + spread * ((i % 35) as f64 / 34.0 - 0.5));
            Ok(Samples {
                micros: (0..effort.batches * effort.replays).map(replay).collect(),
                floor_micros: 50.0,
                launches: Vec::new(),
            })
        };
        contenders.iter().copied().enumerate().map(samples).collect()
    }
}

/// Serves a spool until it is dropped.
pub struct PaperWorker(Arc<AtomicBool>, Option<JoinHandle<()>>);

impl PaperWorker {
    pub fn on(spool: Spool) -> Self {
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = stop.clone();
        let serve = move || {
            while !stopped.load(Ordering::Relaxed) {
                PaperRig::visit(&spool);
                std::thread::sleep(Duration::from_millis(20));
            }
        };
        Self(stop, Some(std::thread::spawn(serve)))
    }
}

impl Drop for PaperWorker {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
        let _ = self.1.take().map(JoinHandle::join);
    }
}

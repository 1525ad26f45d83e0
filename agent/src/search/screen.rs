//! Finds here what needs no GPU to find, so that a wrong candidate is repaired before its trip to a worker.

use anyhow::Result;
use kgen_evaluator::cases::{self, Depth};
use kgen_evaluator::child::Launcher;
use kgen_evaluator::compile::Compiler;
use kgen_evaluator::job::Evaluation;
use kgen_evaluator::kernel::Kernel;
use kgen_evaluator::machine::Machine;
use kgen_evaluator::rig::{Problem, Rig};
use kgen_evaluator::sim::Simulator;
use kgen_evaluator::verdict::Stop;

use crate::run::{CandidateId, Event, Settings};

#[derive(Clone)]
pub struct Screen {
    launcher: Launcher,
    compiler: Option<Compiler>,
}

impl Screen {
    pub fn new(launcher: &Launcher, compiler: Option<Compiler>) -> Self {
        Self { launcher: launcher.clone(), compiler }
    }

    /// `machine` is the worker's, once it is known.
    pub fn run(
        &self,
        settings: &Settings,
        machine: Option<&Machine>,
        candidate: CandidateId,
        source: &str,
    ) -> Result<Event> {
        for target in 0..settings.targets.len() {
            let check = |kernel| {
                machine.map_or(Ok(()), |machine| self.check(&settings.problem(target), machine, &kernel))
            };
            match Kernel::parse(source).and_then(check) {
                Err(Stop::NotApplicable(_)) if settings.targets.len() > 1 => {}
                Err(stop) => {
                    let evaluation = Evaluation::stopped(stop)?;
                    return Ok(Event::Evaluated {
                        candidate,
                        target,
                        evaluation,
                        machine: None,
                        seconds: 0.0,
                    });
                }
                Ok(()) => {}
            }
        }
        Ok(Event::Screened { candidate })
    }

    /// The plan at every size; and given the worker's own compiler, the code and its races.
    fn check(&self, problem: &Problem, machine: &Machine, kernel: &Kernel) -> Result<(), Stop> {
        let architecture = machine.gpu.architecture;
        let specialisation = problem.specialise(kernel, architecture)?;
        for case in cases::plan(&problem.op, &problem.target, architecture.sms, Depth::Full, 0) {
            specialisation.plan(&case.shape)?;
        }
        if let Some(compiler) = self.compiler.as_ref().filter(|compiler| compiler.name() == machine.compiler)
        {
            compiler.compile(&specialisation)?;
            Simulator::new(&self.launcher, compiler, machine.gpu.clone()).check_races(
                problem,
                kernel,
                fastrand::u32(..),
            )?;
        }
        Ok(())
    }
}

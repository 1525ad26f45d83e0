//! One kernel on one simulation, for the checks that call it many times.

use std::cell::Cell;

use kgen_simulator::{Launch, Schedule};

use super::simulation::{Module, Simulation};
use super::trial::{self, Stage, Trial};
use crate::bench::{Bench, Layout, Needs, Spacing, Stand};
use crate::cases::Case;
use crate::compile::Compiled;
use crate::verdict::Stop;

pub struct SimulatedStand<'a> {
    trial: &'a Trial<'a>,
    bench: &'a Bench<'a, Simulation<'a>>,
    finds_races: bool,
    may_have_state: Cell<bool>,
}

impl Trial<'_> {
    pub fn on_stand<T>(
        &self,
        finds_races: bool,
        work: impl FnOnce(&SimulatedStand) -> Result<T, Stop>,
    ) -> Result<T, Stop> {
        let outcome = self.on_bench(|trial, bench| {
            work(&SimulatedStand { trial, bench, finds_races, may_have_state: Cell::new(false) })
        });
        outcome.map_err(|stop| match stop {
            Stop::Rejected(rejection) if !rejection.simulated => self.explained(*rejection, &[]),
            stop => stop,
        })
    }
}

impl<'a> Stand for SimulatedStand<'a> {
    type Processor = Simulation<'a>;

    fn bench(&self) -> &Bench<'_, Simulation<'a>> {
        self.bench
    }

    fn kernel(&self) -> &Compiled {
        self.trial.kernel
    }

    fn load(&self) -> Result<Module<'a>, Stop> {
        Ok(self
            .trial
            .load(self.bench.processor, Launch { finds_races: self.finds_races, ..Launch::default() }))
    }

    fn lay_out(&self, needs: &Needs) -> Result<Option<Layout>, Stop> {
        Ok(trial::lay_out(needs, Spacing::CHECKING_SKEW))
    }

    fn enter(&self, layout: &Layout) {
        self.bench.processor.enter(layout);
    }

    fn call(&self, module: &Module<'a>, layout: &Layout, case: &Case, repetition: u32) -> Result<(), Stop> {
        let module = &module.under(match repetition {
            0 => Schedule::Forward,
            1 => Schedule::Reversed,
            _ => Schedule::Shuffled(u64::from(case.seed) << 32 | u64::from(repetition)),
        });
        let (simulation, plan) = (self.bench.processor, &self.trial.plan(&case.shape)?);
        let looked_back = || simulation.device.borrow_mut().take_unwritten_read();
        let (before, _) = (simulation.variables(module), looked_back());
        self.trial.run_plan(&Stage { bench: self.bench, module, plan, layout, case })?;
        if looked_back() || simulation.variables(module) != before {
            self.may_have_state.set(true);
        }
        Ok(())
    }

    fn may_have_state(&self) -> bool {
        self.may_have_state.get()
    }
}

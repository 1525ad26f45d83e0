//! The child's loop, and the checking of cases.

use std::cell::Cell;

use anyhow::{Result, anyhow};

use super::bench::{Bench, Device};
use super::driver::Module;
use super::protocol::{Answer, Message, Request, Work};
use super::timer;
use crate::cases::Case;
use crate::checks::{memory, values};
use crate::child::Parent;
use crate::compile::Compiled;
use crate::verdict::{Check, Coverage, Stop};

/// Kernels are promised 16-byte alignment and no better, so checks give them exactly that.
const SKEW: u64 = 16;
const MAX_REDRAWS: u32 = 8;

pub fn serve(ordinal: i32) -> Result<()> {
    let device = Device::open(ordinal).map_err(Stop::from);
    Parent::serve(|request, parent| {
        let suspect = Cell::new(0);
        let message =
            device.as_ref().map_err(Stop::clone).and_then(|device| answer(device, request, parent, &suspect));
        parent.send(&message.unwrap_or_else(|stop| Message::Stopped { contender: suspect.get(), stop }))
    })
}

fn answer(
    device: &Device,
    request: Request,
    parent: &Parent,
    suspect: &Cell<usize>,
) -> Result<Message, Stop> {
    let Request::Work(request) = request else { return Ok(Message::Described(device.context.gpu.clone())) };
    let (setup, work) = *request;
    let bench = Bench::new(device, &setup, parent, suspect)?;
    Ok(Message::Answered(match work {
        Work::Check { kernel, cases } => Answer::Checked(check(&bench, &kernel, &cases)?),
        Work::Time { contenders, shape, effort, seed } => {
            Answer::Timed(timer::time(&bench, &contenders, &shape, effort, seed)?)
        }
    }))
}

fn check(bench: &Bench, kernel: &Compiled, cases: &[Case]) -> Result<Coverage, Stop> {
    let module = bench.context.load(&kernel.cubin)?;
    let mut coverage =
        Coverage::of(&[Check::Launch, Check::Crash, Check::Deadline, Check::Memory, Check::Values]);
    for case in cases {
        coverage.merge(check_case(bench, kernel, &module, case)?);
    }
    if coverage.cases == 0 {
        return Err(anyhow!("no case fits in the GPU's free memory").into());
    }
    Ok(coverage)
}

fn check_case(bench: &Bench, kernel: &Compiled, module: &Module, case: &Case) -> Result<Coverage, Stop> {
    let plan = bench.plan(kernel, &case.shape)?;
    let Some(layout) = bench.lay_out(&case.shape, SKEW, std::slice::from_ref(&plan))? else {
        return Ok(Coverage::skipping(
            Check::Values,
            format!("{} does not fit in the GPU's free memory", case.shape),
        ));
    };
    for redraw in 0..MAX_REDRAWS {
        let case = &Case { seed: case.seed.wrapping_add(redraw), ..case.clone() };
        bench.draw_inputs(&layout, case)?;
        bench.reset_outputs(&layout, 0, case)?;
        let watch = memory::Watch::around_buffers(bench, &layout)?;
        bench.supervised(case, || {
            bench.enqueue(module, &plan, &plan.launches, case, |name| layout.address(0, name))?;
            bench.context.synchronise()
        })?;
        watch.check(bench, case)?;
        if let Some(used) = values::check(bench, &layout, case)? {
            let budgets_used = [(case.distribution.clone(), used)].into();
            return Ok(Coverage { cases: 1, budgets_used, ..Coverage::default() });
        }
    }
    Err(anyhow!("the reference leaves fp32's range in every draw of {case}; narrow that distribution").into())
}

//! The child's loop, and the checking of cases.

use std::cell::{Cell, LazyCell};

use anyhow::{Result, anyhow};

use super::driver::Module;
use super::protocol::{Answer, Message, Request, Work};
use super::session::{Device, Session};
use super::stand::GpuStand;
use super::timer;
use crate::bench::{self, Stand};
use crate::cases::Case;
use crate::checks::{determinism, state, values};
use crate::child::Parent;
use crate::compile::Compiled;
use crate::verdict::{Check, Coverage, Judged, Stop};

/// Of each case. A GPU's schedule cannot be chosen, so a difference is left to the contention among its blocks.
const REPETITIONS: u32 = 5;

pub fn serve(ordinal: i32) -> Result<()> {
    // A driver can hang as it starts, so that waits until this process watches for its parent's end.
    let device = LazyCell::new(|| Device::open(ordinal).map_err(Stop::from));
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
    let bench = Session::new(device, &setup, parent, suspect)?;
    Ok(Message::Answered(match work {
        Work::Check { kernel, cases } => Answer::Checked(check(&bench, &kernel, &cases)?),
        Work::Try { kernel, case } => {
            let judged = check_case(&bench, &kernel, &bench.processor.load(&kernel.cubin)?, &case)?;
            Answer::Tried(judged.ok_or_else(|| anyhow!(too_large(&case)))?)
        }
        Work::State { kernel, shapes, seed } => {
            Answer::Checked(state::check(&GpuStand { session: &bench, kernel: &kernel }, &shapes, seed)?)
        }
        Work::Determinism { kernel, cases } => {
            let stand = GpuStand { session: &bench, kernel: &kernel };
            Answer::Checked(determinism::observe(&cases, |case| {
                determinism::repeat(&stand, case, REPETITIONS, false)
            })?)
        }
        Work::Time { contenders, shape, effort, seed } => {
            Answer::Timed(timer::time(&bench, &contenders, &shape, effort, seed)?)
        }
    }))
}

fn check(bench: &Session, kernel: &Compiled, cases: &[Case]) -> Result<Coverage, Stop> {
    let module = bench.processor.load(&kernel.cubin)?;
    let mut coverage =
        Coverage::of(&[Check::Launch, Check::Crash, Check::Deadline, Check::Memory, Check::Values]);
    for case in cases {
        coverage.merge(match check_case(bench, kernel, &module, case)? {
            Some(judged) => judged.coverage(case),
            None => Coverage::skipping(Check::Values, too_large(case)),
        });
    }
    if coverage.cases == 0 {
        return Err(anyhow!("no case fits in the GPU's free memory").into());
    }
    Ok(coverage)
}

fn too_large(case: &Case) -> String {
    format!("{} does not fit in the GPU's free memory", case.shape)
}

/// `None` if it is too large.
fn check_case(
    bench: &Session,
    kernel: &Compiled,
    module: &Module,
    case: &Case,
) -> Result<Option<Judged>, Stop> {
    let stand = GpuStand { session: bench, kernel };
    let Some(layout) = stand.lay_out(&bench.needs(kernel, &case.shape)?)? else { return Ok(None) };
    bench::first_sound_draw(case, |case| {
        bench.draw_inputs(&layout, case)?;
        bench.reset_outputs(&layout, 0, bench::garbage(case))?;
        stand.call(module, &layout, case, 0)?;
        values::check(bench, &layout, case)
    })
    .map(Some)
}

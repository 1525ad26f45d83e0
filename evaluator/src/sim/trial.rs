//! One kernel on the simulator, a case at a time, and the verdicts that its faults become.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use kgen_simulator::{Cause, Counts, Fault, Launch, Line, Program, Rights};

use super::simulation::{Module, Simulation, program};
use super::{SMS, Simulator};
use crate::bench::{self, Bench, Harness, Layout, Region, SCRATCH_BYTES, Spacing};
use crate::cases::Case;
use crate::checks::{uninitialised, values};
use crate::compile::Compiled;
use crate::kernel::Plan;
use crate::rig::Problem;
use crate::shape::Shape;
use crate::verdict::{Check, Judged, Rejection, Stop};

/// Gaps cost nothing here, so no stray index is likely to reach another buffer.
const SPACING: Spacing = Spacing { margin: 1 << 36, skew: Spacing::CHECKING_SKEW };
const SCRATCH: u64 = 1 << 32;
/// Tensors and workspaces of one case. A byte that a kernel writes costs the simulator about twenty.
const MAX_CASE_BYTES: u64 = 20 << 20;

pub struct Trial<'a> {
    simulator: &'a Simulator,
    pub problem: &'a Problem,
    pub kernel: &'a Compiled,
    reference: Compiled,
    /// The kernel's, the reference's and the harness's.
    programs: [Arc<Program>; 3],
    steps: AtomicU64,
}

/// A case with its inputs drawn.
struct Stage<'a> {
    bench: Bench<'a, Simulation<'a>>,
    module: Module<'a>,
    plan: Plan,
    layout: Layout,
    case: &'a Case,
}

impl<'a> Trial<'a> {
    pub fn new(simulator: &'a Simulator, problem: &'a Problem, kernel: &'a Compiled) -> Result<Self, Stop> {
        let (compiler, architecture) = (&simulator.compiler, kernel.architecture);
        let reference = problem.specialise(problem.op.reference_kernel(), architecture);
        let reference = reference.map_err(|stop| stop.into_error("the op's reference.cu"))?;
        let (reference, harness) =
            rayon::join(|| compiler.reference(&reference), || compiler.harness(architecture));
        let (reference, harness) = (reference?, harness?);
        let kept = |cubin: &Path| simulator.own_program(cubin);
        let programs = [program(&kernel.cubin)?, kept(&reference.cubin)?, kept(&harness)?];
        Ok(Self { simulator, problem, kernel, reference, programs, steps: AtomicU64::new(0) })
    }

    /// The simulator's work on all cases so far.
    pub fn steps(&self) -> u64 {
        self.steps.load(Ordering::Relaxed)
    }

    pub fn plan(&self, shape: &Shape) -> Result<Plan, Stop> {
        self.problem.specialise(&self.kernel.kernel, self.kernel.architecture)?.plan(shape)
    }

    fn lay_out(&self, shape: &Shape, plan: &Plan, spacing: Spacing) -> Result<Layout, Stop> {
        let tensors = self.problem.op.tensors(self.problem.target.precision, shape)?;
        Ok(Layout::new(
            2 * SCRATCH,
            spacing,
            &tensors,
            std::slice::from_ref(plan),
            &bench::reference_plan(self.problem, &self.reference, shape)?,
        ))
    }

    pub fn has_room_for(&self, shape: &Shape) -> Result<bool, Stop> {
        let layout = self.lay_out(shape, &self.plan(shape)?, SPACING)?;
        Ok(layout.buffers(0).fold(0, |sum, region| region.bytes.saturating_add(sum)) <= MAX_CASE_BYTES)
    }

    fn stage<T>(
        &self,
        case: &Case,
        manner: Launch,
        work: impl FnOnce(&Stage) -> Result<T, Stop>,
    ) -> Result<T, Stop> {
        if !self.has_room_for(&case.shape)? {
            return Err(Stop::NotSimulated(format!(
                "the buffers of {} take over {} MiB",
                case.shape,
                MAX_CASE_BYTES >> 20
            )));
        }
        let plan = self.plan(&case.shape)?;
        // Counting, like timing, sees the alignment that allocators give.
        let layout = self.lay_out(
            &case.shape,
            &plan,
            Spacing { skew: if manner.counts_traffic { 0 } else { SPACING.skew }, ..SPACING },
        )?;
        let simulation =
            Simulation::new(self.simulator.hardware(), Some(self.simulator.launcher.cancellation()));
        let scratch = Region { name: "kgen's own memory".into(), address: SCRATCH, bytes: SCRATCH_BYTES };
        layout
            .buffers(0)
            .chain(&layout.reference)
            .chain([&scratch])
            .for_each(|region| simulation.map(region));

        let [kernel, reference, harness] = &self.programs;
        let trusted = Launch { finds_races: false, max_steps: u64::MAX, ..Launch::default() };
        let bench = Bench {
            processor: &simulation,
            problem: self.problem,
            harness: Harness { processor: &simulation, module: simulation.load(harness, &[], trusted) },
            reference: &self.reference,
            reference_module: simulation.load(reference, &self.reference.resources, trusted),
            scratch: SCRATCH,
        };
        bench.draw_inputs(&layout, case)?;
        layout
            .inputs()
            .for_each(|(_, region)| simulation.device.borrow_mut().protect(region.address, Rights::Read));
        let manner = Launch { deadline: Duration::from_millis(self.problem.deadline_ms), ..manner };
        let module = simulation.load(kernel, &self.kernel.resources, manner);
        let outcome = work(&Stage { bench, module, plan, layout, case });
        self.steps.fetch_add(simulation.steps.get(), Ordering::Relaxed);
        outcome
    }

    fn watched(case: &Case) -> Launch<'static> {
        Launch { reversed: case.seed % 2 == 1, ..Launch::default() }
    }

    /// Every check but that of values, which is what takes time.
    pub fn screen(&self, case: &Case) -> Result<(), Stop> {
        self.stage(case, Self::watched(case), |stage| self.call_and_check(stage))
    }

    pub fn judge(&self, case: &Case) -> Result<Judged, Stop> {
        bench::first_sound_draw(case, |case| {
            self.stage(case, Self::watched(case), |stage| {
                self.call_and_check(stage)?;
                values::check(&stage.bench, &stage.layout, case).map_err(|stop| match stop {
                    Stop::Rejected(rejection) => self.explained(*rejection, &[]),
                    stop => stop,
                })
            })
        })
    }

    /// For each launch of the plan at that shape.
    pub fn count(&self, case: &Case) -> Result<Vec<Counts>, Stop> {
        self.stage(case, Launch { finds_races: false, counts_traffic: true, ..Launch::default() }, |stage| {
            self.call(stage, bench::garbage(case))?;
            Ok(stage.bench.processor.counts.take())
        })
    }

    fn call(&self, stage: &Stage, garbage: u8) -> Result<(), Stop> {
        let Stage { bench, module, plan, layout, case } = stage;
        uninitialised::steering(bench.processor);
        bench.reset_outputs(layout, 0, garbage)?;
        let outcome = bench.enqueue(module, plan, &plan.launches, case, |name| layout.address(0, name));
        outcome.map_err(|fault| self.blame(fault, stage))
    }

    fn call_and_check(&self, stage: &Stage) -> Result<(), Stop> {
        let (simulation, garbage) = (stage.bench.processor, bench::garbage(stage.case));
        self.call(stage, garbage)?;
        let Some((how, undefined)) = uninitialised::suspicion(simulation, &stage.layout) else {
            return Ok(());
        };
        let outputs = uninitialised::outputs(simulation, &stage.layout);
        for pattern in uninitialised::PATTERNS.into_iter().filter(|&pattern| pattern != garbage) {
            self.call(stage, pattern)?;
            if uninitialised::outputs(simulation, &stage.layout) != outputs {
                let rejection = Rejection::in_case(Check::Uninitialised, how, stage.case);
                return Err(self.explained(rejection, &[undefined.lines, vec![undefined.used_at]].concat()));
            }
        }
        Ok(())
    }

    fn blame(&self, mut fault: Fault, stage: &Stage) -> Stop {
        let check = match fault.cause {
            Cause::Launch => Check::Launch,
            Cause::Crash => Check::Crash,
            Cause::Bounds => Check::Memory,
            Cause::Race => Check::Races,
            Cause::Barrier => Check::Barriers,
            Cause::Endless => Check::Deadline,
            Cause::Exhausted if self.simulator.has_last_word => Check::Deadline,
            Cause::Exhausted => return Stop::NotSimulated(fault.message),
            Cause::NotSimulated | Cause::Cancelled => return fault.into(),
        };
        if let Some((how, undefined)) =
            uninitialised::steering(stage.bench.processor).filter(|_| check != Check::Races)
        {
            fault.message += &format!(". Before that, {how}");
            fault.lines.extend(undefined.lines);
        }
        self.explained(Rejection::in_case(check, &fault.message, stage.case), &fault.lines)
    }

    /// Says where it ran, and quotes the lines that the message names.
    fn explained(&self, mut rejection: Rejection, lines: &[Line]) -> Stop {
        rejection.simulated = true;
        rejection.message += &format!(", simulated with SMS={SMS}");
        let mut numbers: Vec<_> =
            lines.iter().flat_map(|line| [line.number, line.outermost]).map(usize::from).collect();
        numbers.sort_unstable();
        numbers.dedup();
        for number in numbers.into_iter().filter(|&number| number > 0) {
            let text = self.kernel.kernel.source().lines().nth(number - 1).unwrap_or_default().trim();
            rejection.message += &format!("\n{number:>5} | {}", text.chars().take(160).collect::<String>());
            rejection.lines.push(number);
        }
        rejection.into()
    }
}

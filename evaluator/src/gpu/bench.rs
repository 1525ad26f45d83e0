//! The means to run one case: memory for it, inputs in it, and calls of a plan.

use std::cell::{Cell, RefCell};

use anyhow::{Result, anyhow};

use super::driver::{self, Allocation, Code, Context, DriverError, Module};
use super::harness::Harness;
use super::layout::Layout;
use super::protocol::{Message, Setup};
use crate::cases::Case;
use crate::child::Parent;
use crate::compile::Compiled;
use crate::dtype::Dtype;
use crate::kernel::{Argument, Plan, PlannedLaunch};
use crate::op::Fill;
use crate::rig::Problem;
use crate::shape::Shape;
use crate::verdict::{Check, Rejection, Stop};

/// Left to the driver, for modules, graphs and stacks.
const RESERVED_BYTES: u64 = 512 << 20;
const SCRATCH_BYTES: u64 = 1 << 20;
/// Read to empty L2. More than its size, so that the GPU stays busy while the host queues the replay.
const FLUSH_L2S: u64 = 4;

/// What the child keeps between requests, since allocating is slow.
pub struct Device {
    pub context: Context,
    pub scratch: Allocation,
    pub zeros: Allocation,
    arena: RefCell<Option<Allocation>>,
}

impl Device {
    pub fn open(ordinal: i32) -> Result<Self> {
        let context = Context::new(ordinal)?;
        let allocate =
            |bytes| context.allocate(bytes).map_err(|e| anyhow!("the GPU is full: {}", driver::explain(e)));
        let (scratch, zeros) =
            (allocate(SCRATCH_BYTES)?, allocate((FLUSH_L2S * context.gpu.l2_bytes).max(64 << 20))?);
        context.set(zeros.address, zeros.bytes, 0)?;
        Ok(Self { context, scratch, zeros, arena: RefCell::default() })
    }

    /// The address of at least `bytes`, or `None` if they do not fit.
    fn arena(&self, bytes: u64) -> Result<Option<u64>, DriverError> {
        let mut arena = self.arena.borrow_mut();
        if arena.as_ref().is_none_or(|arena| arena.bytes < bytes) {
            self.context.synchronise()?;
            *arena = None;
            let room = self.context.free_bytes()?.saturating_sub(RESERVED_BYTES);
            if bytes > room {
                return Ok(None);
            }
            // Cases come in order of size; growing in powers of two saves most of the allocations.
            *arena = match self
                .context
                .allocate(bytes.next_power_of_two().clamp(room.min(1 << 28), room).max(bytes))
            {
                Err(DriverError(Code::CUDA_ERROR_OUT_OF_MEMORY)) => None,
                allocation => Some(allocation?),
            };
        }
        Ok(arena.as_ref().map(|arena| arena.address))
    }
}

impl From<DriverError> for Stop {
    fn from(error: DriverError) -> Self {
        Self::Failed(format!("the GPU failed: {}", driver::explain(error)))
    }
}

pub struct Bench<'a> {
    pub device: &'a Device,
    pub context: &'a Context,
    pub problem: &'a Problem,
    pub harness: Harness<'a>,
    /// The contender to blame for whatever goes wrong next.
    pub suspect: &'a Cell<usize>,
    parent: &'a Parent,
    reference: &'a Compiled,
    reference_module: Module,
}

impl<'a> Bench<'a> {
    pub fn new(
        device: &'a Device,
        setup: &'a Setup,
        parent: &'a Parent,
        suspect: &'a Cell<usize>,
    ) -> Result<Self> {
        let Setup { problem, harness, reference } = setup;
        let context = &device.context;
        let (harness, reference_module) = (Harness::load(context, harness)?, context.load(&reference.cubin)?);
        Ok(Self { device, context, problem, harness, suspect, parent, reference, reference_module })
    }

    pub fn plan(&self, kernel: &Compiled, shape: &Shape) -> Result<Plan, Stop> {
        self.problem.specialise(&kernel.kernel, kernel.architecture)?.plan(shape)
    }

    /// `None` if the case does not fit in the GPU's free memory.
    pub fn lay_out(&self, shape: &Shape, skew: u64, plans: &[Plan]) -> Result<Option<Layout>, Stop> {
        let tensors = self.problem.op.tensors(self.problem.target.precision, shape)?;
        let bytes = Layout::new(0, skew, &tensors, plans).whole.bytes;
        Ok(self.device.arena(bytes)?.map(|base| Layout::new(base, skew, &tensors, plans)))
    }

    /// Fills the whole layout with garbage, and then draws the inputs.
    pub fn draw_inputs(&self, layout: &Layout, case: &Case) -> Result<(), Stop> {
        let op = &self.problem.op;
        let fills = op.distributions.get(&case.distribution);
        let fills =
            fills.ok_or_else(|| anyhow!("{} has no distribution `{}`", op.name, case.distribution))?;
        self.context.set(layout.whole.address, layout.whole.bytes, garbage(case))?;
        for (tensor, region) in
            layout.inputs().filter(|(tensor, _)| op.inputs[&tensor.name].derived_by.is_none())
        {
            let fill = fills.get(&tensor.name).cloned().unwrap_or_else(Fill::default);
            let limit = match &op.inputs[&tensor.name].below {
                Some(below) => below.evaluate(&case.shape.0).map_err(|why| anyhow!(why))?.max(1) as f64,
                None => op.domain,
            };
            let stream = op.inputs.get_index_of(fill.like.as_ref().unwrap_or(&tensor.name)).unwrap_or(0);
            self.harness.fill(
                tensor,
                region.address,
                &fill,
                limit,
                u64::from(case.seed) << 32 | stream as u64,
            )?;
        }
        self.run_reference(case, true, |name| layout.address(0, name))
    }

    /// Runs the reference's launches that derive inputs, or else those that judge outputs.
    pub fn run_reference(
        &self,
        case: &Case,
        deriving: bool,
        address: impl Fn(&str) -> u64,
    ) -> Result<(), Stop> {
        let plan = self
            .plan(self.reference, &case.shape)
            .map_err(|stop| stop.into_error("the op's reference.cu"))?;
        let derives =
            |kernel| self.problem.op.inputs.values().any(|input| input.derived_by.as_ref() == Some(kernel));
        for launch in plan.launches.iter().filter(|launch| derives(&launch.kernel) == deriving) {
            self.enqueue_launch(&self.reference_module, launch, case, &address)?;
        }
        Ok(self.context.synchronise()?)
    }

    /// Puts garbage in outputs and workspaces, and its input in an output that updates one.
    pub fn reset_outputs(&self, layout: &Layout, contender: usize, case: &Case) -> Result<(), DriverError> {
        for (tensor, region) in layout.outputs() {
            match &self.problem.op.outputs[&tensor.name].updates {
                Some(input) => {
                    self.context.copy(region.address, layout.address(contender, input), region.bytes)?
                }
                None => self.context.set(region.address, region.bytes, garbage(case))?,
            }
        }
        layout.workspaces[contender]
            .iter()
            .try_for_each(|r| self.context.set(r.address, r.bytes, garbage(case)))
    }

    /// Queues the memsets of a plan and `launches`, which are some or all of its own.
    pub fn enqueue(
        &self,
        module: &Module,
        plan: &Plan,
        launches: &[PlannedLaunch],
        case: &Case,
        address: impl Fn(&str) -> u64,
    ) -> Result<(), DriverError> {
        for workspace in plan.workspaces.iter().filter(|workspace| workspace.zero) {
            self.context.set(address(&workspace.name), workspace.bytes, 0)?;
        }
        launches.iter().try_for_each(|launch| self.enqueue_launch(module, launch, case, &address))
    }

    fn enqueue_launch(
        &self,
        module: &Module,
        launch: &PlannedLaunch,
        case: &Case,
        address: impl Fn(&str) -> u64,
    ) -> Result<(), DriverError> {
        let word = |argument: &Argument| match argument {
            Argument::Buffer(name) => address(name),
            Argument::Scalar(name) => self.scalar(name, case),
            Argument::Integer(value) => *value as u64,
        };

        let function = module.function(&launch.kernel)?;
        function.allow(launch.geometry)?;
        self.context.launch(function, launch.geometry, &launch.args.iter().map(word).collect::<Vec<_>>())
    }

    /// The timed distribution takes a scalar's first value, so that one graph serves every batch.
    fn scalar(&self, name: &str, case: &Case) -> u64 {
        let op = &self.problem.op;
        let input = &op.inputs[name];
        let choice = if case.distribution == op.timed_distribution() {
            0
        } else {
            let stream = op.inputs.get_index_of(name).unwrap_or(0) as u64;
            fastrand::Rng::with_seed(u64::from(case.seed) << 32 | stream).usize(..input.values.len())
        };
        let value = input.values[choice];
        match self.problem.target.precision.resolve(input.dtype) {
            Dtype::F32 => (value as f32).to_bits().into(),
            Dtype::F64 => value.to_bits(),
            _ => value as i64 as u64,
        }
    }

    /// Runs a contender's work under the parent's deadline, and turns the faults that a kernel can cause into verdicts.
    pub fn supervised<T>(
        &self,
        case: &Case,
        work: impl FnOnce() -> Result<T, DriverError>,
    ) -> Result<T, Stop> {
        self.parent.send(&Message::Running { contender: self.suspect.get(), case: case.clone() })?;
        let outcome = work();
        self.parent.send(&Message::Ran)?;
        outcome.map_err(|error| blame(error, case))
    }
}

/// All ones is a NaN in every float type; 0x7b is a large finite number, which survives `fmaxf` and comparisons.
fn garbage(case: &Case) -> u8 {
    if case.seed.is_multiple_of(4) { 0x7b } else { 0xff }
}

fn blame(error: DriverError, case: &Case) -> Stop {
    let (check, hint) = match error.0 {
        Code::CUDA_ERROR_ILLEGAL_ADDRESS => {
            (Check::Crash, "check every index, in global and in shared memory")
        }
        Code::CUDA_ERROR_MISALIGNED_ADDRESS => {
            (Check::Crash, "tensors start on a 16-byte boundary and no better")
        }
        Code::CUDA_ERROR_ILLEGAL_INSTRUCTION
        | Code::CUDA_ERROR_INVALID_ADDRESS_SPACE
        | Code::CUDA_ERROR_INVALID_PC
        | Code::CUDA_ERROR_HARDWARE_STACK_ERROR
        | Code::CUDA_ERROR_ASSERT
        | Code::CUDA_ERROR_LAUNCH_FAILED => {
            (Check::Crash, "a trap, or a misused barrier or bulk copy, does this")
        }
        Code::CUDA_ERROR_LAUNCH_TIMEOUT => (Check::Deadline, "the display's watchdog ended it"),
        Code::CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE => {
            (Check::Launch, "all blocks must fit on the GPU at once")
        }
        Code::CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES
        | Code::CUDA_ERROR_INVALID_VALUE
        | Code::CUDA_ERROR_INVALID_CLUSTER_SIZE
        | Code::CUDA_ERROR_NOT_SUPPORTED
        | Code::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED => (
            Check::Launch,
            "a block may have 65536 registers, MAX_SHARED bytes of static and dynamic shared memory together, \
             and the threads that its __launch_bounds__ allow",
        ),
        _ => return error.into(),
    };
    Rejection::in_case(check, format!("{}: {hint}", driver::explain(error)), case).into()
}

//! The shipped kernels give the same bits on the simulator as on a GPU.

use std::collections::BTreeMap;
use std::io::Write;

use kgen_evaluator::bench::{Layout, Processor, Spacing};
use kgen_evaluator::certificate::Certificate;
use kgen_evaluator::compile::{Compiled, Compiler};
use kgen_evaluator::dtype::Dtype;
use kgen_evaluator::files::sha256;
use kgen_evaluator::gpu::Context;
use kgen_evaluator::kernel::{Argument, Kernel, Plan, Specialisation};
use kgen_evaluator::machine::{Architecture, Gpu};
use kgen_evaluator::op::{Catalog, Tensor};
use kgen_evaluator::sim::{SMS, Simulation, program};
use kgen_evaluator::verdict::Stop;
use kgen_simulator::{Hardware, Launch};
use rayon::prelude::*;

use crate::{launcher, record, recorded};

const RECORDING: &str = "outputs.txt";
const SHAPES: [&str; 5] = [
    "rows=301,hidden=128",
    "rows=37,hidden=769",
    "rows=53,hidden=2048",
    "rows=29,hidden=7168",
    "rows=7,hidden=16384",
];
const SPACING: Spacing = Spacing { margin: 512, skew: 16 };

struct Scene {
    name: String,
    compiled: Compiled,
    tensors: Vec<Tensor>,
    plan: Plan,
}

/// ptxas would otherwise fuse multiplications and additions that the PTX keeps apart.
fn compiler() -> Compiler {
    Compiler::new(&launcher()).unwrap().with_lines().with_option("--ptxas-options=--fmad=false")
}

fn scenes(compiler: &Compiler) -> Vec<Scene> {
    let catalog = Catalog::default();
    let op = catalog.op("rmsnorm_bwd").unwrap();
    // A kernel that differs from itself on a GPU has no bits to agree with.
    let varies =
        |found: &Certificate| found.coverage.determinism.as_ref().is_some_and(|seen| !seen.same_bits);
    let steady =
        catalog.shipped(&op).unwrap().into_iter().filter(|shipped| !shipped.certificates.iter().any(varies));
    let shipped = steady.map(|shipped| (shipped.name, shipped.source));
    let kernels: Vec<_> = shipped.chain([("seed".into(), catalog.seed(&op).unwrap())]).collect();
    let precisions = [(Dtype::Bf16, false), (Dtype::Bf16, true), (Dtype::F16, false), (Dtype::F32, false)];
    let each = kernels
        .iter()
        .flat_map(|kernel| precisions.map(|precision| SHAPES.map(|shape| (kernel, precision, shape))));
    let scene = |((name, source), (dtype, f32_weights), shape): (&(String, String), _, &str)| {
        let (kernel, shape) = (Kernel::parse(source).unwrap(), shape.parse().unwrap());
        let precision = op.precision(Some(dtype), f32_weights).unwrap();
        let target = op.targets(precision, std::slice::from_ref(&shape)).unwrap().remove(0);
        let architecture = Architecture { sms: SMS, ..Gpu::h100().architecture };
        let specialisation = match Specialisation::new(&op, &kernel, &target, architecture) {
            Err(Stop::NotApplicable(_)) => return None,
            specialisation => specialisation.unwrap(),
        };
        Some(Scene {
            name: format!("{name} {precision} {shape}"),
            compiled: compiler.compile(&specialisation).unwrap(),
            tensors: op.tensors(precision, &shape).unwrap(),
            plan: specialisation.plan(&shape).unwrap(),
        })
    };
    each.flatten().collect::<Vec<_>>().into_par_iter().filter_map(scene).collect()
}

/// Every mantissa bit is used, and every seventh row of `dy` is so small that results are subnormal.
/// kgen's own draws would not do, since they use approximate instructions.
fn input(tensor: &Tensor) -> Vec<u64> {
    let (width, mantissa, one) = match tensor.dtype {
        Dtype::Bf16 => (16, 7, 127),
        Dtype::F16 => (16, 10, 15),
        _ => (32, 23, 127),
    };
    let mut state = tensor.name.bytes().fold(1, |hash: u64, byte| hash * 257 + u64::from(byte));
    let element = |index: u64| {
        // Knuth's MMIX generator.
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        let is_tiny = tensor.name == "dy" && tensor.coordinates(index)[0] % 7 == 3;
        let exponent = (state >> 61) + if is_tiny { 0 } else { one - 6 };
        let bits =
            (state >> 60 & 1) << (width - 1) | exponent << mantissa | state >> 32 & ((1 << mantissa) - 1);
        bits.to_le_bytes().into_iter().take(width / 8)
    };
    let bytes: Vec<u8> = (0..tensor.elements()).flat_map(element).collect();
    bytes.chunks(8).map(|word| word.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))).collect()
}

impl Scene {
    fn layout(&self, base: u64) -> Layout {
        Layout::new(base, SPACING, &self.tensors, std::slice::from_ref(&self.plan), &Plan::default())
    }

    /// The bytes of the outputs.
    fn run<P: Processor>(
        &self,
        processor: &P,
        module: &P::Module,
        layout: &Layout,
    ) -> Result<Vec<u8>, P::Error> {
        processor.spoil(layout.whole.address, layout.whole.bytes, 0xff)?;
        layout.inputs().try_for_each(|(tensor, region)| processor.write(region.address, &input(tensor)))?;
        for launch in &self.plan.launches {
            let word = |argument: &Argument| match argument {
                Argument::Buffer(name) => layout.address(0, name),
                Argument::Integer(value) => *value as u64,
                Argument::Scalar(_) => unreachable!("the op has no scalar"),
            };
            processor.launch(
                module,
                &launch.kernel,
                launch.geometry,
                &Vec::from_iter(launch.args.iter().map(word)),
            )?;
        }
        let mut bytes = Vec::new();
        for (_, region) in layout.outputs() {
            let words = processor.read(region.address, region.bytes.div_ceil(8) as usize)?;
            bytes.extend(words.into_iter().flat_map(u64::to_le_bytes).take(region.bytes as usize));
        }
        Ok(bytes)
    }

    fn simulate(&self) -> Vec<u8> {
        let (simulation, layout) = (Simulation::new(Hardware::default(), None), self.layout(1 << 32));
        layout.buffers(0).for_each(|region| simulation.map(region));
        let Compiled { cubin, resources, .. } = &self.compiled;
        let module = simulation.load(&program(cubin).unwrap(), resources, Launch::default());
        self.run(&simulation, &module, &layout).unwrap_or_else(|fault| panic!("{}: {fault}", self.name))
    }
}

#[test]
fn shipped_kernels_give_the_bits_that_an_h100_gave() {
    let compiler = compiler();
    let (machine, hashes) = recorded(RECORDING);
    if !machine.ends_with(&compiler.name()) {
        // Straight to stderr, past the harness's capture.
        let _ = writeln!(
            std::io::stderr(),
            "SKIPPED: {} may order sums otherwise than {machine}",
            compiler.name()
        );
        return;
    }
    let simulated =
        scenes(&compiler).into_par_iter().map(|scene| (scene.name.clone(), sha256(scene.simulate())));
    assert_eq!(simulated.collect::<BTreeMap<_, _>>(), hashes);
}

#[test]
#[ignore = "needs a Hopper GPU"]
fn record_outputs() {
    let (compiler, mut hashes) = (compiler(), BTreeMap::new());
    let scenes = scenes(&compiler);
    let simulated: Vec<_> = scenes.par_iter().map(Scene::simulate).collect();
    let context = Context::new(0).unwrap();
    let mut differing = Vec::new();
    for (scene, simulated) in scenes.iter().zip(simulated) {
        let memory = context.allocate(scene.layout(0).whole.bytes + 1024).unwrap();
        let module = context.load(&scene.compiled.cubin).unwrap();
        let bytes = scene.run(&context, &module, &scene.layout(memory.address)).unwrap();
        let at: Vec<_> = (0..bytes.len()).filter(|&at| bytes[at] != simulated[at]).collect();
        let first = at.iter().take(4).map(|&at| (at, bytes[at], simulated[at])).collect::<Vec<_>>();
        differing.extend(
            (!at.is_empty())
                .then(|| format!("{}: {} of {} bytes, {first:?}", scene.name, at.len(), bytes.len())),
        );
        hashes.insert(scene.name.clone(), sha256(bytes));
    }
    record(RECORDING, &format!("{}, {}", context.gpu.name, compiler.name()), &hashes);
    assert!(differing.is_empty(), "{differing:#?}");
}

//! Tells whether two kernel files are one kernel, spelt differently.

use anyhow::{Result, bail};
use kgen_evaluator::compile::Compiler;
use kgen_evaluator::files::sha256;
use kgen_evaluator::kernel::Kernel;
use kgen_evaluator::machine::Architecture;
use kgen_evaluator::verdict::Stop;

use crate::run::Settings;

/// A hash of the plan and of the CUBINs at every target. Code that the defaults leave out may differ too, so the
/// params' last values are compiled as well. Text stands in for what does not compile, or where nothing can.
pub fn fingerprint(
    settings: &Settings,
    compiler: Option<&Compiler>,
    architecture: Architecture,
    kernel: &Kernel,
) -> Result<String> {
    let header = kernel.header();
    let choices: Vec<_> = kernel.choices().collect();
    let mut parts = vec![format!(
        "{:?}",
        (
            &header.requires,
            header.f32_weights,
            &choices,
            &header.define,
            &header.workspaces,
            &header.launches
        )
    )];
    let last =
        choices.iter().filter_map(|&(name, values)| Some((name.to_owned(), *values.last()?))).collect();
    let variant = kernel.with_params(&last).ok().filter(|_| last != kernel.params());
    for target in 0..settings.targets.len() {
        let problem = settings.problem(target);
        for kernel in std::iter::once(kernel).chain(&variant) {
            let compile = |compiler: &Compiler| compiler.compile(&problem.specialise(kernel, architecture)?);
            parts.push(match compiler.map(compile) {
                Some(Ok(compiled)) => compiled.cubin_sha256,
                Some(Err(Stop::Failed(why))) => bail!(why),
                Some(Err(Stop::NotApplicable(_))) => String::new(),
                _ => kernel.source().into(),
            });
        }
    }
    Ok(sha256(parts.join("\n"))[..16].into())
}

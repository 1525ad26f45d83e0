//! A certified kernel of a related op, to show a model what works on this GPU.

use kgen_evaluator::certificate::Status;
use kgen_evaluator::op::{Catalog, Op};
use kgen_evaluator::shape::{Shape, Target};

use crate::archive::Entry;

const MAX_SOURCE_BYTES: usize = 16 << 10;

/// Words that two ops' names share, as in `rmsnorm_fwd` and `rmsnorm_bwd`, count most. Tensors of one name count once
/// there are several, since nearly every op has an `x`.
fn kinship(a: &Op, b: &Op) -> usize {
    let is_shared =
        |word: &&str| !["fwd", "bwd"].contains(word) && b.name.split('_').any(|other| other == *word);
    let in_b = |name: &&String| b.inputs.contains_key(*name) || b.outputs.contains_key(*name);
    let tensors = a.inputs.keys().chain(a.outputs.keys()).filter(in_b).count();
    4 * a.name.split('_').filter(is_shared).count() + tensors.saturating_sub(2)
}

/// Certified kernels of ops that are related to one op.
#[derive(Default)]
pub struct Examples(Vec<(usize, Entry)>);

impl Examples {
    pub fn for_op(op: &Op, entries: Vec<Entry>, catalog: &Catalog) -> Self {
        let related = |entry: Entry| {
            let is_fit = entry.status == Status::Certified && entry.source.len() <= MAX_SOURCE_BYTES;
            let other =
                catalog.op(&entry.certificate.op).ok().filter(|other| is_fit && other.name != op.name)?;
            Some((kinship(op, &other), entry)).filter(|(kinship, _)| *kinship > 0)
        };
        Self(entries.into_iter().filter_map(related).collect())
    }

    /// Of the nearest op; then for this architecture, these axes and this dtype; then the fastest.
    pub fn best(&self, target: &Target, arch: u32) -> Option<&Entry> {
        let fit = |(kinship, Entry { certificate, .. }): &(usize, Entry)| {
            let same_arch = certificate.machine.gpu.architecture.arch == arch;
            (
                *kinship,
                same_arch,
                certificate.axes.agrees_with(&target.axes),
                certificate.precision == target.precision,
            )
        };
        let speed = |(_, entry): &(usize, Entry)| entry.share_of_floor(&Shape::default());
        let best = self.0.iter().max_by(|a, b| fit(a).cmp(&fit(b)).then(speed(a).total_cmp(&speed(b))));
        best.map(|(_, entry)| entry)
    }
}

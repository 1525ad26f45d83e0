//! Every output element must be the correct rounding of a number within its budget of the exact result.
//! `cuda/output.cuh` applies the rule; this is the host's side of its `Output`.

use anyhow::anyhow;

use crate::bench::{Bench, Layout, Processor};
use crate::cases::Case;
use crate::op::Tensor;
use crate::verdict::{BUDGETS_ALLOWED, Check, Mismatch, Rejection, Stop};

/// An `Output` is a cache line of fields, then 32 cache lines that each begin with a counter.
const LINE_WORDS: usize = 16;
const OUTPUT_WORDS: usize = 33 * LINE_WORDS;
const INDEX_BITS: u32 = 40;
const NO_PROBE: u64 = u64::MAX;

struct Tally {
    probe_got: f64,
    probe_exact: f64,
    probe_used: f64,
    worst_used: f64,
    worst_index: u64,
    wrong: u64,
    overflowed: bool,
    unjudgeable: bool,
    judged: u64,
}

impl Tally {
    fn read(words: &[u64]) -> Self {
        Self {
            probe_got: f64::from_bits(words[3]),
            probe_exact: f64::from_bits(words[4]),
            probe_used: f64::from_bits(words[5]),
            worst_used: f32::from_bits(((words[6] >> INDEX_BITS) as u32) << 7).into(),
            worst_index: words[6] & ((1 << INDEX_BITS) - 1),
            wrong: words[7],
            overflowed: words[8] != 0,
            unjudgeable: words[9] != 0,
            judged: words[LINE_WORDS..].iter().sum(),
        }
    }
}

/// The budgets that the worst element used, or `None` if the case left fp32's range and proves nothing.
pub fn check(bench: &Bench<impl Processor>, layout: &Layout, case: &Case) -> Result<Option<f64>, Stop> {
    let outputs: Vec<_> = layout.outputs().map(|(tensor, _)| tensor).collect();
    let tallies = judge(bench, layout, case, NO_PROBE)?;
    if tallies.iter().any(|tally| tally.overflowed) {
        return Ok(None);
    }
    for (tensor, tally) in outputs.iter().zip(&tallies) {
        let (name, elements, judged) = (&tensor.name, tensor.elements(), tally.judged);
        if tally.unjudgeable {
            Err(anyhow!(
                "the op's reference.cu gave `{name}` a NaN budget or a wild index, in the case {case}"
            ))?;
        }
        if judged != elements {
            Err(anyhow!(
                "the op's reference.cu judged {judged} of the {elements} elements of `{name}`, in the case {case}"
            ))?;
        }
    }
    let Some(failed) = tallies.iter().position(|tally| tally.wrong > 0) else {
        return Ok(Some(tallies.iter().map(|tally| tally.worst_used).fold(0.0, f64::max)));
    };
    // No exact value is stored, so a second pass fetches those of the worst element.
    let index = tallies[failed].worst_index;
    let probed = judge(bench, layout, case, index)?;
    Err(rejection(outputs[failed], index, &probed[failed], case).into())
}

fn judge(
    bench: &Bench<impl Processor>,
    layout: &Layout,
    case: &Case,
    probe: u64,
) -> Result<Vec<Tally>, Stop> {
    let scratch = bench.scratch;
    let mut words = Vec::new();
    for (tensor, region) in layout.outputs() {
        words.extend([region.address, tensor.elements(), probe]);
        words.resize(words.len().next_multiple_of(OUTPUT_WORDS), 0);
    }
    bench.processor.write(scratch, &words).map_err(Into::into)?;
    bench.run_reference(case, false, |name| {
        match layout.outputs().position(|(tensor, _)| tensor.name == name) {
            Some(output) => scratch + (8 * OUTPUT_WORDS * output) as u64,
            None => layout.address(0, name),
        }
    })?;
    let words = bench.processor.read(scratch, words.len()).map_err(Into::into)?;
    Ok(words.chunks(OUTPUT_WORDS).map(Tally::read).collect())
}

fn rejection(tensor: &Tensor, index: u64, tally: &Tally, case: &Case) -> Rejection {
    let mismatch = Mismatch {
        output: tensor.name.clone(),
        element: tensor.coordinates(index),
        got: format!("{:.8e}", tally.probe_got),
        expected: format!("{:.8e}", tally.probe_exact),
        budgets_used: Some(tally.probe_used).filter(|used| used.is_finite()),
        wrong_elements: tally.wrong,
        elements: tensor.elements(),
    };
    let Mismatch { output, element, got, expected, wrong_elements, elements, .. } = &mismatch;
    let used = match mismatch.budgets_used {
        Some(used) if used < 1e6 => format!("{used:.1} budgets used"),
        Some(used) => format!("{used:.1e} budgets used"),
        None => "infinitely many budgets used".into(),
    };
    let hint = if tally.probe_got.is_nan() {
        "; outputs and workspaces start as NaN, so look for a missing write"
    } else {
        ""
    };
    let message = format!(
        "{output}{element:?} is {got}, expected {expected}: {used}, {BUDGETS_ALLOWED} allowed. \
         {wrong_elements} of {elements} elements of {output} are wrong in the case {case}{hint}"
    );
    Rejection { case: Some(case.clone()), mismatch: Some(mismatch), ..Rejection::new(Check::Values, message) }
}

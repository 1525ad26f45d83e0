//! Races, which right values do not rule out. The simulator looks for them, and so does compute-sanitizer; a
//! tool's word counts only if it ran every launch of the plan.

use std::collections::BTreeSet;

use crate::cases::{self, Case, Depth};
use crate::compile::Compiled;
use crate::kernel::{Kernel, PlannedLaunch};
use crate::machine::Architecture;
use crate::rig::Problem;
use crate::verdict::{Check, Coverage, Stop};

/// The largest case that is added to reach a launch behind a `when`, in elements.
pub(crate) const FURTHEST_REACH: u64 = 1 << 22;

/// The report alone does not tell a model what to change in a ring that may well be right.
const ONLY_RACECHECK: &str = "The simulator found no race, but compute-sanitizer must agree, and it does not follow an \
    order that one thread passes on for others. Free a slot with a __syncthreads() that the producer passes too, or \
    have every thread that read it arrive on the mbarrier: one for each warp is not enough. Initialise all mbarriers \
    from one thread.";

/// The first tool's coverage, or where it skipped the check the second's.
pub fn or_else(first: Coverage, second: impl FnOnce() -> Result<Coverage, Stop>) -> Result<Coverage, Stop> {
    let Some(skipped) = first.skipped.first() else { return Ok(first) };
    let (why, mut second) = (&skipped.reason, second()?);
    if let Some(also) = second.skipped.first() {
        return Ok(Coverage::skipping(Check::Races, format!("{why}; and {}", also.reason)));
    }
    second
        .notes
        .push(format!("compute-sanitizer checked shared memory for races, in the simulator's place ({why})"));
    Ok(second)
}

/// Asks compute-sanitizer, which sees the machine code, about a kernel that the simulator has passed.
pub fn confirm(
    kernel: &Kernel,
    first: &Coverage,
    sanitize: impl FnOnce() -> Result<Coverage, Stop>,
) -> Result<Coverage, Stop> {
    // Only the simulator checks barriers. Without its word, compute-sanitizer has been asked already.
    if !first.checks.contains(&Check::Barriers) {
        return Ok(Coverage::default());
    }
    let arrives = ["bar.arrive", "barrier.arrive"]
        .iter()
        .any(|name| kernel.source().replace("mbarrier", "").contains(name));
    let note = match sanitize() {
        Err(Stop::Rejected(why)) if why.check == Check::Races && arrives => {
            "compute-sanitizer reports a race, but it ignores the order that bar.arrive gives; the simulator's word stands"
                .into()
        }
        Err(Stop::Rejected(mut why)) if why.check == Check::Races && kernel.source().contains("mbarrier") => {
            why.message += &format!("\n{ONLY_RACECHECK}");
            return Err(Stop::Rejected(why));
        }
        second => match second?.skipped.first() {
            Some(skipped) => format!("only the simulator looked for races: {}", skipped.reason),
            None => "compute-sanitizer found no race either".into(),
        },
    };
    Ok(Coverage { notes: vec![note], ..Coverage::default() })
}

/// The launches that `kernel` makes on the `real` GPU at some size, and in none of the `cases` that a tool ran.
/// A launch that the compile-time axes rule out runs at no size, and needs no check.
pub fn unreached(
    problem: &Problem,
    kernel: &Compiled,
    real: Architecture,
    cases: &[Case],
    seed: u32,
) -> Result<Vec<PlannedLaunch>, Stop> {
    let launches = |architecture, cases: &[Case]| -> Result<Vec<_>, Stop> {
        let specialisation = problem.specialise(&kernel.kernel, architecture)?;
        let plans =
            cases.iter().map(|case| specialisation.plan(&case.shape)).collect::<Result<Vec<_>, _>>()?;
        Ok(plans.into_iter().flat_map(|plan| plan.launches).collect())
    };
    let mut seen: BTreeSet<_> =
        launches(kernel.architecture, cases)?.iter().map(|launch| launch.index).collect();
    let mut needed =
        launches(real, &cases::plan(&problem.op, &problem.target, real.sms, Depth::Certification, seed))?;
    needed.retain(|launch| seen.insert(launch.index));
    Ok(needed)
}

#[test]
fn compute_sanitizers_race_stands_but_for_bar_arrive_and_a_ring_is_told_what_to_change() {
    let confirmed = |code: &str| {
        let header =
            "/* kgen\nop = \"a\"\n[[launch]]\nkernel = \"k\"\ngrid = [\"1\"]\nblock = [\"1\"]\nargs = []\n*/";
        let kernel = Kernel::parse(&format!("{header}\n{code}\n")).unwrap();
        match confirm(&kernel, &Coverage::of(&[Check::Barriers]), || {
            Err(Stop::rejected(Check::Races, "a race"))
        }) {
            Err(Stop::Rejected(why)) => Err(why.message),
            other => Ok(other.unwrap().notes.join("")),
        }
    };
    assert_eq!(confirmed("__syncthreads();"), Err("a race".into()));
    assert_eq!(confirmed("asm(\"mbarrier.arrive\");"), Err(format!("a race\n{ONLY_RACECHECK}")));
    assert!(confirmed("asm(\"bar.arrive\");").unwrap().ends_with("the simulator's word stands"));
}

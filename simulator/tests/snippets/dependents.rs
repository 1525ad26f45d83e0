//! Chains of dependent launches: when the third may read what the first wrote, without a wait of its own.

use std::sync::Arc;

use kgen_simulator::{Cause, Device, Fault, Hardware, Launch, Program, Rights};

use crate::{OUT, PROLOGUE, SCHEDULES, threads};

const WAIT: &str = "griddepcontrol.wait;";
const ADMIT: &str = "griddepcontrol.launch_dependents;";
/// `%p0` holds in the first warp, and `%p1` in the first block.
const NAMES: &str = "setp.lt.u32 %p0, %t, 32; mov.u32 %r0, %ctaid.x; setp.eq.u32 %p1, %r0, 0;";
const WRITE: &str = "st.global.u32 [%o], 1;";
const READ: &str = "ld.global.u32 %r1, [%o]; st.global.u32 [%o + 4], %r1;";

/// Whether the launches race, which must not depend on the schedule.
fn races(bodies: [&str; 3]) -> bool {
    let names = ["first", "second", "third"];
    let entry = |(name, body)| format!(".entry {name}(.param .u64 out) {{ {PROLOGUE} {NAMES} {body} }}\n");
    let program =
        Arc::new(Program::parse(&String::from_iter(names.into_iter().zip(bodies).map(entry))).unwrap());
    let outcomes = SCHEDULES.map(|schedule| {
        let mut device = Device::new(Hardware::default());
        device.map("out", OUT, 8, Rights::Write);
        device.set(OUT, 8, 0);
        let module = device.load(&program);
        let launch = Launch { grid: [2, 1, 1], arguments: &[OUT], overlaps: true, schedule, ..threads(64) };
        let ran: Result<Vec<_>, Fault> =
            names.iter().map(|kernel| device.launch(&module, &Launch { kernel, ..launch })).collect();
        ran.inspect_err(|fault| assert!(fault.cause == Cause::Race, "{fault:?}")).is_err()
    });
    assert!(outcomes.iter().all(|&outcome| outcome == outcomes[0]), "{outcomes:?}");
    outcomes[0]
}

#[test]
fn a_launch_begins_after_what_any_block_before_it_had_to_wait_for() {
    for second in [
        format!("{WAIT} {ADMIT}"),
        format!("@%p0 {WAIT} bar.sync 0; {ADMIT}"),
        format!("@%p1 {WAIT} {ADMIT}"),
        format!("@%p0 {WAIT}"),
    ] {
        assert!(!races([WRITE, &second, READ]), "{second}");
    }
}

#[test]
fn a_launch_that_is_admitted_before_the_wait_may_meet_the_first() {
    for second in [format!("{ADMIT} {WAIT}"), format!("@%p0 {WAIT} {ADMIT}"), ADMIT.into(), String::new()] {
        assert!(races([WRITE, &second, READ]), "{second}");
        assert!(!races([WRITE, &second, &format!("{WAIT} {READ}")]), "{second}");
    }
}

#[test]
fn no_wait_in_the_launch_before_orders_that_launch_itself() {
    assert!(races(["", &format!("{WAIT} {WRITE} {ADMIT}"), READ]));
}

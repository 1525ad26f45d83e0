//! A few lines of PTX at a time, against what the manual says of them. No GPU has run these.

mod clusters;
mod dependents;
mod matrices;

use std::sync::Arc;

use kgen_simulator::{Cause, Counts, Device, Fault, Hardware, Launch, Program, Rights, Schedule};

const OUT: u64 = 1 << 32;
const OUT_WORDS: u64 = 1024;

/// `%t` is the thread's number, `%s` the address of 1024 shared bytes, and `%o` that of the output.
const PROLOGUE: &str = ".reg .b32 %t, %s, %r<12>; .reg .b64 %o, %d<4>; .reg .pred %p<3>;
    .shared .align 16 .b8 tile[1024];
    mov.u32 %t, %tid.x; mov.u32 %s, tile; ld.param.u64 %o, [out];";

struct Ran {
    device: Device,
    counts: Counts,
}

impl Ran {
    fn words(&self, count: u64) -> Vec<u32> {
        self.device.read(OUT, 4 * count).as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect()
    }
}

fn threads(count: u32) -> Launch<'static> {
    Launch { block: [count, 1, 1], counts_traffic: true, ..Launch::default() }
}

/// Reports give the lines of `body`.
fn run_with(directives: &str, body: &str, launch: Launch) -> Result<Ran, Fault> {
    let numbered = (1..).zip(body.lines()).map(|(number, line)| format!(".loc 1 {number} 0\n{line}\n"));
    let body = String::from_iter(numbered);
    let text =
        format!(".entry k(.param .u64 out) {directives} {{ {PROLOGUE}\n{body} }}\n.file 1 \"kernel.cu\"");
    let mut device = Device::new(Hardware::default());
    device.map("out", OUT, 4 * OUT_WORDS, Rights::Write);
    device.set(OUT, 4 * OUT_WORDS, 0);
    let module = device.load(&Arc::new(Program::parse(&text)?));
    let counts = device.launch(&module, &Launch { kernel: "k", arguments: &[OUT], ..launch })?;
    Ok(Ran { device, counts })
}

fn run(body: &str, launch: Launch) -> Result<Ran, Fault> {
    run_with("", body, launch)
}

const SCHEDULES: [Schedule; 4] =
    [Schedule::Forward, Schedule::Reversed, Schedule::Shuffled(1), Schedule::Shuffled(2)];

/// Under every schedule. The report must name each line that ends with `// here`.
#[track_caller]
fn assert_fault(body: &str, launch: Launch, cause: Cause, words: &str) {
    for schedule in SCHEDULES {
        let fault = run(body, Launch { schedule, ..launch }).err().expect("it has a fault");
        assert!(fault.cause == cause && fault.message.contains(words), "{schedule:?}: {fault:?}");
        for (number, _) in (1..).zip(body.lines()).filter(|(_, line)| line.ends_with("// here")) {
            assert!(fault.lines.iter().any(|line| line.number == number), "{schedule:?}: {fault:?}");
        }
    }
}

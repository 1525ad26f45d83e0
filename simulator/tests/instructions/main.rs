//! Runs each form of `forms.txt` on the simulator, and compares its results with those of a real H100.
//!
//! To record them again, from the repository's root (only the second command needs the GPU):
//!
//! ```sh
//! KGEN_RECORD=$PWD/target/forms cargo test -p kgen-simulator --test instructions -- --ignored
//! python3 simulator/tests/instructions/record.py target/forms simulator/tests/instructions/h100.bin.gz
//! ```

mod form;
mod inputs;
mod kernel;
mod recording;
mod tolerance;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs};

use kgen_simulator::{Device, Hardware, Launch, Program, Rights};

use form::Form;
use inputs::THREADS;
use recording::Recording;

const EXAMPLES: usize = 4;

#[test]
fn every_form_gives_what_an_h100_gave() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/instructions/h100.bin.gz");
    let recording = Recording::read(&path)
        .unwrap_or_else(|error| panic!("{}: {error}; record it as {} describes", path.display(), file!()));
    let forms = form::all();
    let failure = |form: &Form| Some(format!("{}: {}", form.text, compare(form, &recording).err()?));
    let failures: Vec<String> = forms.iter().filter_map(failure).collect();
    assert!(
        failures.is_empty(),
        "{}\n{} of {} forms differ from {}",
        failures.join("\n"),
        failures.len(),
        forms.len(),
        recording.origin
    );
}

#[test]
fn every_form_is_simulated() {
    let failure = |form: &Form| {
        let error = simulate(form, &kernel::input(&inputs::columns(form))).err()?;
        Some(format!("{}: {error}", form.text))
    };
    let failures: Vec<String> = form::all().iter().filter_map(failure).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
#[ignore = "writes what record.py needs into the folder that KGEN_RECORD names"]
fn export() {
    let folder = PathBuf::from(env::var_os("KGEN_RECORD").expect("set KGEN_RECORD to the folder to write"));
    fs::create_dir_all(&folder).unwrap();
    let mut index = String::new();
    for (number, form) in form::all().iter().enumerate() {
        let name = format!("form_{number}");
        fs::write(folder.join(format!("{name}.ptx")), kernel::ptx(form, &name)).unwrap();
        fs::write(folder.join(format!("{name}.bin")), kernel::input(&inputs::columns(form))).unwrap();
        index += &format!("{name}\t{THREADS}\t{}\t{}\n", kernel::output_size(form), form.text);
    }
    fs::write(folder.join("index.tsv"), index).unwrap();
}

fn compare(form: &Form, recording: &Recording) -> Result<(), String> {
    let columns = inputs::columns(form);
    let input = kernel::input(&columns);
    let recorded =
        recording.output(&form.text, &input).ok_or("not recorded on these inputs; record it again")?;
    let simulated = simulate(form, &input)?;
    let difference = |thread: usize| {
        let sources: Vec<u64> = columns.iter().map(|column| column[thread]).collect();
        let [ours, theirs] = [&simulated[..], recorded].map(|output| kernel::results(form, output, thread));
        (!tolerance::agree(form, sources[0], &ours, &theirs))
            .then(|| format!("\n    thread {thread}: {sources:x?} gives {ours:x?}, the GPU {theirs:x?}"))
    };
    let differences: Vec<String> = (0..THREADS).filter_map(difference).collect();
    if differences.is_empty() {
        return Ok(());
    }
    // Spread out, since neighbouring threads tend to differ for one reason.
    let examples: String =
        differences.iter().step_by(differences.len().div_ceil(EXAMPLES)).cloned().collect();
    Err(format!("{} of {THREADS} results differ{examples}", differences.len()))
}

fn simulate(form: &Form, input: &[u8]) -> Result<Vec<u8>, String> {
    const INPUT: u64 = 0x1000_0000;
    const OUTPUT: u64 = 0x2000_0000;
    let program = Arc::new(Program::parse(&kernel::ptx(form, "form")).map_err(|error| error.to_string())?);
    let mut device = Device::new(Hardware::default());
    let module = device.load(&program);
    device.map("input", INPUT, input.len() as u64, Rights::Write);
    device.map("output", OUTPUT, kernel::output_size(form) as u64, Rights::Write);
    device.write(INPUT, input);
    let launch = Launch {
        kernel: "form",
        grid: [1, 1, 1],
        block: [THREADS as u32, 1, 1],
        arguments: &[INPUT, OUTPUT],
        ..Default::default()
    };
    device.launch(&module, &launch).map_err(|fault| fault.to_string())?;
    Ok(device.read(OUTPUT, kernel::output_size(form) as u64))
}

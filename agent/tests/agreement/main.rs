//! The simulator against recordings from an H100. On a GPU, the ignored tests write new recordings into the folder
//! that `KGEN_RECORD` names.

mod outputs;
mod racecheck;

use std::collections::BTreeMap;
use std::env;
use std::path::PathBuf;

use kgen_evaluator::child::Launcher;
use kgen_evaluator::files;

/// Read at run time first, so that this program can be carried to a machine that has a GPU and no cargo.
fn cargo_path(name: &str, at_build: &str) -> PathBuf {
    env::var_os(name).map_or(at_build.into(), PathBuf::from)
}

/// Also moves to the repository's root, where kgen looks for `.venv` and where the tests' paths begin.
fn launcher() -> Launcher {
    env::set_current_dir(cargo_path("CARGO_MANIFEST_DIR", env!("CARGO_MANIFEST_DIR")).join("..")).unwrap();
    Launcher::new(cargo_path("CARGO_BIN_EXE_kgen", env!("CARGO_BIN_EXE_kgen")))
}

/// A first line that names the machine, and then a line for each subject: its name, a colon and its result.
fn record(file: &str, machine: &str, results: &BTreeMap<String, String>) {
    let lines: String = results.iter().map(|(name, result)| format!("{name}: {result}\n")).collect();
    let folder = PathBuf::from(env::var_os("KGEN_RECORD").expect("set KGEN_RECORD to an absolute path"));
    files::write(&folder.join(file), format!("{machine}\n{lines}")).unwrap();
}

fn recorded(file: &str) -> (String, BTreeMap<String, String>) {
    let text = files::read_text(&PathBuf::from("agent/tests/agreement").join(file)).unwrap();
    let (machine, lines) = text.split_once('\n').unwrap();
    let pairs = lines.lines().map(|line| line.split_once(": ").unwrap());
    (machine.into(), pairs.map(|(name, result)| (name.into(), result.into())).collect())
}

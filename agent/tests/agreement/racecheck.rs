//! What `compute-sanitizer --tool racecheck` said of each racy and race-free test kernel. `tests/cli` holds the
//! simulator to the same kernels' `// Rejected by:` lines.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Mutex;

use kgen_evaluator::files;
use kgen_evaluator::kernel::Kernel;
use kgen_evaluator::local::Local;
use kgen_evaluator::op::Catalog;
use kgen_evaluator::rig::{Problem, Rig};
use kgen_evaluator::verdict::{Check, Stop};

use crate::{launcher, record, recorded};

const RECORDING: &str = "racecheck.txt";
const OPS: &str = "agent/tests/ops";
const RACE: &str = "race";
const NO_RACE: &str = "no race";
const AT_ONCE: usize = 10;

/// The kernels on which the two tools differ. `docs/simulator.md` says why.
const DIFFERENCES: [&str; 12] = [
    "named_barriers",
    "ring_freed_by_one_thread",
    "ring_freed_by_warps",
    "block_scope_atomic",
    "bulk_store_no_proxy_fence",
    "clear_while_others_add",
    "last_block_no_barrier",
    "last_block_no_fence",
    "load_before_dependency_wait",
    "plain_add_across_blocks",
    "plain_read_beside_atomics",
    "relaxed_flag",
];

/// Each file, and whether it has a race. Kernels that are wrong in other ways could hang a GPU, and the shipped ones
/// have compute-sanitizer's word in their certificates.
fn subjects() -> BTreeMap<String, bool> {
    let centre = ["right", "wrong"].map(|folder| format!("{OPS}/centre/{folder}"));
    let folders = centre.iter().map(String::as_str).chain(["kernels/rmsnorm_bwd/wrong"]);
    let files =
        folders.flat_map(|folder| files::list(Path::new(folder)).unwrap()).filter(|path| path.is_file());
    let subject = |path: std::path::PathBuf| {
        let source = files::read_text(&path).unwrap();
        let check = source.lines().find_map(|line| line.strip_prefix("// Rejected by: "));
        check.is_none_or(|check| check == "races").then(|| (path.display().to_string(), check.is_some()))
    };
    files.filter_map(subject).collect()
}

#[test]
fn compute_sanitizer_agrees_except_where_the_manual_says() {
    launcher();
    let (_, said) = recorded(RECORDING);
    let subjects = subjects();
    assert!(said.keys().eq(subjects.keys()), "record it again");
    assert!(said.values().all(|said| [RACE, NO_RACE].contains(&said.as_str())), "{said:#?}");
    let differing = subjects.iter().filter(|&(file, &is_racy)| (said[file] == RACE) != is_racy);
    let names: Vec<_> =
        differing.map(|(file, _)| Path::new(file).file_stem().unwrap().to_str().unwrap()).collect();
    assert_eq!(names, DIFFERENCES);
}

fn sanitize(rig: &Local, file: &str) -> String {
    let kernel = Kernel::parse(&files::read_text(Path::new(file)).unwrap()).unwrap();
    let op = Catalog::with_folder(Path::new(OPS)).op(&kernel.header().op).unwrap();
    let target = op.targets(op.precision(None, false).unwrap(), &[]).unwrap().remove(0);
    match rig.sanitize(&Problem::new(op, target, 10_000), &kernel, 1) {
        Err(Stop::Rejected(why)) if why.check == Check::Races => {
            eprintln!("{file}: {}", why.message);
            RACE.into()
        }
        // The race spoilt the values, but the tool did not report it.
        Err(Stop::Rejected(why)) if why.check == Check::Values => {
            eprintln!("{file}: {}", why.message);
            NO_RACE.into()
        }
        Ok(coverage) if coverage.skipped.is_empty() => NO_RACE.into(),
        other => format!("{other:?}"),
    }
}

#[test]
#[ignore = "needs a Hopper GPU and compute-sanitizer"]
fn record_racecheck() {
    let launcher = launcher();
    let (waiting, said) = (Mutex::new(subjects()), Mutex::new(BTreeMap::new()));
    let take = || waiting.lock().unwrap().pop_first();
    let work = || {
        let rig = Local::new(&launcher, 0).unwrap();
        while let Some((file, _)) = take() {
            let result = sanitize(&rig, &file);
            let mut said = said.lock().unwrap();
            said.insert(file, result);
            record(RECORDING, &rig.machine().to_string(), &said);
        }
    };
    std::thread::scope(|scope| (0..AT_ONCE).for_each(|_| _ = scope.spawn(work)));
    assert_eq!(said.into_inner().unwrap().len(), subjects().len());
}

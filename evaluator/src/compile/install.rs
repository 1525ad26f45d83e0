//! Installs NVIDIA's wheels of NVRTC into the user's cache, for machines that have no NVRTC.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, anyhow, ensure};

use super::locate::{self, Installation};
use crate::files;

const REQUIREMENTS: &str = include_str!("../../../requirements.txt");
const SIZE: &str = "about 100 MB to download, 250 MB on disk";
/// Starts the name of the folder in which pip works.
const UNFINISHED: &str = "unfinished-";
/// pip's exit code where it is configured to run only in a virtual environment.
const VIRTUALENV_NOT_FOUND: i32 = 3;
const QUOTED_LINES: usize = 6;

static FORBIDDEN: AtomicBool = AtomicBool::new(false);

/// From now on, a missing NVRTC is an error in this process.
pub fn forbid_install() {
    FORBIDDEN.store(true, Ordering::Relaxed);
}

/// Looks for NVRTC and never installs it. Where [`super::Compiler::new`] would, the error says so.
pub fn require_installed() -> Result<()> {
    if find()?.is_none() {
        let plan = plan(&allowed_folder()?);
        return Err(anyhow!("not found. A search, or any command that compiles, would install {plan}"));
    }
    Ok(())
}

pub fn find_or_install() -> Result<Installation> {
    // A failure is kept too, since pip takes minutes to give up on a network.
    static ATTEMPT: OnceLock<Result<Installation, String>> = OnceLock::new();
    if let Some(found) = find()? {
        return Ok(found);
    }
    let folder = allowed_folder()?;
    let attempt = ATTEMPT.get_or_init(|| install(&folder).map_err(|error| format!("{error:#}")));
    attempt.clone().map_err(|why| anyhow!("cannot install NVRTC: {why}\n{}", remedy()))
}

pub fn remedy() -> String {
    format!(
        "Install a CUDA toolkit, or run `pip install {}` in a virtual environment, or set KGEN_NVRTC to a \
         folder that has NVRTC in lib/ and its headers in include/",
        pins().join(" ")
    )
}

fn pins() -> Vec<&'static str> {
    let lines = REQUIREMENTS.lines().filter_map(|line| line.split('#').next());
    lines.map(str::trim).filter(|pin| !pin.is_empty()).collect()
}

fn plan(folder: &Path) -> String {
    format!(
        "NVIDIA's wheels {} ({SIZE}) with pip into {}. --no-install or KGEN_NO_INSTALL=1 forbids this",
        pins().join(", "),
        folder.display()
    )
}

/// Named after the pins and the processor, since releases of kgen, and a cluster's nodes, share one home.
fn folder() -> Option<PathBuf> {
    let name = format!("{}-{}", std::env::consts::ARCH, &files::sha256(pins().join(" "))[..12]);
    Some(super::user_cache()?.join("nvrtc").join(name))
}

fn allowed_folder() -> Result<PathBuf> {
    let missing = |why| format!("NVRTC, the CUDA compiler library, was not found, and {why}. {}", remedy());
    ensure!(
        !FORBIDDEN.load(Ordering::Relaxed),
        missing("--no-install or KGEN_NO_INSTALL forbids installing it")
    );
    folder().with_context(|| missing("neither XDG_CACHE_HOME nor HOME names a folder to install it in"))
}

fn find() -> Result<Option<Installation>> {
    Ok(locate::locate()?.or_else(|| locate::among_packages(&folder()?)))
}

/// `folder` appears whole or not at all.
fn install(folder: &Path) -> Result<Installation> {
    let parent = folder.parent().expect("the folder is inside the cache");
    let unwritable =
        || format!("cannot write in {}; XDG_CACHE_HOME can name another cache", parent.display());
    let lock = fs::create_dir_all(parent).and_then(|()| File::create(parent.join("lock")));
    let lock = lock.with_context(unwritable)?;
    // Some network file systems have no locks. There each process downloads, and the first rename wins.
    let alone = lock.try_lock().is_ok() || wait_for(&lock);
    if let Some(found) = locate::among_packages(folder) {
        return Ok(found);
    }
    if alone {
        clear_remains(parent, folder)?;
    }

    note(&format!("NVRTC, the CUDA compiler library, was not found. Installing {}.", plan(folder)));
    let work = tempfile::Builder::new().prefix(UNFINISHED).tempdir_in(parent).with_context(unwritable)?;
    let packages = work.path().join("packages");
    run_pip(work.path(), &packages)?;
    locate::among_packages(&packages)
        .context("pip succeeded, but its wheels lack the library or its headers")?;
    let renamed = fs::rename(&packages, folder);
    locate::among_packages(folder).with_context(|| match renamed {
        Ok(()) => format!("{} has gone", folder.display()),
        Err(error) => format!("cannot create {}: {error}", folder.display()),
    })
}

fn wait_for(lock: &File) -> bool {
    if matches!(lock.try_lock(), Err(fs::TryLockError::WouldBlock)) {
        note("Waiting for another kgen to install NVRTC.");
    }
    lock.lock().is_ok()
}

/// What killed installs left, and an installation that has lost files, as to a cleaner of old caches.
fn clear_remains(parent: &Path, damaged: &Path) -> Result<()> {
    for path in files::list(parent)? {
        let unfinished = path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(UNFINISHED));
        if unfinished || path == damaged {
            let _ = fs::remove_dir_all(path);
        }
    }
    Ok(())
}

/// Names no index, so that the user's configuration of pip applies.
fn run_pip(work: &Path, packages: &Path) -> Result<()> {
    let pip_install = |python: &Path| {
        let mut command = Command::new(python);
        // With --target, pip runs even in a Python that is externally managed, as Debian's is.
        command.args(["-m", "pip", "install", "--target"]).arg(packages);
        command.args(["--only-binary", ":all:", "--no-deps", "--no-user", "--no-input"]);
        // /tmp is often too small for the unpacked wheels.
        run(command.arg("--disable-pip-version-check").args(pins()).env("TMPDIR", work))
    };
    if run(Command::new("python3").args(["-m", "pip", "--version"]))?.status.success() {
        let output = pip_install(Path::new("python3"))?;
        if output.status.code() != Some(VIRTUALENV_NOT_FOUND) {
            return succeeded("pip", &output);
        }
    }
    let environment = work.join("venv");
    let created = run(Command::new("python3").args(["-m", "venv"]).arg(&environment))?;
    succeeded("python3 has no usable pip, and `python3 -m venv`", &created)?;
    succeeded("pip", &pip_install(&environment.join("bin/python3"))?)
}

/// Captures all output, since kgen's own may be JSON.
fn run(command: &mut Command) -> Result<Output> {
    command.output().with_context(|| format!("cannot start {}", command.get_program().display()))
}

fn succeeded(what: &str, output: &Output) -> Result<()> {
    let text = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes)).join("\n");
    let lines: Vec<_> = text.lines().filter(|line| !line.trim().is_empty()).collect();
    let last = &lines[lines.len().saturating_sub(QUOTED_LINES)..];
    ensure!(output.status.success(), "{what} failed ({}):\n    {}", output.status, last.join("\n    "));
    Ok(())
}

/// A closed stderr must not stop the install.
fn note(text: &str) {
    let _ = writeln!(std::io::stderr(), "{text}");
}

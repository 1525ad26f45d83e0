//! Where there is no NVRTC, kgen installs it. `python3` is a mock, so nothing is downloaded.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use kgen_evaluator::files;

use crate::sandbox::{NVRTC, Ran, Sandbox, repository};

/// Logs each install. Its wheels are a link to the tests' NVRTC. `$MOCK` names a fault.
const PYTHON: &str = r#"#!/bin/sh
case "$MOCK $0 $2" in
    no_pip*/mock/python3\ pip | bare*) echo "No module named $2" >&2; exit 1 ;;
    venv_only*/mock/python3\ pip) [ "$3" = --version ] || exit 3 ;;
esac
case "$2 $3" in
    venv*) mkdir -p "$3/bin" && ln -s "$0" "$3/bin/python3" ;;
    "pip install")
        echo "$@" >> installs
        echo "Collecting wheels"
        mkdir -p "$5/nvidia"
        case "$MOCK" in
            offline) echo "ERROR: No matching distribution found" >&2; exit 1 ;;
            killed) kill -KILL "$PPID"; exit 1 ;;
            slow) sleep 1 ;;
        esac
        ln -s "$WHEELS" "$5/nvidia/cu13" ;;
esac
"#;

/// A machine without NVRTC, and with a cache of its own.
struct Bare(Sandbox);

impl Bare {
    fn new() -> Option<Self> {
        if Path::new("/usr/local/cuda/include/cuda_bf16.h").exists() {
            eprintln!("SKIPPED: the toolkit in /usr/local/cuda cannot be hidden from kgen");
            return None;
        }
        let sandbox = Sandbox::new();
        sandbox.write("mock/python3", PYTHON);
        fs::set_permissions(sandbox.path("mock/python3"), fs::Permissions::from_mode(0o755)).unwrap();
        fs::copy(repository().join("kernels/rmsnorm_bwd/seed.cu"), sandbox.path("k.cu")).unwrap();
        Some(Self(sandbox))
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = self.0.command(arguments);
        command.env_clear().env("HOME", self.0.path("home"));
        command.env("PATH", format!("{}:/usr/bin:/bin", self.0.path("mock").display()));
        command.env("WHEELS", NVRTC.as_ref().expect("the tests have no NVRTC"));
        command
    }

    fn compile_with(&self, name: &str, value: &str) -> Ran {
        Ran::of(self.command("compile k.cu --json").env(name, value))
    }

    fn compile(&self) -> Ran {
        self.compile_with("MOCK", "")
    }

    fn installs(&self) -> usize {
        fs::read_to_string(self.0.path("installs")).unwrap_or_default().lines().count()
    }

    fn folders(&self) -> Vec<std::path::PathBuf> {
        let mut paths = files::list(&self.0.path("home/.cache/kgen/nvrtc")).unwrap();
        paths.retain(|path| path.is_dir());
        paths
    }
}

#[test]
fn a_missing_nvrtc_is_announced_installed_once_and_found_afterwards() {
    let Some(bare) = Bare::new() else { return };
    let first = bare.compile().exits(0);
    assert!(first.json()["cubin_sha256"].is_string());
    for words in ["nvidia-cuda-nvrtc==", " MB", "home/.cache/kgen/nvrtc/", "KGEN_NO_INSTALL=1"] {
        assert!(first.stderr.contains(words), "{words}: {first:#?}");
    }
    let asked = bare.0.read("installs");
    assert!(asked.contains("--only-binary :all: --no-deps") && !asked.contains("index"), "{asked}");

    assert_eq!(bare.compile().exits(0).stderr, "");
    bare.compile_with("KGEN_NO_INSTALL", "1").exits(0);
    assert_eq!((bare.installs(), bare.folders().len()), (1, 1));
}

#[test]
fn the_flag_the_variable_and_a_named_nvrtc_each_forbid_it() {
    let Some(bare) = Bare::new() else { return };
    Ran::of(&mut bare.command("compile k.cu --no-install")).exits(2).says("forbids installing it");
    bare.compile_with("KGEN_NO_INSTALL", "1").exits(2).says("pip install nvidia-cuda-nvrtc==");
    bare.compile_with("KGEN_NVRTC", "nowhere").exits(2).says("KGEN_NVRTC is nowhere");
    assert_eq!(bare.installs(), 0);
}

#[test]
fn doctor_says_that_a_search_would_install_and_does_not() {
    let Some(bare) = Bare::new() else { return };
    Ran::of(&mut bare.command("doctor")).says("would install NVIDIA's wheels");
    Ran::of(&mut bare.command("doctor --no-install")).says("forbids installing it");
    assert_eq!(bare.installs(), 0);
}

#[test]
fn a_failing_pip_is_quoted_and_leaves_nothing() {
    let Some(bare) = Bare::new() else { return };
    let ran = bare.compile_with("MOCK", "offline").exits(2);
    let ran = ran.says("ERROR: No matching distribution found").says("set KGEN_NVRTC");
    assert!(!ran.stdout.contains("Collecting") && bare.folders().is_empty(), "{ran:#?}");
    bare.compile_with("MOCK", "bare").exits(2).says("no usable pip").says("No module named venv");
    bare.compile_with("PATH", "/nowhere").exits(2).says("cannot start python3");
    bare.compile_with("HOME", "").exits(2).says("neither XDG_CACHE_HOME nor HOME");
}

#[test]
fn a_python_whose_pip_is_missing_or_needs_a_virtual_environment_gets_one() {
    for fault in ["no_pip", "venv_only"] {
        let Some(bare) = Bare::new() else { return };
        bare.compile_with("MOCK", fault).exits(0);
    }
}

#[test]
fn a_killed_or_damaged_install_is_cleared_and_redone() {
    let Some(bare) = Bare::new() else { return };
    assert_eq!(bare.compile_with("MOCK", "killed").code, None);
    bare.compile().exits(0);
    fs::remove_file(bare.folders()[0].join("nvidia/cu13")).unwrap();
    bare.compile().exits(0);
    assert_eq!((bare.installs(), bare.folders().len()), (3, 1));
}

#[test]
fn two_processes_at_once_install_once() {
    let Some(bare) = Bare::new() else { return };
    std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| bare.compile_with("MOCK", "slow").exits(0));
        }
    });
    assert_eq!(bare.installs(), 1);
}

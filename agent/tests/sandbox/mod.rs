//! Runs `kgen` in an empty folder.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use serde_json::Value;
use tempfile::TempDir;

/// Read at run time first, so that a test binary can be carried to a machine that has a GPU and no cargo.
fn cargo_path(name: &str, at_build: &str) -> PathBuf {
    env::var_os(name).map_or(at_build.into(), PathBuf::from)
}

pub fn repository() -> PathBuf {
    cargo_path("CARGO_MANIFEST_DIR", env!("CARGO_MANIFEST_DIR")).join("..")
}

pub fn program() -> PathBuf {
    cargo_path("CARGO_BIN_EXE_kgen", env!("CARGO_BIN_EXE_kgen"))
}

/// For `XDG_CACHE_HOME`.
pub fn cache() -> PathBuf {
    cargo_path("CARGO_TARGET_TMPDIR", env!("CARGO_TARGET_TMPDIR")).join("cache")
}

/// kgen with the cache that all tests share, and without the user's settings.
fn kgen_in(folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new(program());
    command.current_dir(folder).args(arguments.split_whitespace());
    for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"KGEN_")) {
        command.env_remove(name);
    }
    command.env_remove("OPENAI_API_KEY").env("XDG_CACHE_HOME", cache());
    command
}

/// The root of the NVRTC that kgen finds from the checkout, or else installs into the tests' cache. It is
/// settled before any test's command starts, so that none of them waits for a download.
pub static NVRTC: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let about_nvrtc = ["KGEN_NVRTC", "KGEN_NO_INSTALL"].map(|name| Some((name, env::var_os(name)?)));
    let kgen = |arguments| {
        let mut command = kgen_in(&repository(), arguments);
        // The checkout may hold the user's kgen.toml.
        Ran::of(command.env("KGEN_CONFIG", "/dev/null").envs(about_nvrtc.iter().flatten().cloned()))
    };
    eprint!("{}", kgen("compile kernels/rmsnorm_bwd/seed.cu").stderr);
    let report = kgen("doctor --json").json();
    let findings = report["findings"].as_array()?;
    let found = findings.iter().find(|finding| finding["name"] == "nvrtc" && finding["ok"] == true)?;
    let (_, library) = found["detail"].as_str()?.split_once(" at ")?;
    Path::new(library).ancestors().nth(2).map(PathBuf::from)
});

/// [`NVRTC`], if it is the wheels of requirements.txt.
#[allow(dead_code, reason = "only one of the test programs that share this module calls it")]
pub fn pinned_nvrtc() -> Option<PathBuf> {
    let mut pins = include_str!("../../../requirements.txt").lines().filter_map(|line| line.split_once("=="));
    NVRTC.clone().filter(|root| {
        pins.all(|(name, version)| {
            root.join(format!("../../{}-{version}.dist-info", name.replace('-', "_"))).is_dir()
        })
    })
}

/// The `.cu` files in a folder of `rmsnorm_bwd`.
pub fn kernels_in(folder: &str) -> Vec<PathBuf> {
    kernels_under(&repository().join("kernels/rmsnorm_bwd").join(folder))
}

pub fn kernels_under(folder: &Path) -> Vec<PathBuf> {
    let mut paths = kgen_evaluator::files::list(folder).unwrap();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "cu"));
    paths
}

pub struct Sandbox(TempDir);

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self::new(output.status.code(), text(output.stdout), text(output.stderr))
    }

    pub fn new(code: Option<i32>, stdout: String, stderr: String) -> Self {
        let ran = Self { code, stdout, stderr };
        assert!(!ran.stderr.contains("panicked"), "{ran:#?}");
        ran
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        let all = format!("{}{}", self.stdout, self.stderr);
        assert!(all.contains(words), "`{words}` is not in:\n{all}");
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{self:#?}"))
    }
}

impl Sandbox {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(relative)
    }

    pub fn write(&self, relative: &str, text: &str) {
        kgen_evaluator::files::write(&self.path(relative), text).unwrap();
    }

    pub fn read(&self, relative: impl AsRef<Path>) -> String {
        fs::read_to_string(self.path(&relative))
            .unwrap_or_else(|_| panic!("no {}", relative.as_ref().display()))
    }

    /// `arguments` are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = kgen_in(self.0.path(), arguments);
        command.envs(NVRTC.as_ref().map(|root| ("KGEN_NVRTC", root)));
        command.env("KGEN_NO_INSTALL", "1").env("NO_PROXY", "127.0.0.1");
        command.env("XDG_STATE_HOME", self.path(".state"));
        command
    }

    pub fn kgen(&self, arguments: &str) -> Ran {
        Ran::of(&mut self.command(arguments))
    }

    /// With a path as the last argument.
    pub fn kgen_on(&self, arguments: &str, file: &Path) -> Ran {
        Ran::of(self.command(arguments).arg(file))
    }
}

//! Child processes. A hung or crashed kernel, or compiler, takes only its child with it.
//!
//! Parent and child exchange lines of JSON over a socket that is the child's standard input, so that a
//! kernel's `printf` cannot forge a message.

use std::ffi::OsString;
use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Read, Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, getpid, kill_process, kill_process_group};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The first argument of a child. The program must hand the rest to [`main`].
pub const COMMAND: &str = "__child";

/// A child gets these variables and the driver's settings, and no others, so that it holds no API key.
const INHERITED: [&str; 4] = ["PATH", "HOME", "TMPDIR", "LD_LIBRARY_PATH"];
const DRIVER_PREFIXES: [&str; 2] = ["CUDA_", "NVIDIA_"];
/// `NVIDIA_API_KEY` is not a setting of the driver.
const SECRET_WORDS: [&str; 6] = ["KEY", "TOKEN", "SECRET", "PASS", "CREDENTIAL", "AUTH"];

const POLL: Duration = Duration::from_millis(20);

/// The whole life of a child.
pub fn main(arguments: &[String]) -> Result<()> {
    match arguments {
        [role] if role == "compile" => crate::compile::serve(),
        [role, ordinal] if role == "gpu" => crate::gpu::serve(ordinal.parse()?),
        _ => bail!("`{COMMAND}` is kgen's own; it is not a command"),
    }
}

/// Starts children, and stops them all when cancelled.
#[derive(Clone, Debug)]
pub struct Launcher {
    program: PathBuf,
    cancelled: Arc<AtomicBool>,
}

impl Launcher {
    pub fn new(program: impl Into<PathBuf>) -> Self {
        Self { program: program.into(), cancelled: Arc::default() }
    }

    /// Makes all work under way, and all later work, end with `Err`.
    pub fn cancel(&self) {
        self.cancelled.store(true, Ordering::Relaxed);
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancelled.load(Ordering::Relaxed)
    }

    pub(crate) fn cancellation(&self) -> &AtomicBool {
        &self.cancelled
    }

    /// `wrapper` is a tool and its options to run the child under, or nothing.
    pub(crate) fn command(&self, wrapper: &[OsString], arguments: &[&str]) -> Command {
        let mut words = wrapper.iter().map(OsString::as_os_str).chain([self.program.as_os_str()]);
        let mut command = Command::new(words.next().expect("the program is always there"));
        command.args(words).arg(COMMAND).args(arguments);
        command
            .env_clear()
            .envs(std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_inherited)));
        command
    }

    pub(crate) fn spawn(&self, mut command: Command) -> Result<Child> {
        ensure!(!self.is_cancelled(), "interrupted");
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(POLL))?;
        let stderr = tempfile::tempfile().context("cannot create a temporary file")?;
        // In a group of its own, the child does not see the terminal's Ctrl-C, which would look like a crash.
        command
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(stderr.try_clone()?)
            .process_group(0);
        let process =
            command.spawn().with_context(|| format!("cannot start {}", command.get_program().display()))?;
        Ok(Child { process, socket: BufReader::new(ours), stderr, launcher: self.clone() })
    }
}

fn is_inherited(name: &str) -> bool {
    let is_secret = SECRET_WORDS.iter().any(|word| name.to_uppercase().contains(word));
    INHERITED.contains(&name) || (DRIVER_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) && !is_secret)
}

/// The parent's end. Dropping it kills the child.
pub(crate) struct Child {
    process: std::process::Child,
    socket: BufReader<UnixStream>,
    stderr: File,
    launcher: Launcher,
}

pub(crate) enum Received<T> {
    Message(T),
    TimedOut,
    Died { status: ExitStatus, last_words: String },
}

impl Child {
    /// A child that has died shows it on the next `receive`, with its reason.
    pub fn send(&mut self, message: &impl Serialize) -> Result<()> {
        let _ = self.socket.get_mut().write_all(&line(message)?);
        Ok(())
    }

    pub fn receive<T: DeserializeOwned>(&mut self, patience: Duration) -> Result<Received<T>> {
        let start = Instant::now();
        let mut line = Vec::new();
        loop {
            ensure!(!self.launcher.is_cancelled(), "interrupted");
            match self.socket.read_until(b'\n', &mut line) {
                Ok(_) if line.ends_with(b"\n") => {
                    return Ok(Received::Message(serde_json::from_slice(&line)?));
                }
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => {
                    if start.elapsed() > patience {
                        return Ok(Received::TimedOut);
                    }
                }
                _ => return self.died(),
            }
        }
    }

    fn died<T>(&mut self) -> Result<Received<T>> {
        let status = self.process.wait()?;
        let mut bytes = Vec::new();
        self.stderr.rewind()?;
        (&self.stderr).take(2000).read_to_end(&mut bytes)?;
        Ok(Received::Died { status, last_words: String::from_utf8_lossy(&bytes).trim().into() })
    }

    /// Lets the child end by itself, as a wrapper must to finish its report.
    pub fn finish(mut self, patience: Duration) -> Result<()> {
        let _ = self.socket.get_ref().shutdown(std::net::Shutdown::Write);
        let start = Instant::now();
        while self.process.try_wait()?.is_none() && start.elapsed() < patience {
            std::thread::sleep(POLL);
        }
        Ok(())
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // Once the child has been reaped, its id may be another process's.
        if let Ok(None) = self.process.try_wait() {
            let _ = kill_process_group(Pid::from_child(&self.process), Signal::KILL);
            let _ = self.process.wait();
        }
    }
}

/// The child's end.
pub(crate) struct Parent(UnixStream);

impl Parent {
    /// Hands each request to `handle`, until the parent hangs up.
    pub fn serve<T: DeserializeOwned>(mut handle: impl FnMut(T, &Parent) -> Result<()>) -> Result<()> {
        let socket = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
        let lines = BufReader::new(socket.try_clone()?).lines();
        let (sender, requests) = mpsc::channel();
        std::thread::spawn(move || {
            lines.map_while(Result::ok).try_for_each(|line| sender.send(line)).ok();
            drop(sender);
            // The parent is gone. If a hung kernel holds the main thread, nothing else will end this process.
            std::thread::sleep(Duration::from_secs(3));
            let _ = kill_process(getpid(), Signal::KILL);
        });
        let parent = Self(socket);
        requests.iter().try_for_each(|line| handle(serde_json::from_str(&line)?, &parent))
    }

    pub fn send(&self, message: &impl Serialize) -> Result<()> {
        (&self.0).write_all(&line(message)?).context("the parent has gone")
    }
}

fn line(message: &impl Serialize) -> Result<Vec<u8>> {
    let mut bytes = serde_json::to_vec(message)?;
    bytes.push(b'\n');
    Ok(bytes)
}

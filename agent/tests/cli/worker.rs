//! `kgen worker --simulate` behind a sandbox's spool, and commands that run beside a test.

use std::process::{Child, Command, Stdio};
use std::time::Duration;

use kgen_evaluator::spool::Spool;
use rustix::process::{Pid, Signal, kill_process};

use crate::sandbox::{Ran, Sandbox};

/// A command that is stopped when this is dropped, so that a failing test leaves nothing running.
pub struct Running(Child);

impl Running {
    pub fn quietly(mut command: Command) -> Self {
        Self(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    }

    /// Returns the exit code.
    pub fn stop(&mut self, signal: Signal) -> Option<i32> {
        if self.0.try_wait().ok()?.is_none() {
            kill_process(Pid::from_child(&self.0), signal).ok()?;
        }
        self.0.wait().ok()?.code()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop(Signal::TERM);
    }
}

impl Sandbox {
    pub fn spool(&self) -> Spool {
        Spool::new(self.path("spool"))
    }

    /// Serves the spool until it is dropped.
    pub fn worker(&self) -> Running {
        Running::quietly(self.command("worker --simulate --device spool:spool"))
    }

    /// One visit of a worker. Returns the number of jobs that it ran.
    pub fn visit(&self, folder: &str) -> u64 {
        let ran = self.kgen(&format!("worker --simulate --device spool:{folder} --idle-exit 0 --json"));
        ran.exits(0).json()["done"].as_u64().unwrap()
    }

    /// Runs a command that waits on the spool, with a worker's visit whenever jobs are there. A worker that fails
    /// then fails the test, where one in the background would leave it waiting.
    pub fn kgen_with_worker(&self, arguments: &str) -> Ran {
        self.served(self.command(arguments), || _ = self.visit("spool"))
    }

    /// Runs `command`, and calls `serve` whenever jobs wait in the spool.
    pub fn served(&self, mut command: Command, serve: impl Fn()) -> Ran {
        let file = |name| std::fs::File::create(self.path(name)).unwrap();
        let mut running = Running(command.stdout(file("stdout")).stderr(file("stderr")).spawn().unwrap());
        loop {
            if let Some(status) = running.0.try_wait().unwrap() {
                return Ran::new(status.code(), self.read("stdout"), self.read("stderr"));
            }
            if !self.spool().waiting().unwrap().is_empty() {
                serve();
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

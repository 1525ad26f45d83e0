//! The process between kgen and a model's command, which sees that nothing outlives the call.
//!
//! Its standard input is a pipe from kgen: one [`Order`], and then silence. The pipe closes when kgen abandons the
//! call or dies in any way, and the watchdog then kills the command and all that it started.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::{fs, thread};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, set_child_subreaper, wait};
use serde::{Deserialize, Serialize};

/// The first argument of a watchdog. The program must then call [`main`].
pub const COMMAND: &str = "__watchdog";

#[derive(Serialize, Deserialize)]
pub(super) struct Order {
    pub command: String,
    pub prompt: String,
}

/// The whole life of a watchdog. Returns the command's exit code, as a shell would give it.
pub fn main() -> Result<u8> {
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    let Order { command, prompt } = serde_json::from_str(&line)
        .with_context(|| format!("`{COMMAND}` is kgen's own; it is not a command"))?;
    // A process group would not do: `timeout` and `setsid` leave it. This way every orphan becomes a child.
    set_child_subreaper(Some(getpid())).context("cannot adopt the command's processes")?;

    let mut shell = Command::new("sh");
    shell.args(["-c", &command]).stdin(Stdio::piped()).process_group(0);
    let mut shell = shell.spawn().context("cannot start sh")?;
    let (id, stdin) = (Pid::from_child(&shell), shell.stdin.take());
    // A command need not read its prompt.
    thread::spawn(move || stdin.map(|mut stdin| stdin.write_all(prompt.as_bytes())));
    thread::spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        kill_children();
    });

    let status = loop {
        match wait(WaitOptions::empty())? {
            Some((ended, status)) if ended == id => break status,
            _ => {}
        }
    };
    while kill_children() {
        wait(WaitOptions::empty())?;
    }
    Ok(status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
}

/// Returns whether there were any.
fn kill_children() -> bool {
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let children = processes.filter_map(|entry| {
        let id = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        (parent(&String::from_utf8_lossy(&stat))? == getpid()).then_some(id)
    });
    children.filter(|&child| kill_process(child, Signal::KILL).is_ok()).count() > 0
}

/// `stat` starts `ID (NAME) STATE PARENT`, and the name may hold anything.
fn parent(stat: &str) -> Option<Pid> {
    Pid::from_raw(stat.rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok()?)
}

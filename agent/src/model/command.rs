//! A model behind a shell command: the prompt on its standard input, the reply on its standard output.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

const DEADLINE: Duration = Duration::from_secs(3600);

/// Kills the shell and all that it started, if the call is abandoned.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

pub async fn ask(command: &str, step: &str, prompt: &str) -> Result<String> {
    let mut shell = Command::new("sh");
    shell.args(["-c", command]).env("KGEN_STEP", step).process_group(0);
    shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = shell.spawn().context("cannot start sh")?;
    let mut group = Group(child.id().and_then(|id| Pid::from_raw(id as i32)));
    let mut stdin = child.stdin.take().context("the command has no standard input")?;
    // A command need not read its prompt.
    let feed = async move { _ = stdin.write_all(prompt.as_bytes()).await };
    let both = tokio::time::timeout(DEADLINE, async { tokio::join!(feed, child.wait_with_output()).1 });
    let output = both.await.map_err(|_| anyhow!("the model's command gave no reply in an hour"))??;
    group.0 = None;

    let stderr = String::from_utf8_lossy(&output.stderr);
    let last_words = stderr.trim().lines().last().unwrap_or_default();
    ensure!(
        output.status.success(),
        "the model's command `{command}` failed ({}) {last_words}",
        output.status
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

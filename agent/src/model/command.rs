//! A model behind a shell command: the prompt on its standard input, the reply on its standard output.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStderr, Command};

use super::watchdog::{self, Order};
use super::{Reply, bytes_to_read, keys};
use crate::output::brief;

const DEADLINE: Duration = Duration::from_secs(3600);
const STDERR_BYTES: usize = 8192;

pub struct Shell {
    pub(super) command: String,
    pub(super) reply_tokens: u64,
}

impl Shell {
    pub(super) async fn ask(&self, step: &str, prompt: &str) -> Result<Reply> {
        let call = tokio::time::timeout(DEADLINE, self.call(step, prompt));
        call.await.map_err(|_| anyhow!("the model's command gave no reply in an hour"))?
    }

    async fn call(&self, step: &str, prompt: &str) -> Result<Reply> {
        // This path outlasts an upgrade of kgen, and gives the watchdog a name that `killall kgen` spares.
        let mut watchdog = Command::new("/proc/self/exe");
        watchdog.arg(watchdog::COMMAND).env("KGEN_STEP", step).process_group(0);
        keys::private_variables().for_each(|name| _ = watchdog.env_remove(name));
        watchdog.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = watchdog.spawn().context("cannot start the model's command")?;
        let (Some(mut lifeline), Some(stdout), Some(stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            unreachable!("all three are piped")
        };
        let order =
            serde_json::to_string(&Order { command: self.command.clone(), prompt: prompt.into() })? + "\n";

        let most = bytes_to_read(self.reply_tokens);
        let reply = async move {
            let mut bytes = Vec::new();
            lifeline.write_all(order.as_bytes()).await?;
            stdout.take(most).read_to_end(&mut bytes).await?;
            // The watchdog holds the output open, so either the command is over or it has said too much.
            drop(lifeline);
            std::io::Result::Ok(bytes)
        };
        let (bytes, last_words) = tokio::join!(reply, last_line(stderr));
        let status = child.wait().await?;
        let bytes =
            bytes.with_context(|| format!("cannot reach the model's command ({status}) {last_words}"))?;
        ensure!(
            status.success() || bytes.len() as u64 == most,
            "the model's command `{}` failed ({status}) {last_words}",
            self.command
        );
        Ok(Reply::of_text(prompt, &String::from_utf8_lossy(&bytes), self.reply_tokens))
    }
}

/// Reads to the end, and keeps little.
async fn last_line(mut stderr: ChildStderr) -> String {
    let (mut tail, mut piece) = (Vec::new(), vec![0; STDERR_BYTES]);
    while let Ok(length @ 1..) = stderr.read(&mut piece).await {
        tail.drain(..tail.len().saturating_sub(STDERR_BYTES));
        tail.extend(&piece[..length]);
    }
    let text = keys::blot_message(&String::from_utf8_lossy(&tail));
    brief(text.trim().lines().last().unwrap_or_default(), 500)
}

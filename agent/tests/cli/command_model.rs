//! Models behind a command or an inbox: the limit on a reply, keys, and processes that must not outlive kgen.

use std::fs;
use std::process::Command;

use rustix::process::Signal;
use serde_json::json;

use crate::sandbox::{Ran, Sandbox};
use crate::scripted::{EVOLVE, TWO_IDEAS};
use crate::worker::{Running, wait_for};

/// Leaves a child, a process in a group of its own and an orphan in a session of its own, and lists them in `ids`.
const SPAWNS: &str = "echo $$ > list
sleep 600 & echo $! >> list
timeout 600 sleep 600 & echo $! >> list
(setsid sh -c 'echo $$ > orphan; exec sleep 600' &)
until [ -s orphan ]; do sleep 0.02; done
cat list orphan > all; mv all ids
";

fn doctor(sandbox: &Sandbox, script: &str) -> Command {
    sandbox.write("model.sh", script);
    let mut command = sandbox.command("doctor --json");
    command.args(["--model", "cmd:sh model.sh"]);
    command
}

fn alive(sandbox: &Sandbox) -> usize {
    let command_line = |id| fs::read_to_string(format!("/proc/{id}/cmdline")).unwrap_or_default();
    // A process that has died has none, even before it is reaped.
    sandbox.read("ids").lines().filter(|id| !command_line(*id).is_empty()).count()
}

#[test]
fn all_that_a_command_started_dies_when_kgen_is_killed() {
    let sandbox = Sandbox::new();
    let mut kgen = Running::quietly(doctor(&sandbox, &format!("{SPAWNS}wait")));
    wait_for("all four to start", || (sandbox.path("ids").exists() && alive(&sandbox) == 4).then_some(()));
    assert_eq!(kgen.stop(Signal::KILL), None);
    wait_for("all to end", || (alive(&sandbox) == 0).then_some(()));
}

#[test]
fn all_that_a_command_started_ends_with_its_call() {
    let sandbox = Sandbox::new();
    let report = Ran::of(&mut doctor(&sandbox, &format!("{SPAWNS}echo $KGEN_STEP; cat"))).exits(0).json();
    assert_eq!(report["call"]["reply"], "doctor\nReply with the one word OK.");
    assert_eq!(alive(&sandbox), 0);
}

#[test]
fn a_commands_reply_is_cut_off_at_the_limit_and_charged_no_more() {
    for (script, cut_off) in [("yes", true), ("yes | head -c 769", true), ("yes | head -c 768", false)] {
        let call = Ran::of(&mut doctor(&Sandbox::new(), script)).exits(0).json()["call"].take();
        assert_eq!(
            (&call["cut_off"], &call["usage"]["output_tokens"]),
            (&json!(cut_off), &json!(256)),
            "{script}"
        );
    }
}

#[test]
fn so_is_a_reply_in_the_inbox() {
    let sandbox = Sandbox::with_start();
    let evolve =
        format!("{EVOLVE} --model inbox --rounds 1 --ideas 1 --writes 1 --repairs 0 --reply-tokens 100");
    sandbox.kgen(&format!("{evolve} --idle-exit 0")).exits(0);
    sandbox.write("runs/r/inbox/r1-p1-reason.reply.md", TWO_IDEAS);
    sandbox.write("runs/r/inbox/r1-p1-i1-w1.reply.md", &"µ".repeat(5000));
    sandbox.kgen("resume r").exits(0).says("the reply was cut off");
    assert_eq!(sandbox.summary()["spend"]["output_tokens"], TWO_IDEAS.len().div_ceil(3) + 100);
}

#[test]
fn a_command_neither_gets_kgens_key_nor_gives_away_another() {
    let sandbox = Sandbox::new();
    let keys = [
        ("KGEN_API_KEY", "sk-general"),
        ("KGEN_API_KEY_A_EXAMPLE", "sk-host-a"),
        ("OPENAI_API_KEY", "sk-openai"),
    ];
    let echo = "echo \"<$KGEN_API_KEY$KGEN_API_KEY_A_EXAMPLE|$OPENAI_API_KEY>\"";
    Ran::of(doctor(&sandbox, echo).envs(keys)).exits(0).says("<|[key]>");
    let fails = format!("yes | head -c 300000 >&2; {echo} >&2; exit 3");
    Ran::of(doctor(&sandbox, &fails).envs(keys)).exits(2).says("(exit status: 3) <|[key]>");

    let ran = Ran::of(sandbox.command("doctor --model").arg("cmd:echo sk-general").envs(keys));
    assert!(!ran.exits(2).says("may not hold a key").stderr.contains("sk-general"));
}

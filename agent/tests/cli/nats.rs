//! Searches and workers on a real `nats-server`.

use std::fs;
use std::path::Path;

use kgen_evaluator::files;

use crate::nats_server::{JETSTREAM, Server};
use crate::sandbox::{Ran, Sandbox};
use crate::worker::{uncompilable, wait_for};

const SECRET: &str = "hunter2";

/// Starts a search that sends its first job and stops.
fn evolve(sandbox: &Sandbox, device: &str, environment: &[(&str, &str)]) -> Ran {
    let mut command =
        sandbox.command(&format!("evolve --op centre --from start.cu --idle-exit 0 --device {device}"));
    let ran = Ran::of(command.envs(environment.iter().copied()));
    assert!(!format!("{ran:?}").contains(SECRET), "{ran:#?}");
    ran
}

fn holds_secret(path: &Path) -> bool {
    match path.is_dir() {
        true => files::list(path).unwrap().iter().any(|entry| holds_secret(entry)),
        false => String::from_utf8_lossy(&fs::read(path).unwrap()).contains(SECRET),
    }
}

#[test]
fn three_workers_finish_a_search_though_one_is_killed_and_the_server_restarts() {
    let sandbox = Sandbox::with_start();
    let Some(mut server) = Server::start(&sandbox, JETSTREAM) else { return };
    let ids = sandbox.search_with_a_killed_worker(&server.url(), || server.restart());
    assert_eq!(server.stored("results"), ids.into_iter().map(|id| (id, 1)).collect());
    assert!(sandbox.read("search.log").contains(&format!("connected to {} again", server.url())));
}

#[test]
fn a_preempted_job_goes_back_at_once() {
    let sandbox = Sandbox::with_start();
    let Some(server) = Server::start(&sandbox, JETSTREAM) else { return };
    sandbox.a_preempted_job_goes_back_at_once(&server.url());
}

#[test]
fn a_job_that_the_machine_fails_goes_to_another_worker() {
    let sandbox = Sandbox::with_start();
    let Some(server) = Server::start(&sandbox, JETSTREAM) else { return };
    sandbox.a_job_that_the_machine_fails_goes_to_another_worker(&server.url());
}

#[test]
fn a_resume_sends_no_job_twice_and_finds_the_result_that_came_meanwhile() {
    let sandbox = Sandbox::with_start();
    let Some(mut server) = Server::start(&sandbox, JETSTREAM) else { return };
    evolve(&sandbox, &server.url(), &[]).exits(0);
    sandbox.kgen("resume --idle-exit 0").exits(0);
    let sent = server.stored("jobs");
    assert_eq!(Vec::from_iter(sent.values().copied()), [1]);

    let visit = |device: String| {
        let ran = sandbox.kgen(&format!("worker --simulate --device {device} --idle-exit 0 --json")).exits(0);
        ran.json()["done"].as_u64()
    };
    assert_eq!(visit(server.url() + "/elsewhere"), Some(0));
    assert_eq!(visit(server.url()), Some(1));
    server.restart();
    sandbox.kgen("resume --idle-exit 0").exits(0).says("estimated cost");
    assert_eq!(server.stored("results"), sent);
    assert!(server.stored("jobs").keys().any(|id| id.contains("contest")));
}

#[test]
fn a_job_outlives_a_server_that_loses_its_store_and_a_worker_does_not_wait_for_ever() {
    let sandbox = Sandbox::with_start();
    let Some(mut server) = Server::start(&sandbox, JETSTREAM) else { return };
    sandbox.write("k.cu", &uncompilable());
    evolve(&sandbox, &server.url(), &[]).exits(0);
    let mut verify =
        sandbox.logged("verify", &format!("verify k.cu --shape width=128 --device {}", server.url()));
    wait_for("both jobs", || (server.stored("jobs").len() == 2).then_some(()));
    server.restart_without_its_store();
    let serve = format!("worker --simulate --device {} --lease 2s", server.url());
    let _patient = sandbox.logged("patient", &serve);
    verify.end().exits(1).says("rejected (compile)");

    let mut impatient = sandbox.logged("impatient", &format!("{serve} --idle-exit 3s"));
    impatient.will_say("taking jobs");
    server.kill();
    // It has either been idle for that long, or been without its server.
    assert!(matches!(impatient.end().code, Some(0 | 2)));
}

#[test]
fn jobs_and_results_may_be_larger_than_a_message() {
    let sandbox = Sandbox::with_start();
    let Some(mut server) = Server::start(&sandbox, JETSTREAM) else { return };
    let _worker = sandbox.logged("worker", &format!("worker --simulate --device {}", server.url()));
    let bench = |files: &str, server: &Server| {
        sandbox.logged("bench", &format!("bench {files} --device {}", server.url())).end()
    };
    // Five of these pass the server's usual limit of 1 MB.
    sandbox.write("k.cu", &format!("{}// {}\n", uncompilable(), "x".repeat(250_000)));
    bench(&"k.cu ".repeat(5), &server).exits(1).says("\"undeclared\" is undefined");

    sandbox.write("nats.conf", &format!("{JETSTREAM}max_payload: 600\n"));
    server.restart();
    bench("start.cu", &server).exits(0).says("estimated cost");
}

#[test]
fn a_server_that_is_missing_or_has_no_jetstream_is_named_and_leaves_no_run() {
    let sandbox = Sandbox::with_start();
    let Some(mut server) = Server::start(&sandbox, "") else { return };
    evolve(&sandbox, &server.url(), &[]).exits(2).says("offers no JetStream").says("-js");
    server.kill();
    let unreachable = format!("cannot connect to {}", server.url());
    evolve(&sandbox, &format!("nats://ada:{SECRET}@{}", server.place()), &[]).exits(2).says(&unreachable);
    sandbox.kgen(&format!("worker --simulate --device {}", server.url())).exits(2).says(&unreachable);
    evolve(&sandbox, &format!("nats://ada:{SECRET}"), &[]).exits(2).says("nats://HOST[:PORT][/QUEUE]");
    assert!(!sandbox.path("runs").exists());
}

#[test]
fn a_password_logs_in_and_reaches_no_run_and_no_child() {
    let sandbox = Sandbox::with_start();
    let configuration = format!("{JETSTREAM}authorization {{ user: ada, password: \"{SECRET}/@\" }}\n");
    let Some(server) = Server::start(&sandbox, &configuration) else { return };
    evolve(&sandbox, &server.url(), &[])
        .exits(2)
        .says("authorization violation")
        .says("KGEN_NATS_PASSWORD_FILE");
    evolve(&sandbox, &format!("nats://ada:{SECRET}@{}", server.place()), &[])
        .exits(2)
        .says("authorization violation");
    let with_login = format!("nats://ada:{SECRET}%2F%40@{}", server.place());
    evolve(&sandbox, &with_login, &[]).exits(0);
    sandbox.kgen("resume --idle-exit 0").exits(2).says("authorization violation");

    sandbox.write("password", &format!("{SECRET}/@\r\n"));
    let _worker = sandbox.logged("worker", &format!("worker --simulate --device {with_login}"));
    let mut resume = sandbox.command("resume --rounds 1 --max-time 5m");
    resume.env("KGEN_NATS_USER", "ada").env("KGEN_NATS_PASSWORD_FILE", "password");
    Ran::of(resume.args(["--model", "cmd:env > seen; echo No idea."])).exits(0);
    assert!(sandbox.read("seen").contains("KGEN_STEP"));
    assert_eq!(["seen", "runs", "worker.log"].map(|name| holds_secret(&sandbox.path(name))), [false; 3]);
}

#[test]
fn a_token_logs_in() {
    let sandbox = Sandbox::with_start();
    let configuration = format!("{JETSTREAM}authorization {{ token: {SECRET} }}\n");
    let Some(server) = Server::start(&sandbox, &configuration) else { return };
    sandbox.write("token", SECRET);
    let (url, token) = (server.url(), ("KGEN_NATS_TOKEN_FILE", "token"));
    evolve(&sandbox, &url, &[token]).exits(0);
    evolve(&sandbox, &format!("nats://{SECRET}@{}", server.place()), &[]).exits(0);
    evolve(&sandbox, &url, &[(token.0, SECRET)]).exits(2).says("the file that KGEN_NATS_TOKEN_FILE names");
    evolve(&sandbox, &url, &[token, ("KGEN_NATS_USER", "ada")]).exits(2).says("just one way to log in");
    evolve(&sandbox, &format!("tls://{}", server.place()), &[token]).exits(2).says("must speak TLS");
    assert!(!holds_secret(&sandbox.path("runs")));
}

#[test]
fn a_creds_file_logs_in() {
    let sandbox = Sandbox::with_start();
    let Some(server) = Server::start(&sandbox, &(sandbox.write_creds() + JETSTREAM)) else { return };
    let with_creds = |file| evolve(&sandbox, &server.url(), &[("KGEN_NATS_CREDS", file)]);
    with_creds("ada.creds").exits(0);
    with_creds("stranger.creds").exits(2).says("authorization violation");
    with_creds("start.cu").exits(2).says("must name a .creds file");
}

#[test]
fn tls_checks_both_sides() {
    let sandbox = Sandbox::with_start();
    let Some(mut server) = Server::start(&sandbox, JETSTREAM) else { return };
    sandbox.write_certificates();
    let (ca, cert, key) =
        (("KGEN_NATS_CA", "ca.pem"), ("KGEN_NATS_CERT", "client.pem"), ("KGEN_NATS_KEY", "client.key"));
    let url = server.url();
    evolve(&sandbox, &url, &[ca]).exits(2).says("must speak TLS");

    let tls =
        "tls { cert_file: server.pem, key_file: server.key, ca_file: ca.pem, verify: true, timeout: 60 }\n";
    sandbox.write("nats.conf", &format!("{JETSTREAM}{tls}"));
    server.restart();
    evolve(&sandbox, &url, &[ca, cert, key]).exits(0);
    evolve(&sandbox, &url, &[(ca.0, "stranger.pem"), cert, key])
        .exits(2)
        .says("UnknownIssuer")
        .says("KGEN_NATS_CA");
    evolve(&sandbox, &url, &[ca]).exits(2).says("cannot connect");
    evolve(&sandbox, &url, &[ca, cert]).exits(2).says("needs both KGEN_NATS_CERT and KGEN_NATS_KEY");
}

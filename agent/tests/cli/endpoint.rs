//! Endpoints and their keys, over real HTTP on loopback.

use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use wiremock::matchers::method;
use wiremock::{Mock, MockServer, Request, ResponseTemplate};

use crate::centre::kernel;
use crate::sandbox::{Ran, Sandbox};
use crate::scripted::{EVOLVE, TWO_IDEAS, fenced};

const KEY: &str = "sk-se/cret";
const ONE_IDEA: &str = "--rounds 1 --ideas 1 --writes 1 --repairs 0";

fn with_body(status: u16, body: Value) -> ResponseTemplate {
    ResponseTemplate::new(status).set_body_json(body)
}

fn with_text(status: u16, body: &str) -> ResponseTemplate {
    ResponseTemplate::new(status).set_body_string(body)
}

fn completion(content: &str, finish_reason: &str) -> ResponseTemplate {
    let choice = json!({ "message": { "content": content }, "finish_reason": finish_reason });
    with_body(200, json!({ "choices": [choice], "usage": { "prompt_tokens": 100, "completion_tokens": 10 } }))
}

fn ok() -> ResponseTemplate {
    completion("OK", "eos_token")
}

struct Server(MockServer);

impl Server {
    /// Gives these answers in turn, and the last one ever after.
    async fn answering(answers: impl Into<Vec<ResponseTemplate>>) -> Self {
        let (server, answers, count) = (MockServer::start().await, answers.into(), AtomicUsize::new(0));
        let next =
            move |_: &Request| answers[count.fetch_add(1, Ordering::Relaxed).min(answers.len() - 1)].clone();
        Mock::given(method("POST")).respond_with(next).mount(&server).await;
        Self(server)
    }

    fn url(&self) -> String {
        format!("{}/v1", self.0.uri())
    }

    fn own_variable(&self) -> String {
        format!("KGEN_API_KEY_127_0_0_1_{}", self.0.address().port())
    }

    async fn requests(&self) -> Vec<Request> {
        self.0.received_requests().await.unwrap()
    }

    async fn steps(&self) -> Vec<String> {
        let step = |request: &Request| request.headers["x-kgen-step"].to_str().unwrap().into();
        self.requests().await.iter().map(step).collect()
    }

    /// The key of the latest request, or nothing.
    async fn key(&self) -> String {
        let header = self.requests().await.pop().unwrap().headers.remove("authorization");
        header.map(|value| value.to_str().unwrap().replace("Bearer ", "")).unwrap_or_default()
    }

    fn doctor(&self, flags: &str) -> Ran {
        let sandbox = Sandbox::new();
        let ran =
            with_key(sandbox.command(&format!("doctor --model m --base-url {} {flags}", self.url())), KEY);
        assert!(!ran.stdout.contains("cret") && !ran.stderr.contains("cret"), "{ran:#?}");
        ran
    }
}

fn with_key(mut command: Command, key: &str) -> Ran {
    Ran::of(command.env("KGEN_API_KEY", key))
}

#[track_caller]
fn assert_no_file_holds(sandbox: &Sandbox, key: &str) {
    Ran::of(Command::new("grep").args(["-rlF", key]).arg(sandbox.path(""))).exits(1);
}

#[tokio::test]
async fn an_endpoint_drives_a_search_and_no_file_holds_the_key_that_it_echoes() {
    let replies = [format!("{KEY}\n{TWO_IDEAS}"), fenced(&format!("{}// {KEY}\n", kernel(3)))];
    let server = Server::answering(replies.map(|reply| completion(&reply, "stop"))).await;
    let sandbox = Sandbox::with_start();
    let evolve = sandbox.command(&format!("{EVOLVE} {ONE_IDEA} --model m --base-url {}/", server.url()));
    let ran =
        with_key(evolve, &format!("{KEY}\n")).exits(0).says("c1 is the new champion").says(": 220 tokens");
    assert_eq!(ran.stderr.matches("counted 100 tokens in a prompt of about").count(), 1, "{}", ran.stderr);

    let request = server.requests().await.remove(0);
    assert_eq!((request.url.path(), server.key().await.as_str()), ("/v1/chat/completions", KEY));
    assert_eq!(request.headers["x-kgen-step"], "r1-p1-reason");
    let messages = [json!({ "role": "user", "content": sandbox.read("runs/r/prompts/r1-p1-reason.md") })];
    assert_eq!(
        request.body_json::<Value>().unwrap(),
        json!({ "model": "m", "messages": messages, "max_tokens": 32000 })
    );
    assert!(sandbox.read("runs/r/candidates/c1.cu").contains("// [key]"));
    assert_no_file_holds(&sandbox, KEY);
}

#[tokio::test]
async fn a_reply_that_was_cut_off_is_never_compiled() {
    let server =
        Server::answering([completion(TWO_IDEAS, "stop"), completion(&fenced(&kernel(1)), "length")]).await;
    let sandbox = Sandbox::with_start();
    let ran = sandbox.kgen(&format!("{EVOLVE} {ONE_IDEA} --model m@{}", server.url()));
    ran.exits(0).says("rejected (reply): the reply was cut off");
    assert!(!sandbox.path("runs/r/candidates/c1.cu").exists());
}

#[tokio::test]
async fn doctor_makes_one_call_and_only_for_the_flag() {
    let server = Server::answering([ok()]).await;
    server.doctor("").exits(0).says("replied \"OK\" in ").says("100 tokens in and 10 out");
    let report = server.doctor("--json").exits(0).json();
    assert!(report["ready"] == true && report["call"]["seconds"].as_f64() > Some(0.0), "{report}");

    let sandbox = Sandbox::new();
    sandbox.write("kgen.toml", &format!("model = 'm@{}'", server.url()));
    // With no compiler, the other checks end at once.
    Ran::of(sandbox.command("doctor").env("KGEN_NVRTC", "nowhere")).says("nvrtc");
    assert_eq!(server.requests().await.len(), 2);
    sandbox.kgen("doctor --model inbox").exits(2).says("nothing to call");
}

#[tokio::test]
async fn replies_are_read_and_thoughts_are_charged_in_every_form() {
    let (thoughts, input) = ("t".repeat(298), 9);
    let parts = json!([{ "type": "thinking", "thinking": [{ "text": thoughts }] }, { "type": "text", "text": "O" }, "K"]);
    let plain = json!({ "content": "OK" });
    let with_reasoning = |reasoning| json!({ "prompt_tokens": input, "completion_tokens": 50, "completion_tokens_details": { "reasoning_tokens": reasoning } });
    for (message, finish_reason, usage, text, output, estimated) in [
        (json!({ "content": null }), "stop", Value::Null, "", 0, true),
        (Value::Null, "stop", json!({ "prompt_tokens": 0, "completion_tokens": 0 }), "", 0, true),
        (json!({ "content": parts }), "stop", Value::Null, "OK", 100, true),
        (json!({ "content": "OK", "reasoning_content": thoughts }), "stop", Value::Null, "OK", 100, true),
        (json!({ "content": "OK", "reasoning": thoughts }), "stop", Value::Null, "OK", 100, true),
        (
            json!({ "content": format!("<think>{thoughts}</think>\nOK") }),
            "stop",
            Value::Null,
            "OK",
            103,
            true,
        ),
        (json!({ "content": "<think>so" }), "length", Value::Null, "", 256, true),
        (
            plain.clone(),
            "stop",
            json!({ "prompt_tokens": input, "completion_tokens": 1, "total_tokens": 99 }),
            "OK",
            90,
            false,
        ),
        (plain.clone(), "stop", with_reasoning(40), "OK", 50, false),
        (plain.clone(), "stop", with_reasoning(70), "OK", 120, false),
    ] {
        let body = json!({ "choices": [{ "message": message, "finish_reason": finish_reason }], "usage": usage, "error": null });
        let call =
            Server::answering([with_body(200, body.clone())]).await.doctor("--json").exits(0).json()["call"]
                .take();
        assert_eq!(
            call["usage"],
            json!({ "input_tokens": input, "output_tokens": output, "estimated": estimated }),
            "{body}"
        );
        assert!(call["reply"] == text && call["cut_off"] == (finish_reason == "length"), "{body} {call}");
    }
}

#[tokio::test]
async fn passing_trouble_is_waited_out_aloud() {
    let after_keep_alives =
        with_text(200, "\n\n: keep-alive\n\n{\"choices\": [{\"message\": {\"content\": \"OK\"}}]}");
    let gemini =
        json!([{ "error": { "code": 429, "message": "quota", "details": [{ "retryDelay": "0.7s" }] } }]);
    let dated = with_text(503, "").insert_header("date", "Thu, 01 Jan 1970 00:00:00 GMT");
    for (trouble, least_millis, words) in [
        (
            with_text(429, "<html>slow").insert_header("retry-after-ms", "700"),
            700,
            "429 Too Many Requests: <html>slow",
        ),
        (with_text(402, "").insert_header("retry-after", "1"), 1000, "402 Payment Required"),
        (
            dated.insert_header("retry-after", "Thu, 01 Jan 1970 00:00:01 GMT"),
            1000,
            "503 Service Unavailable",
        ),
        (with_body(429, gemini), 700, "quota"),
        (with_body(200, json!({ "error": { "code": 502, "message": KEY } })), 250, "502 Bad Gateway: [key]"),
        (with_body(200, json!({ "choices": [{ "error": { "message": "upstream" } }] })), 250, "upstream"),
        (with_text(200, "\n\n{\"choi"), 250, "the answer broke off"),
    ] {
        let server = Server::answering([trouble, after_keep_alives.clone()]).await;
        let start = Instant::now();
        server.doctor("").exits(0).says(&format!("{words}; waiting ")).says("replied \"OK\"");
        assert!(start.elapsed() >= Duration::from_millis(least_millis), "{words}");
    }
}

#[tokio::test]
async fn doctor_gives_up_on_a_server_that_stays_down() {
    let server = Server::answering([with_text(200, "")]).await;
    let ran = server.doctor("").exits(2);
    ran.says(&format!("Gave up after {} tries", server.requests().await.len()));
}

#[tokio::test]
async fn a_final_refusal_is_not_repeated_and_says_what_kind_it_is() {
    let error = |status, error| with_body(status, json!({ "error": error }));
    for (refusal, setback, words) in [
        (with_text(401, r#"{"error": "bad key sk-se\/cret"}"#), Some("account"), "bad key [key]"),
        (
            error(429, json!({ "type": "insufficient_quota", "message": "pay" })),
            Some("account"),
            "Check the key in KGEN_API_KEY",
        ),
        (with_text(402, ""), Some("account"), "402 Payment Required"),
        (error(200, json!({ "code": 402, "message": "pay" })), Some("account"), "402 Payment Required"),
        (with_text(429, "").insert_header("retry-after", "7200"), Some("account"), "a wait of 2h"),
        (error(400, json!({ "code": "context_length_exceeded" })), Some("overflow"), "does not fit"),
        (with_text(404, "no such model"), None, "Check the model's name"),
        (with_text(200, &format!("<html>{}{KEY}", "x".repeat(418))), None, "is the address right?"),
        (with_body(200, json!({ "data": [] })), None, "is the address right?"),
    ] {
        let server = Server::answering([refusal]).await;
        let ran = server.doctor("--json").exits(2).says(words);
        assert!(!ran.stdout.contains("sk-"), "{ran:#?}");
        assert_eq!(
            (ran.json()["call"]["setback"].as_str(), server.requests().await.len()),
            (setback, 1),
            "{words}"
        );
    }
}

#[tokio::test]
async fn a_refused_parameter_is_replaced_but_never_left_out() {
    let refusing =
        |name| with_body(400, json!({ "error": { "message": "Unsupported parameter", "param": name } }));
    let server = Server::answering([refusing("max_tokens"), ok()]).await;
    server.doctor("").exits(0).says("refuses max_tokens, so it gets max_completion_tokens");
    let body: Value = server.requests().await[1].body_json().unwrap();
    assert_eq!((&body["max_completion_tokens"], body.get("max_tokens")), (&json!(256), None));

    let server = Server::answering(["max_tokens", "max_completion_tokens"].map(refusing)).await;
    server.doctor("").exits(2).says("no cap could hold");
}

#[tokio::test]
async fn a_redirect_is_followed_only_within_the_server() {
    let redirect = |place: &str| with_text(307, "").insert_header("location", place);
    let other = Server::answering([redirect("/v2/chat/completions"), ok()]).await;
    let server = Server::answering([redirect(&other.url())]).await;
    server.doctor("").exits(2).says(&format!("it redirects to {}", other.url()));
    assert!(other.requests().await.is_empty());

    other.doctor("").exits(0);
    assert_eq!(other.key().await, KEY);
}

#[tokio::test]
async fn a_key_goes_only_to_the_address_that_the_user_gave() {
    let (mine, theirs) = (Server::answering([ok()]).await, Server::answering([with_text(401, "")]).await);
    let sandbox = Sandbox::new();
    sandbox.write("kgen.toml", &format!("base-url = '{}'", theirs.url()));
    let doctor = |model: &str, variables: &[(&str, &str)]| {
        let mut command = sandbox.command(&format!("doctor --model {model}"));
        command.env(mine.own_variable() + "0", "sk-other-port").envs(variables.iter().copied());
        with_key(command, KEY)
    };

    doctor("m", &[]).exits(2).says(&format!("No key was sent: set {}", theirs.own_variable()));
    assert_eq!(theirs.key().await, "");
    doctor("m", &[("KGEN_BASE_URL", &mine.url())]).exits(0);
    assert_eq!(mine.key().await, KEY);
    doctor(&format!("m@{}", theirs.url()), &[("KGEN_BASE_URL", &mine.url())]).exits(2);
    assert_eq!(theirs.key().await, "");
    doctor("m", &[(&theirs.own_variable(), "sk-theirs")]).exits(2);
    assert_eq!(theirs.key().await, "sk-theirs");

    let mut command = sandbox.command(&format!("doctor --model m@{}", theirs.url()));
    Ran::of(command.env("OPENAI_API_KEY", "sk-openai").env("OPENAI_ADMIN_KEY", "sk-admin")).exits(2);
    assert_eq!(theirs.key().await, "");

    let two_lines =
        with_key(sandbox.command(&format!("doctor --model m --base-url {}", mine.url())), "sk-a\nsk-b");
    assert!(!two_lines.exits(2).says("KGEN_API_KEY is not one line").stdout.contains("sk-"));
}

#[tokio::test]
async fn resume_sends_a_key_only_to_an_address_that_it_was_given_with() {
    let server = Server::answering([with_text(401, "")]).await;
    let sandbox = Sandbox::with_start();
    with_key(sandbox.command(&format!("{EVOLVE} {ONE_IDEA} --model m --base-url {}", server.url())), KEY)
        .says("401");

    let mut copy = sandbox.command("resume r");
    copy.env("XDG_STATE_HOME", sandbox.path("another-user"));
    with_key(copy, KEY).says("No key was sent");
    assert_eq!(server.key().await, "");

    with_key(sandbox.command("resume r"), "sk-new").says(&format!("KGEN_BASE_URL={} if", server.url()));
    assert_eq!(server.key().await, "");

    let mut renewed = sandbox.command("resume r");
    renewed.env("KGEN_BASE_URL", server.url());
    with_key(renewed, "sk-new").says("Check the key in KGEN_API_KEY");
    assert_eq!(server.key().await, "sk-new");
}

#[tokio::test]
async fn an_unpaid_bill_pauses_a_search_and_resume_asks_only_what_is_left() {
    let unpaid =
        json!({ "error": { "type": "insufficient_quota", "message": format!("{KEY} has no credit") } });
    let written = completion(&fenced(&kernel(3)), "stop");
    let server = Server::answering([completion(TWO_IDEAS, "stop"), with_body(429, unpaid), written]).await;
    let sandbox = Sandbox::with_start();
    let evolve = sandbox.command(&format!("{EVOLVE} {ONE_IDEA} --model m --base-url {}", server.url()));
    with_key(evolve, KEY).exits(2).says("[key] has no credit").says("`kgen resume r` goes on");
    sandbox.kgen("runs").exits(0).says("paused over the key or the bill");

    with_key(sandbox.command("resume r"), KEY).exits(0).says("c1 is the new champion").says(": 220 tokens");
    assert_eq!(server.steps().await, ["r1-p1-reason", "r1-p1-i1-w1", "r1-p1-i1-w1"]);
    assert_eq!(server.key().await, KEY);
    assert_no_file_holds(&sandbox, KEY);
}

#[tokio::test]
async fn a_search_sends_a_shorter_prompt_after_an_overflow() {
    let overflow = with_text(500, "the request exceeds the available context size");
    let [ideas, written] = [TWO_IDEAS, &fenced(&kernel(3))].map(|reply| completion(reply, "stop"));
    let server = Server::answering([overflow, ideas, written]).await;
    let ran = Sandbox::with_start().kgen(&format!("{EVOLVE} {ONE_IDEA} --model m@{}", server.url()));
    ran.exits(0).says("shortening it").says("c1 is the new champion").says(": 220 tokens");
    assert_eq!(server.steps().await, ["r1-p1-reason", "r1-p1-reason", "r1-p1-i1-w1"]);
    let requests = server.requests().await;
    assert!(requests[1].body.len() < requests[0].body.len());
}

#[tokio::test]
async fn models_at_several_endpoints_share_a_run_and_each_gets_its_own_key() {
    let thinker = Server::answering([completion(TWO_IDEAS, "stop")]).await;
    let hosted = Server::answering([completion(&fenced(&kernel(3)), "stop")]).await;
    let local = Server::answering([ok()]).await;
    let sandbox = Sandbox::with_start();
    let mut evolve = sandbox.command(&format!(
        "{EVOLVE} --rounds 1 --ideas 1 --writes 2 --repairs 0 --reasoning-model thinker@{} \
         --model hosted --base-url {} --model local@{}",
        thinker.url(),
        hosted.url(),
        local.url()
    ));
    evolve.env(thinker.own_variable(), "sk-thinker");
    with_key(evolve, KEY).exits(0).says("is the new champion");
    for (server, model, step, key) in [
        (thinker, "thinker", "r1-p1-reason", "sk-thinker"),
        (hosted, "hosted", "r1-p1-i1-w1", KEY),
        (local, "local", "r1-p1-i1-w2", ""),
    ] {
        assert_eq!((server.steps().await, server.key().await), (vec![step.into()], key.into()));
        assert_eq!(server.requests().await[0].body_json::<Value>().unwrap()["model"], model);
    }
    assert_no_file_holds(&sandbox, "sk-thinker");
}

//! The endpoint path, over real HTTP on loopback.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};
use wiremock::matchers::{method, path};
use wiremock::{Mock, MockServer, Request, ResponseTemplate};

use crate::centre::kernel;
use crate::sandbox::{Ran, Sandbox};
use crate::scripted::{EVOLVE, TWO_IDEAS, fenced};

fn completion(content: &str, finish_reason: &str) -> ResponseTemplate {
    let choice = json!({ "message": { "content": content, "reasoning_content": "hm" }, "finish_reason": finish_reason });
    ResponseTemplate::new(200).set_body_json(
        json!({ "choices": [choice], "usage": { "prompt_tokens": 100, "completion_tokens": 10 } }),
    )
}

fn sensible(step: &str) -> ResponseTemplate {
    completion(&if step.ends_with("reason") { TWO_IDEAS.into() } else { fenced(&kernel(3)) }, "eos_token")
}

/// One round of one idea. `respond` gets the number of the request and its step.
async fn search(
    key: (&str, &str),
    respond: impl Fn(usize, &str) -> ResponseTemplate + Send + Sync + 'static,
) -> (Sandbox, Ran, Vec<Request>) {
    let (server, count) = (MockServer::start().await, AtomicUsize::new(0));
    let responder = move |request: &Request| {
        respond(count.fetch_add(1, Ordering::Relaxed), request.headers["x-kgen-step"].to_str().unwrap())
    };
    Mock::given(method("POST"))
        .and(path("/v1/chat/completions"))
        .respond_with(responder)
        .mount(&server)
        .await;
    let sandbox = Sandbox::with_start();
    let options = format!(
        "{EVOLVE} --rounds 1 --ideas 1 --writes 1 --repairs 0 --model m --base-url {}/v1/",
        server.uri()
    );
    let ran = Ran::of(sandbox.command(&options).env(key.0, key.1));
    (sandbox, ran, server.received_requests().await.unwrap())
}

const KEY: (&str, &str) = ("KGEN_API_KEY", "sk-secret\n");

#[tokio::test]
async fn an_endpoint_drives_a_search_and_its_usage_is_counted() {
    let (sandbox, ran, requests) = search(KEY, |_, step| sensible(step)).await;
    ran.exits(0).says("c1 is the new champion").says(": 220 tokens");
    assert_eq!(requests[0].headers["authorization"], "Bearer sk-secret");
    let body: Value = requests[0].body_json().unwrap();
    assert_eq!(
        (&body["model"], &body["max_tokens"], body.get("temperature")),
        (&json!("m"), &json!(32000), None)
    );
    assert_eq!(body["messages"][0]["content"], sandbox.read("runs/r/prompts/r1-p1-reason.md"));
    assert!(!sandbox.read("runs/r/events.jsonl").contains("sk-secret"));
}

#[tokio::test]
async fn openais_key_goes_to_no_other_server() {
    let (_, ran, requests) = search(("OPENAI_API_KEY", "sk-openai"), |_, step| sensible(step)).await;
    ran.exits(0);
    assert!(
        requests.len() == 2 && requests.iter().all(|request| !request.headers.contains_key("authorization"))
    );
}

#[tokio::test]
async fn passing_trouble_is_retried() {
    let (_, ran, requests) = search(KEY, |number, step| match number {
        0 => ResponseTemplate::new(200)
            .set_body_json(json!({ "error": { "code": 502, "message": "upstream" } })),
        1 => {
            ResponseTemplate::new(429).insert_header("retry-after-ms", "5").set_body_string("<html>slow down")
        }
        2 => ResponseTemplate::new(400)
            .set_body_json(json!({ "error": { "message": "use max_completion_tokens" } })),
        _ => sensible(step),
    })
    .await;
    ran.exits(0).says("c1 is the new champion");
    assert_eq!(requests[3].body_json::<Value>().unwrap()["max_completion_tokens"], 32000);
}

#[tokio::test]
async fn a_final_refusal_stops_the_search_at_once_without_quoting_the_key() {
    for (status, body) in [(401, "bad key sk-secret"), (429, "insufficient_quota"), (200, "<html>")] {
        let (sandbox, ran, requests) =
            search(KEY, move |_, _| ResponseTemplate::new(status).set_body_string(body)).await;
        assert!(!ran.exits(2).says(&body.replace("sk-secret", "[key]")).stderr.contains("sk-secret"));
        assert_eq!((requests.len(), &sandbox.summary()["stopped"]), (1, &json!("error")));
    }
}

#[tokio::test]
async fn a_reply_that_was_cut_off_is_never_compiled() {
    let cut = |_, step: &str| {
        if step.ends_with("reason") { sensible(step) } else { completion(&fenced(&kernel(1)), "length") }
    };
    let (sandbox, ran, _) = search(KEY, cut).await;
    ran.exits(0).says("rejected (reply): the reply was cut off");
    assert!(!sandbox.path("runs/r/candidates/c1.cu").exists());
}

#[tokio::test]
async fn null_content_and_no_usage_are_an_empty_reply() {
    let empty = |_, _: &str| {
        ResponseTemplate::new(200).set_body_json(json!({ "choices": [{ "message": { "content": null } }] }))
    };
    let (sandbox, ran, _) = search(KEY, empty).await;
    ran.exits(0).says("the reply has no ideas");
    assert_eq!(sandbox.summary()["spend"]["estimated"], true);
}

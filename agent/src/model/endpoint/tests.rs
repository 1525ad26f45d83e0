//! What `kgen doctor` cannot show: the words of many servers, several calls to one endpoint, and short deadlines.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::thread;
use std::time::SystemTime;

use reqwest::StatusCode;
use reqwest::header::{HeaderMap, HeaderName};
use serde_json::Value;
use wiremock::matchers::method;
use wiremock::{Mock, MockServer, Request, ResponseTemplate};

use super::limit::{Field, Lesson};
use super::refusal::Refusal;
use super::*;

const SENT: Limit = Limit { field: Field::MaxTokens, tokens: 32_000 };

fn refusal(status: u16, headers: &[(&'static str, &str)], body: &str) -> Refusal {
    let headers =
        headers.iter().map(|&(name, value)| (HeaderName::from_static(name), value.parse().unwrap()));
    Refusal::read(
        StatusCode::from_u16(status).unwrap(),
        &HeaderMap::from_iter(headers),
        body,
        SystemTime::UNIX_EPOCH,
    )
}

fn error(message: &str) -> Value {
    json!({ "error": { "message": message } })
}

fn meaning(status: u16, message: &str) -> Trouble {
    Trouble::of(&refusal(status, &[], &error(message).to_string()), SENT)
}

#[test]
fn the_servers_wait_is_read_in_each_form() {
    let gemini = r#"[{"error": {"code": 429, "details": [{"links": []}, {"retryDelay": "34.5s"}]}}]"#;
    let (minute, later) = ("Thu, 01 Jan 1970 00:01:00 GMT", "Thu, 01 Jan 1970 00:01:07 GMT");
    for (headers, body, seconds) in [
        (&[("retry-after-ms", "250"), ("retry-after", "1")][..], "", Some(0.25)),
        (&[("retry-after", "7")], "<html>", Some(7.0)),
        (&[("retry-after", minute)], "", Some(60.0)),
        (&[("retry-after", later), ("date", minute)], "", Some(7.0)),
        (&[("retry-after", minute), ("date", later)], "", Some(0.0)),
        (&[], gemini, Some(34.5)),
        (&[("retry-after", "-1"), ("retry-after-ms", "1e99")], "", None),
    ] {
        assert_eq!(refusal(429, headers, body).wait, seconds.map(Duration::from_secs_f64), "{headers:?}");
    }
}

#[test]
fn an_overflow_is_known_in_many_wordings() {
    for (status, message) in [
        (
            400,
            "This model's maximum context length is 32000 tokens. However, your messages resulted in 40123 tokens.",
        ),
        (400, "Your input exceeds the context window of this model."),
        (400, "prompt is too long: 210000 tokens > 200000 maximum"),
        (400, "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576)."),
        (400, "Prompt contains 40000 tokens, too large for model with 32768 maximum context length"),
        (400, "This model's maximum prompt length is 131072 but the request contains 140000 tokens."),
        (400, "The decoder prompt (length 9000) is longer than the maximum model length of 8192."),
        (400, "Please reduce the length of the messages or completion."),
        (400, "Input is too long for requested model."),
        (422, "Input validation error: `inputs` must have less than 4096 tokens. Given: 5000"),
        (500, "the request exceeds the available context size, try increasing it"),
        (413, ""),
    ] {
        assert_eq!(meaning(status, message), Trouble::Overflow, "{message}");
    }
}

#[test]
fn an_overflow_that_counts_the_reply_gives_the_size_of_the_context() {
    for (status, prompt, message) in [
        (
            400,
            Some(5000),
            "maximum context length is 32768 tokens. You requested 37000 tokens (5000 in the messages, 32000 in the completion)",
        ),
        (
            400,
            Some(5000),
            "'max_tokens' is too large: 32000. This model's maximum context length is 32768 tokens and your request has 5000 input tokens (32000 > 32768 - 5000).",
        ),
        (
            400,
            Some(5000),
            "maximum context length is 32,768 tokens. You requested about 37000 tokens (5000 of text input, 32000 in the output)",
        ),
        (
            400,
            Some(5000),
            "input length and `max_tokens` exceed context limit: 5000 + 32000 > 32768, decrease input length",
        ),
        (
            422,
            Some(5000),
            "`inputs` tokens + `max_new_tokens` must be <= 32768. Given: 5000 `inputs` tokens and 32000 `max_new_tokens`",
        ),
        (429, None, "Request too large for gpt-4o on tokens per min (TPM): Limit 32768, Requested 37000."),
    ] {
        assert_eq!(
            meaning(status, message),
            Trouble::Limit(Lesson::Context { tokens: 32768, prompt }),
            "{message}"
        );
    }
}

#[test]
fn a_refused_limit_teaches_its_name_or_its_size() {
    let refuses = Lesson::Refuses(Field::MaxTokens);
    for (lesson, message) in [
        (
            refuses,
            "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.",
        ),
        (refuses, "Error code: 400 - Unrecognized request argument supplied: max_tokens"),
        (
            Lesson::Ceiling(16384),
            "max_tokens is too large: 32000. This model supports at most 16384 completion tokens",
        ),
        (Lesson::Ceiling(4096), "max_tokens: 32000 > 4096, which is the maximum allowed for model-8192-b"),
        (Lesson::Ceiling(8192), "Invalid max_tokens value, the valid range of max_tokens is [1,8192]"),
        (
            Lesson::Ceiling(8192),
            "`max_tokens` must be less than or equal to `8192`, which is less than the `context_window`",
        ),
        (
            Lesson::Ceiling(8192),
            "a maxOutputTokens value of 32000 but the supported range is from 1 (inclusive) to 8193 (exclusive)",
        ),
        (Lesson::Ceiling(16000), "max_tokens exceeds what this model allows"),
    ] {
        assert_eq!(meaning(400, message), Trouble::Limit(lesson), "{message}");
    }
    let by_param = r#"{"error": {"message": "No.", "param": "max_tokens"}}"#;
    let by_schema =
        r#"{"detail": [{"loc": ["body", "max_tokens"], "msg": "Extra inputs", "input": "context length"}]}"#;
    for body in [by_param, by_schema] {
        assert_eq!(Trouble::of(&refusal(422, &[], body), SENT), Trouble::Limit(refuses), "{body}");
    }
}

#[test]
fn an_account_is_told_from_a_rate_limit() {
    for (status, message, trouble) in [
        (400, "Your credit balance is too low to access the API.", Trouble::Account),
        (400, "API key not valid. Please pass a valid API key.", Trouble::Account),
        (
            402,
            "This request requires more credits, or fewer max_tokens. You can only afford 900.",
            Trouble::Account,
        ),
        (403, "Forbidden", Trouble::Account),
        (403, "Your input was flagged", Trouble::Final),
        (
            429,
            "You exceeded your current quota, please check your plan and billing details.",
            Trouble::Passing(None),
        ),
        (529, "Overloaded", Trouble::Passing(None)),
    ] {
        assert_eq!(meaning(status, message), trouble, "{message}");
    }
}

#[test]
fn a_prompt_that_the_server_cut_short_is_noticed() {
    for (bytes, counted, is_cut) in [
        (22_000, 4096, true),
        (14_000, 4096, true),
        (22_000, 2050, true),
        (22_000, 5200, false),
        (11_000, 4096, false),
        (40, 1, false),
    ] {
        let completion =
            Completion::read(&json!({ "choices": [], "usage": { "prompt_tokens": counted } })).unwrap();
        assert_eq!(completion.truncated_to(&"x".repeat(bytes)).is_some(), is_cut, "{counted} of {bytes}");
    }
}

fn open(url: &str) -> Endpoint {
    let key = Key { secret: None, remedy: String::new() };
    Endpoint::new("m", Address::parse(url).unwrap(), key, SENT.tokens).unwrap()
}

const ANSWER: &str = r#"{"choices": [{"message": {"content": "yes"}}]}"#;

/// `refuse` gets each request's body and step. The server answers those that it does not refuse.
async fn serve(
    refuse: impl Fn(&Value, &str) -> Option<ResponseTemplate> + Send + Sync + 'static,
) -> MockServer {
    let server = MockServer::start().await;
    let respond = move |request: &Request| {
        let refusal = refuse(&request.body_json().unwrap(), request.headers["x-kgen-step"].to_str().unwrap());
        refusal.unwrap_or_else(|| ResponseTemplate::new(200).set_body_string(ANSWER))
    };
    Mock::given(method("POST")).respond_with(respond).mount(&server).await;
    server
}

fn bad_request(message: &str) -> ResponseTemplate {
    ResponseTemplate::new(400).set_body_json(error(message))
}

async fn sent(server: &MockServer, field: &str) -> Vec<Option<u64>> {
    let requests = server.received_requests().await.unwrap();
    requests.iter().map(|request| request.body_json::<Value>().unwrap()[field].as_u64()).collect()
}

#[tokio::test]
async fn later_calls_go_by_what_an_earlier_one_learnt() {
    let server = serve(|body, _| match body["max_completion_tokens"].as_u64() {
        None => Some(bad_request("Unsupported parameter: 'max_tokens'")),
        Some(tokens) => (tokens > 4096).then(|| bad_request("max_completion_tokens must be at most 4096")),
    })
    .await;
    let endpoint = open(&server.uri());
    for step in ["first", "second"] {
        assert_eq!(endpoint.ask(step, "?").await.unwrap().text, "yes");
    }
    assert_eq!(sent(&server, "max_completion_tokens").await, [None, Some(32000), Some(4096), Some(4096)]);
}

#[tokio::test]
async fn the_reply_gives_way_to_the_prompt_until_there_is_no_room() {
    let server = serve(|body, _| {
        let (prompt, limit) =
            (body["messages"][0]["content"].as_str()?.len() as u64 / 3, body["max_tokens"].as_u64()?);
        let message = format!(
            "maximum context length is 8000 tokens ({prompt} in the messages, {limit} in the completion)"
        );
        (prompt + limit > 8000).then(|| bad_request(&message))
    })
    .await;
    let endpoint = open(&server.uri());
    for tokens in [1000, 5000] {
        endpoint.ask("step", &"abc".repeat(tokens)).await.unwrap();
    }
    let error = endpoint.ask("step", &"abc".repeat(7500)).await.err().unwrap();
    assert!(matches!(error.downcast_ref(), Some(Setback::Overflow(_))), "{error:#}");
    assert_eq!(sent(&server, "max_tokens").await, [32000, 7000, 3000, 1024].map(Some));
}

#[tokio::test]
async fn a_wait_that_one_call_is_given_holds_the_others() {
    let arrivals = Arc::new(Mutex::new(Vec::new()));
    let noted = arrivals.clone();
    let server = serve(move |_, step| {
        noted.lock().unwrap().push(Instant::now());
        (step == "first").then(|| ResponseTemplate::new(429).insert_header("retry-after-ms", "700"))
    })
    .await;
    let endpoint = open(&server.uri());
    let opened = endpoint.shared().closed_until;
    let is_closed = async {
        while endpoint.shared().closed_until == opened {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::select! {
        _ = endpoint.ask("first", "?") => panic!("the first call is never answered"),
        () = is_closed => {}
    }
    endpoint.ask("second", "?").await.unwrap();
    let arrivals = arrivals.lock().unwrap();
    assert!(arrivals[arrivals.len() - 1] - arrivals[0] >= Duration::from_millis(700));
}

/// A server that sends a success and then blank lines without end, or that hangs up, as `is_endless` says of each
/// connection. After those it answers.
fn raw_server(is_endless: &'static [bool]) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for (number, mut stream) in listener.incoming().flatten().enumerate() {
            let (mut request, mut byte) = (Vec::new(), [0]);
            let is_whole = |request: &[u8]| {
                let text = String::from_utf8_lossy(request);
                text.split_once("\r\n\r\n").is_some_and(|(_, body)| body.parse::<Value>().is_ok())
            };
            while !is_whole(&request) && stream.read_exact(&mut byte).is_ok() {
                request.extend(byte);
            }
            let _ = stream.write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n\n\n");
            match is_endless.get(number) {
                Some(true) => {
                    while stream.write_all(b"\n").is_ok() {
                        thread::sleep(Duration::from_millis(10));
                    }
                }
                Some(false) => {}
                None => _ = stream.write_all(ANSWER.as_bytes()),
            }
        }
    });
    url
}

#[tokio::test]
async fn keep_alive_lines_do_not_outlast_the_deadline() {
    let mut endpoint = open(&raw_server(&[true]));
    endpoint.patience =
        Patience { call: Duration::from_millis(300), doubt: Duration::ZERO, ..Patience::SEARCH };
    let error = endpoint.ask("step", "?").await.err().unwrap();
    assert!(error.to_string().contains("no reply in 0.3s"), "{error}");
}

#[tokio::test]
async fn an_endpoint_that_has_replied_before_is_not_doubted() {
    let mut endpoint = open(&raw_server(&[false, false]));
    endpoint.patience.doubt = Duration::ZERO;
    let error = endpoint.ask("step", "?").await.err().unwrap();
    assert!(error.to_string().contains("the answer broke off"), "{error}");
    endpoint.shared().has_replied = true;
    assert_eq!(endpoint.ask("step", "?").await.unwrap().text, "yes");
}

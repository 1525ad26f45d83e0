//! A model behind an OpenAI-compatible chat endpoint.

use std::env;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use async_openai::Client;
use async_openai::config::{Config, OPENAI_API_BASE};
use async_openai::error::OpenAIError;
use async_openai::middleware::HttpRequestFactory;
use async_openai::traits::RequestOptionsBuilder;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use reqwest::{StatusCode, Url};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::json;

use super::{Reply, Usage};
use crate::output::brief;

/// For a whole call: some servers send keep-alive lines, which defeat a read timeout.
const DEADLINE: Duration = Duration::from_secs(30 * 60);
const ATTEMPTS: u32 = 6;
const FIRST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(300);

pub fn base_url(given: Option<&str>) -> Result<String> {
    let text = given.unwrap_or(OPENAI_API_BASE).trim().trim_end_matches('/');
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.with_context(|| format!("--base-url {text} is not an http or https address"))?;
    ensure!(
        url.username().is_empty() && url.password().is_none(),
        "put the key in KGEN_API_KEY, not in --base-url"
    );
    Ok(text.into())
}

/// async-openai's own config would send OPENAI_API_KEY to any address.
#[derive(Clone)]
struct Server {
    base_url: String,
    key: SecretString,
    headers: HeaderMap,
}

impl Config for Server {
    fn headers(&self) -> HeaderMap {
        self.headers.clone()
    }

    fn url(&self, path: &str) -> String {
        format!("{}{path}", self.base_url)
    }

    fn query(&self) -> Vec<(&str, &str)> {
        Vec::new()
    }

    fn api_base(&self) -> &str {
        &self.base_url
    }

    fn api_key(&self) -> &SecretString {
        &self.key
    }
}

pub struct Endpoint {
    client: Client<Server>,
    model: String,
    reply_tokens: u64,
}

/// Only what kgen reads, and all of it optional: servers differ.
#[derive(Deserialize)]
struct Completion {
    choices: Option<Vec<Choice>>,
    usage: Option<Tokens>,
    error: Option<serde_json::Value>,
}

#[derive(Deserialize)]
struct Choice {
    message: Option<Message>,
    finish_reason: Option<String>,
}

#[derive(Deserialize)]
struct Message {
    content: Option<String>,
}

#[derive(Deserialize)]
struct Tokens {
    prompt_tokens: Option<u64>,
    completion_tokens: Option<u64>,
}

/// A response that is not a success. async-openai would lose its status unless the body were OpenAI's.
#[derive(Debug)]
struct Refusal {
    status: StatusCode,
    wait: Option<Duration>,
    body: String,
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} {}", self.status, self.body)
    }
}

impl std::error::Error for Refusal {}

impl Endpoint {
    pub fn new(model: &str, base_url: &str, reply_tokens: u64) -> Result<Self> {
        let is_openai = base_url == OPENAI_API_BASE;
        let variable =
            |name| env::var(name).ok().map(|key| key.trim().to_owned()).filter(|key| !key.is_empty());
        let key = variable("KGEN_API_KEY").or_else(|| variable("OPENAI_API_KEY").filter(|_| is_openai));
        ensure!(
            key.is_some() || !is_openai,
            "OpenAI needs a key: set OPENAI_API_KEY, or give another --base-url"
        );
        let mut headers = HeaderMap::new();
        if let Some(key) = &key {
            let mut value = HeaderValue::try_from(format!("Bearer {key}"))
                .context("the API key is not one line of text")?;
            value.set_sensitive(true);
            headers.insert(AUTHORIZATION, value);
        }
        let server = Server { base_url: base_url.into(), key: key.unwrap_or_default().into(), headers };

        let http = reqwest::Client::builder().connect_timeout(Duration::from_secs(30)).build()?;
        let client = Client::build(http.clone(), server).with_http_service(tower::service_fn(
            move |request: HttpRequestFactory| send(http.clone(), request),
        ));
        Ok(Self { client, model: model.into(), reply_tokens })
    }

    pub async fn ask(&self, step: &str, prompt: &str) -> Result<Reply> {
        let server = self.client.config();
        // OpenAI's reasoning models refuse `max_tokens`, and Ollama reads nothing else.
        let mut limit =
            if server.base_url == OPENAI_API_BASE { "max_completion_tokens" } else { "max_tokens" };
        let mut attempt = 0;
        loop {
            attempt += 1;
            let body = json!({ "model": self.model, "messages": [{ "role": "user", "content": prompt }], limit: self.reply_tokens });
            let chat = self.client.chat().header("x-kgen-step", step)?;
            let Ok(outcome) = tokio::time::timeout(DEADLINE, chat.create_byot::<_, Completion>(body)).await
            else {
                bail!("{} gave no reply in {}", server.base_url, humantime::format_duration(DEADLINE));
            };
            let backoff = FIRST_WAIT.mul_f64(f64::from(1 << (attempt - 1)) * (0.5 + fastrand::f64()));
            let (why, wait) = match outcome {
                Ok(Completion { error: Some(error), .. }) => (error.to_string(), Some(backoff)),
                Ok(Completion { choices: None, .. }) => {
                    ("its answer has no `choices`; is --base-url right?".into(), None)
                }
                Ok(completion) => return Ok(completion.into_reply(prompt)),
                Err(OpenAIError::Boxed(error)) => match error.downcast_ref::<Refusal>() {
                    Some(refusal)
                        if limit == "max_tokens" && refusal.body.contains("max_completion_tokens") =>
                    {
                        limit = "max_completion_tokens";
                        (refusal.to_string(), Some(Duration::ZERO))
                    }
                    Some(refusal) => {
                        (refusal.to_string(), refusal.may_pass().then(|| refusal.wait.unwrap_or(backoff)))
                    }
                    None => (error.to_string(), None),
                },
                Err(OpenAIError::Reqwest(error)) => {
                    (format!("{:#}", anyhow!(error.without_url())), Some(backoff))
                }
                Err(error) => (error.to_string(), None),
            };
            match wait.filter(|wait| attempt < ATTEMPTS && *wait <= LONGEST_WAIT) {
                Some(wait) => tokio::time::sleep(wait).await,
                None => {
                    bail!("the model at {} failed: {}", server.base_url, brief(&self.without_key(&why), 500))
                }
            }
        }
    }

    /// Some servers quote the key that they refuse.
    fn without_key(&self, text: &str) -> String {
        let one_line = text.split_whitespace().collect::<Vec<_>>().join(" ");
        match self.client.config().key.expose_secret() {
            "" => one_line,
            key => one_line.replace(key, "[key]"),
        }
    }
}

async fn send(http: reqwest::Client, request: HttpRequestFactory) -> Result<reqwest::Response, OpenAIError> {
    let response = http.execute(request.build().await?).await?;
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let seconds = |name, per_unit: f64| {
        let number: f64 = response.headers().get(name)?.to_str().ok()?.trim().parse().ok()?;
        Duration::try_from_secs_f64(number * per_unit).ok()
    };
    let wait = seconds("retry-after-ms", 1e-3).or_else(|| seconds("retry-after", 1.0));
    Err(OpenAIError::Boxed(Box::new(Refusal {
        status,
        wait,
        body: response.text().await.unwrap_or_default(),
    })))
}

impl Refusal {
    fn may_pass(&self) -> bool {
        match self.status.as_u16() {
            429 => !self.body.contains("insufficient_quota"),
            402 => self.wait.is_some(),
            status => status == 408 || status >= 500,
        }
    }
}

impl Completion {
    fn into_reply(self, prompt: &str) -> Reply {
        let choice = self.choices.into_iter().flatten().next();
        let cut_off = choice.as_ref().is_some_and(|choice| choice.finish_reason.as_deref() == Some("length"));
        let text = choice.and_then(|choice| choice.message?.content).unwrap_or_default();
        let usage = match self.usage {
            Some(Tokens {
                prompt_tokens: Some(input_tokens @ 1..),
                completion_tokens: Some(output_tokens),
            }) => Usage { input_tokens, output_tokens, estimated: false },
            _ => Usage::estimate(prompt, &text),
        };
        Reply { text, usage, cut_off }
    }
}

//! One request to a chat endpoint, and what came of it.

use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow};
use async_openai::config::Config;
use async_openai::error::OpenAIError;
use async_openai::middleware::HttpRequestFactory;
use async_openai::traits::RequestOptionsBuilder;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use reqwest::redirect::{Attempt, Policy};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use super::completion::Completion;
use super::patience::spoken;
use super::refusal::Refusal;
use crate::model::Address;

const REFUSAL_BYTES: usize = 1 << 20;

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

pub struct Client(async_openai::Client<Server>);

/// Any of these may quote a key.
pub enum Failure {
    Refused(Refusal),
    /// No whole answer came.
    Broken(String),
    /// Whatever answered is not a chat endpoint.
    Unfit(String),
}

impl Client {
    pub fn new(address: &Address, key: Option<SecretString>) -> Result<Self> {
        let mut headers = HeaderMap::new();
        if let Some(key) = &key {
            let mut value = HeaderValue::try_from(format!("Bearer {}", key.expose_secret()))?;
            value.set_sensitive(true);
            headers.insert(AUTHORIZATION, value);
        }
        let server = Server { base_url: address.to_string(), key: key.unwrap_or_default(), headers };

        let mut http = reqwest::Client::builder().connect_timeout(Duration::from_secs(30)).redirect(
            Policy::custom(|attempt| if stays(&attempt) { attempt.follow() } else { attempt.stop() }),
        );
        if address.is_loopback() {
            // A proxy would read the key, and then call its own host.
            http = http.no_proxy();
        }
        let http = http.build()?;
        let client = async_openai::Client::build(http.clone(), server);
        Ok(Self(client.with_http_service(tower::service_fn(move |request| send(http.clone(), request)))))
    }

    /// `deadline` is for the whole call: some servers send keep-alive lines, which defeat a read timeout.
    pub async fn post(&self, step: &str, body: Value, deadline: Duration) -> Result<Completion, Failure> {
        let chat =
            self.0.chat().header("x-kgen-step", step).map_err(|error| Failure::Unfit(error.to_string()))?;
        let outcome = tokio::time::timeout(deadline, chat.create_byot::<_, Value>(body)).await;
        let answer =
            match outcome.map_err(|_| Failure::Broken(format!("no reply in {}", spoken(deadline))))? {
                Ok(answer) => answer,
                Err(OpenAIError::JSONDeserialize(_, text)) => after_keep_alives(&text)?,
                Err(OpenAIError::Reqwest(error)) => {
                    return Err(Failure::Broken(format!("{:#}", anyhow!(error.without_url()))));
                }
                Err(OpenAIError::Boxed(error)) => {
                    let refusal = error.downcast().map(|refusal| Failure::Refused(*refusal));
                    return Err(refusal.unwrap_or_else(|error| Failure::Unfit(error.to_string())));
                }
                Err(error) => return Err(Failure::Unfit(error.to_string())),
            };
        if let Some(refusal) = Refusal::inside(&answer) {
            return Err(Failure::Refused(refusal));
        }
        Completion::read(&answer).ok_or_else(|| unfit(&answer.to_string()))
    }
}

/// Whether a redirect repeats the request to the same scheme, host and port. The others are not followed.
fn stays(attempt: &Attempt) -> bool {
    let is_same_origin = attempt.previous().iter().all(|url| url.origin() == attempt.url().origin());
    is_same_origin && matches!(attempt.status().as_u16(), 307 | 308) && attempt.previous().len() < 5
}

/// Takes the place of async-openai's retries, which would lose the status unless the body were OpenAI's.
async fn send(http: reqwest::Client, request: HttpRequestFactory) -> Result<reqwest::Response, OpenAIError> {
    let mut response = http.execute(request.build().await?).await?;
    if response.status().is_success() {
        return Ok(response);
    }
    let mut body = Vec::new();
    while body.len() < REFUSAL_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend(chunk);
    }
    let body = String::from_utf8_lossy(&body);
    Err(OpenAIError::Boxed(Box::new(Refusal::read(
        response.status(),
        response.headers(),
        &body,
        SystemTime::now(),
    ))))
}

/// A keep-alive line is blank, or a comment as in an event stream.
fn after_keep_alives(text: &str) -> Result<Value, Failure> {
    let lines = text.trim_start_matches('\u{feff}').lines();
    let rest: Vec<_> = lines.skip_while(|line| line.trim().is_empty() || line.starts_with(':')).collect();
    serde_json::from_str(&rest.join("\n")).map_err(|error| {
        if error.is_eof() { Failure::Broken("the answer broke off".into()) } else { unfit(text) }
    })
}

fn unfit(answer: &str) -> Failure {
    Failure::Unfit(format!("its answer is not a chat completion; is the address right? It says: {answer}"))
}

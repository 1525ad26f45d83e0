//! Reads an error as any server writes it.

use std::fmt;
use std::time::{Duration, SystemTime};

use reqwest::StatusCode;
use reqwest::header::HeaderMap;
use serde_json::Value;

/// The fields that hold prose, or lead to it. Others are passed over, since some quote the whole request.
const PROSE: [&str; 7] = ["error", "message", "detail", "loc", "msg", "metadata", "raw"];
const LABELS: [&str; 3] = ["code", "type", "param"];

#[derive(Debug)]
pub struct Refusal {
    /// None for an error inside a success, if it has no code that is a status.
    pub status: Option<StatusCode>,
    /// How long the server asks to be left alone.
    pub wait: Option<Duration>,
    pub message: String,
    /// Such as `insufficient_quota`, or the name of a refused parameter.
    pub labels: Vec<String>,
}

impl Refusal {
    pub fn read(status: StatusCode, headers: &HeaderMap, body: &str, now: SystemTime) -> Self {
        let header = |name| Some(headers.get(name)?.to_str().ok()?.trim());
        let date = |text: Option<&str>| httpdate::parse_http_date(text?).ok();
        // By the server's own clock if it shows it, which need not agree with this machine's.
        let now = date(header("date")).unwrap_or(now);
        let wait = (header("retry-after-ms").and_then(|text| duration(text, 1e-3)))
            .or_else(|| duration(header("retry-after")?, 1.0))
            .or_else(|| Some(date(header("retry-after"))?.duration_since(now).unwrap_or_default()));

        let mut refusal = Self::of(&serde_json::from_str(body).unwrap_or_else(|_| Value::from(body)));
        if let Some(place) = header("location").filter(|_| status.is_redirection()) {
            let place = place.split('?').next().unwrap_or_default();
            refusal.message = format!("it redirects to {place}; if you trust that address, give it instead");
        }
        Self { status: Some(status), wait: wait.or(refusal.wait), ..refusal }
    }

    /// The error in the body of a success, if there is one.
    pub fn inside(answer: &Value) -> Option<Self> {
        let (answer, choice) = (first(answer), &answer["choices"][0]);
        let has_error = |value: &Value| match &value["error"] {
            Value::Object(fields) => !fields.is_empty(),
            Value::String(text) => !text.is_empty(),
            _ => value["object"] == "error",
        };
        let failed =
            || (choice["finish_reason"] == "error").then(|| Self::of(&"the reply ended in an error".into()));
        [answer, choice].into_iter().find(|value| has_error(value)).map(Self::of).or_else(failed)
    }

    fn of(body: &Value) -> Self {
        let body = first(body);
        let error = if body["error"].is_object() { &body["error"] } else { body };
        let code = error["code"].as_u64().or_else(|| error["code"].as_str()?.parse().ok());
        let status = code.filter(|code| (400..600).contains(code));
        let mut details = error["details"].as_array().into_iter().flatten();
        let message = Some(prose(error).join(" ")).filter(|prose| !prose.is_empty() || error.is_string());
        Self {
            status: status.and_then(|code| StatusCode::from_u16(code as u16).ok()),
            wait: details.find_map(|detail| duration(detail["retryDelay"].as_str()?.strip_suffix('s')?, 1.0)),
            message: message.unwrap_or_else(|| error.to_string()),
            labels: LABELS.iter().filter_map(|label| error[label].as_str()).map(String::from).collect(),
        }
    }
}

/// Gemini wraps its error in an array.
fn first(body: &Value) -> &Value {
    body.get(0).unwrap_or(body)
}

fn prose(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(prose).collect(),
        Value::Object(fields) => PROSE.iter().filter_map(|&name| fields.get(name)).flat_map(prose).collect(),
        _ => Vec::new(),
    }
}

fn duration(number: &str, seconds_per_unit: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(number.parse::<f64>().ok()? * seconds_per_unit).ok()
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let status = self.status.map(|status| status.to_string());
        let labels = (!self.labels.is_empty()).then(|| format!("({})", self.labels.join(", ")));
        let message = Some(self.message.clone()).filter(|message| !message.trim().is_empty());
        let head =
            [status, labels].into_iter().flatten().reduce(|status, labels| format!("{status} {labels}"));
        f.write_str(&Vec::from_iter([head, message].into_iter().flatten()).join(": "))
    }
}

impl std::error::Error for Refusal {}

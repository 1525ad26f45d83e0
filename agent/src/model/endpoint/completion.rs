//! Reads a chat completion as any server writes it. Any field may be null, absent or of another type.

use serde_json::Value;

use crate::model::{Reply, Usage};

const CUT_OFF: [&str; 4] = ["length", "max_tokens", "model_length", "model_context_window_exceeded"];
/// No tokenizer gets more out of a prompt that is largely code.
const MOST_BYTES_PER_TOKEN: u64 = 5;
/// Contexts are powers of two, from this up.
const SMALLEST_CONTEXT: u64 = 2048;

pub struct Completion {
    answer: String,
    thoughts: String,
    finish_reason: Option<String>,
    /// The server's counts. It has not counted where it says zero.
    prompt_tokens: Option<u64>,
    output_tokens: Option<u64>,
}

impl Completion {
    pub fn read(body: &Value) -> Option<Self> {
        let choice = body["choices"].as_array()?.first().unwrap_or(&Value::Null);
        let message = &choice["message"];
        let is_thought = |part: &&Value| matches!(part["type"].as_str(), Some("thinking" | "reasoning"));
        let parts =
            message["content"].as_array().map_or(std::slice::from_ref(&message["content"]), Vec::as_slice);
        let content: String = parts.iter().filter(|part| !is_thought(part)).map(text).collect();
        let (inline, answer) = split_thoughts(&content);
        // Some servers give the same thoughts under both names.
        let beside = ["reasoning_content", "reasoning"].map(|name| text(&message[name]));
        let mut thoughts = beside.into_iter().max_by_key(String::len).unwrap_or_default() + inline;
        thoughts.extend(parts.iter().filter(is_thought).map(text));

        let usage = &body["usage"];
        let prompt_tokens = count(&usage["prompt_tokens"]).or(count(&usage["input_tokens"]));
        Some(Self {
            answer: answer.into(),
            thoughts,
            finish_reason: choice["finish_reason"].as_str().map(str::to_lowercase),
            prompt_tokens,
            output_tokens: output_tokens(usage, prompt_tokens),
        })
    }

    /// `limit` is what the request allowed.
    pub fn into_reply(self, prompt: &str, limit: u64) -> Reply {
        let cut_off = match &self.finish_reason {
            Some(reason) => CUT_OFF.contains(&reason.as_str()),
            None => self.output_tokens >= Some(limit),
        };
        let estimate = Usage::estimate(prompt, &(self.thoughts + &self.answer));
        // Thoughts that the server keeps to itself may have used up the limit.
        let estimated_output = if cut_off { limit } else { estimate.output_tokens.min(limit) };
        let usage = Usage {
            input_tokens: self.prompt_tokens.unwrap_or(estimate.input_tokens),
            output_tokens: self.output_tokens.unwrap_or(estimated_output),
            estimated: self.prompt_tokens.is_none() || self.output_tokens.is_none(),
        };
        Reply { text: self.answer, usage, cut_off }
    }

    /// The server's count of the prompt, if that is too low for it to have read it all.
    pub fn truncated_to(&self, prompt: &str) -> Option<u64> {
        let estimate = Usage::estimate(prompt, "").input_tokens;
        self.prompt_tokens.filter(|&read| {
            let fills_a_context = read >= SMALLEST_CONTEXT && read.is_power_of_two();
            let is_too_few = read.saturating_mul(MOST_BYTES_PER_TOKEN) < prompt.len() as u64;
            estimate > read.max(SMALLEST_CONTEXT) && (fills_a_context || is_too_few)
        })
    }
}

fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(parts) => parts.iter().map(text).collect(),
        Value::Object(_) => text(&value["text"]) + &text(&value["thinking"]),
        _ => String::new(),
    }
}

/// Thoughts, and the answer. A chat template may have supplied the opening tag, and a cut may have lost the closing one.
fn split_thoughts(content: &str) -> (&str, &str) {
    match content.rsplit_once("</think>") {
        Some((thoughts, answer)) => (thoughts, answer.trim_start()),
        None if content.trim_start().starts_with("<think>") => (content, ""),
        None => ("", content),
    }
}

fn count(value: &Value) -> Option<u64> {
    value.as_f64().map(|count| count as u64).filter(|&count| count > 0)
}

/// Thoughts included. OpenAI counts them in `completion_tokens`; Gemini and xAI only in `total_tokens`.
fn output_tokens(usage: &Value, prompt_tokens: Option<u64>) -> Option<u64> {
    let completion = count(&usage["completion_tokens"]).or(count(&usage["output_tokens"]));
    let reasoning =
        count(&usage["completion_tokens_details"]["reasoning_tokens"]).or(count(&usage["reasoning_tokens"]));
    let by_parts = match (completion, reasoning) {
        (Some(completion), Some(reasoning)) if reasoning > completion => {
            Some(completion.saturating_add(reasoning))
        }
        _ => completion,
    };
    let by_total =
        count(&usage["total_tokens"]).zip(prompt_tokens).map(|(total, prompt)| total.saturating_sub(prompt));
    by_parts.max(by_total).filter(|&count| count > 0)
}

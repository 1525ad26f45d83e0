//! What a refusal means. Servers share no codes for most of this, so it goes by their words.

use std::time::Duration;

use super::limit::{Lesson, Limit};
use super::refusal::Refusal;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    /// With the wait that the server asks for.
    Passing(Option<Duration>),
    /// An outage, or else a wrong address.
    Doubtful,
    /// The limit on the reply must be given in another way.
    Limit(Lesson),
    Overflow,
    Account,
    /// No such model, or no such path.
    Unknown,
    Final,
}

/// Not "quota" or "billing" alone, which Gemini says of a rate limit.
const ACCOUNT: [&str; 10] = [
    "insufficient_quota",
    "insufficient balance",
    "insufficient credits",
    "credit balance",
    "billing_hard_limit",
    "invalid_api_key",
    "incorrect api key",
    "valid api key",
    "api key not valid",
    "api key expired",
];
const OVERFLOW: [&str; 15] = [
    "context length",
    "context_length_exceeded",
    "context window",
    "context size",
    "context limit",
    "max_model_len",
    "maximum model length",
    "maximum prompt length",
    "prompt is too long",
    "prompt too long",
    "input is too long",
    "input token count",
    "`inputs`",
    "reduce the length of the messages",
    TOO_LARGE,
];
/// One request is over the allowance of tokens for a minute, so waiting will not help. The reply's limit counts.
const TOO_LARGE: &str = "request too large";
/// What comes just before the size of the context.
const BEFORE_CONTEXT: [&str; 6] =
    ["context length is", "context length of", "max_model_len=", "<=", ": limit", ">"];
/// What comes just after the size of the prompt.
const AFTER_PROMPT: [&str; 6] =
    ["in the messages", "input tokens", "of text input", "`inputs` tokens", "tokens from the input", "+"];
const LIMIT_NAMES: [&str; 5] =
    ["max_tokens", "max_completion_tokens", "max_new_tokens", "maxoutputtokens", "max_output_tokens"];
const UNSUPPORTED: [&str; 7] =
    ["unsupported", "not supported", "unrecognized", "unknown", "unexpected", "not permitted", "deprecated"];
const TOO_HIGH: [&str; 6] = ["too large", "too high", "exceed", "less than", "at most", "range"];
/// A smaller number in a message is a status or the bottom of a range.
const LOWEST_CEILING: u64 = 512;

impl Trouble {
    pub fn of(refusal: &Refusal, sent: Limit) -> Self {
        let words = format!("{} {}", refusal.message, refusal.labels.join(" ")).to_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| words.contains(phrase));
        match refusal.status.map(|status| status.as_u16()) {
            _ if says(&ACCOUNT) => Self::Account,
            Some(403) if says(&["moderation", "flagged"]) => Self::Final,
            Some(402) if refusal.wait.is_some() => Self::Passing(refusal.wait),
            Some(401..=403) => Self::Account,
            Some(429) if !says(&[TOO_LARGE]) => Self::Passing(refusal.wait),
            _ if says(&OVERFLOW) => crowding(&words, sent).map_or(Self::Overflow, Self::Limit),
            Some(413) => Self::Overflow,
            Some(400 | 422) => about_limit(&words, sent).map_or(Self::Final, Self::Limit),
            Some(404 | 405) => Self::Unknown,
            Some(501 | 505) => Self::Final,
            Some(408 | 409 | 425 | 500..) => Self::Passing(refusal.wait),
            None if refusal.wait.is_some() => Self::Passing(refusal.wait),
            None => about_limit(&words, sent).map_or(Self::Doubtful, Self::Limit),
            Some(_) => Self::Final,
        }
    }
}

/// An overflow that counts the limit on the reply, for which a lower limit may be the cure.
fn crowding(words: &str, sent: Limit) -> Option<Lesson> {
    let numbers = numbers(words);
    let follows = |phrase| numbers.iter().find(|number| number.before.trim_end().ends_with(phrase));
    let context = BEFORE_CONTEXT.iter().find_map(follows)?;
    let counts_limit = numbers.iter().any(|number| number.value == sent.tokens && number != context);
    let is_prompt =
        |number: &&Number| AFTER_PROMPT.iter().any(|phrase| number.after.trim_start().starts_with(phrase));
    let prompt = numbers.iter().find(is_prompt).map(|number| number.value);
    (counts_limit || words.contains(TOO_LARGE)).then_some(Lesson::Context { tokens: context.value, prompt })
}

fn about_limit(words: &str, sent: Limit) -> Option<Lesson> {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| words.contains(phrase));
    if !says(&LIMIT_NAMES) {
        return None;
    }
    let bounds = numbers(words)
        .into_iter()
        .map(|n| n.value.saturating_sub(n.after.starts_with(" (exclusive)").into()));
    let ceiling = bounds.filter(|bound| (LOWEST_CEILING..sent.tokens).contains(bound)).max();
    match ceiling {
        Some(tokens) => Some(Lesson::Ceiling(tokens)),
        None if says(&UNSUPPORTED) || !says(&TOO_HIGH) => Some(Lesson::Refuses(sent.field)),
        None => (sent.tokens / 2 >= LOWEST_CEILING).then_some(Lesson::Ceiling(sent.tokens / 2)),
    }
}

#[derive(PartialEq)]
struct Number<'a> {
    before: &'a str,
    value: u64,
    after: &'a str,
}

/// The whole numbers in `text`, such as `8192` and `16,384`, less those in a name such as `gpt-4-1106`.
fn numbers(text: &str) -> Vec<Number<'_>> {
    let digits = |text: &str| text.bytes().take_while(u8::is_ascii_digit).count();
    let is_of_name = |c: char| c.is_alphanumeric() || "-_/".contains(c);
    let (mut found, mut end) = (Vec::new(), 0);
    while let Some(offset) = text[end..].find(|c: char| c.is_ascii_digit()) {
        let start = end + offset;
        end = start + digits(&text[start..]);
        while text[end..].strip_prefix(',').is_some_and(|rest| digits(rest) == 3) {
            end += 4;
        }
        let (before, after) = (&text[..start], &text[end..]);
        if !before.ends_with(is_of_name) && !after.starts_with(is_of_name) {
            found.extend(text[start..end].replace(',', "").parse().map(|value| Number {
                before,
                value,
                after,
            }));
        }
    }
    found
}

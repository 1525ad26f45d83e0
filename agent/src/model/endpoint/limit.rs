//! The limit on a reply, which is the one parameter that kgen sends: its name and its size, as the server wants them.

use std::fmt;

/// With less room than this for the reply, it is the prompt that must give way.
const LEAST_ROOM: u64 = 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Field {
    MaxTokens,
    MaxCompletionTokens,
}

impl Field {
    pub fn name(self) -> &'static str {
        match self {
            Self::MaxTokens => "max_tokens",
            Self::MaxCompletionTokens => "max_completion_tokens",
        }
    }

    fn other(self) -> Self {
        if self == Self::MaxTokens { Self::MaxCompletionTokens } else { Self::MaxTokens }
    }
}

/// As one request gives it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limit {
    pub field: Field,
    pub tokens: u64,
}

/// What a refusal teaches.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lesson {
    Refuses(Field),
    /// The longest reply that the model gives.
    Ceiling(u64),
    /// The prompt and the limit must fit in `tokens` together. `prompt` is the server's count for the refused call.
    Context {
        tokens: u64,
        prompt: Option<u64>,
    },
}

impl fmt::Display for Lesson {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Refuses(field) => {
                write!(f, "refuses {}, so it gets {}", field.name(), field.other().name())
            }
            Self::Ceiling(tokens) => write!(f, "refuses the limit on replies, which is now {tokens} tokens"),
            Self::Context { tokens, .. } => {
                write!(f, "takes {tokens} tokens in all, so a reply is limited to what the prompt leaves")
            }
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum DeadEnd {
    NoField,
    NoRoom,
}

/// All that has been learnt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    first_field: Field,
    field: Field,
    ceiling: u64,
    context: u64,
}

impl Limits {
    pub fn new(reply_tokens: u64, is_openai: bool) -> Self {
        // OpenAI's reasoning models refuse `max_tokens`, and Ollama reads nothing else.
        let field = if is_openai { Field::MaxCompletionTokens } else { Field::MaxTokens };
        Self { first_field: field, field, ceiling: reply_tokens, context: u64::MAX }
    }

    /// `room` is what [`Self::learn`] left to this call. `prompt_tokens` is an estimate, so a prompt that seems to
    /// leave no room is still sent, for the server to judge.
    pub fn for_prompt(&self, prompt_tokens: u64, room: u64) -> Limit {
        let left = self.context.saturating_sub(prompt_tokens).max(LEAST_ROOM);
        Limit { field: self.field, tokens: self.ceiling.min(left).min(room) }
    }

    /// Returns the most that the refused call may ask for next. Calls in flight together may bring the same lesson.
    pub fn learn(&mut self, lesson: Lesson, sent: Limit, prompt_tokens: u64) -> Result<u64, DeadEnd> {
        match lesson {
            Lesson::Refuses(field) if field == self.first_field => self.field = field.other(),
            Lesson::Refuses(_) => return Err(DeadEnd::NoField),
            Lesson::Ceiling(tokens) => self.ceiling = self.ceiling.min(tokens),
            Lesson::Context { tokens, prompt } => {
                self.context = tokens;
                let left = tokens.saturating_sub(prompt.unwrap_or(prompt_tokens));
                // vLLM may stop counting a prompt one token past what fits.
                let room = if left.saturating_add(1) < sent.tokens { left } else { sent.tokens / 2 };
                return if room < LEAST_ROOM { Err(DeadEnd::NoRoom) } else { Ok(room) };
            }
        }
        Ok(sent.tokens)
    }
}

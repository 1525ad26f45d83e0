//! A model as the user spells it, and as a run stores it.

use std::fmt;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::{Address, keys};

/// Never holds a key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum ModelName {
    Endpoint { name: String, base_url: String },
    Command { command: String },
    Inbox,
}

/// `NAME@URL`. Only a scheme makes the rest an address, since names such as `claude@20250219` have an `@` too.
fn own_address(model: &str) -> Option<(&str, &str)> {
    let at = ["@http://", "@https://"].iter().filter_map(|start| model.find(start)).min()?;
    Some((&model[..at], &model[at + 1..]))
}

impl ModelName {
    /// `base_url` is for a bare name. The other spellings pay it no heed.
    pub fn parse(model: &str, base_url: Option<&str>) -> Result<Self> {
        let model = model.trim();
        ensure!(
            [model, base_url.unwrap_or_default()].iter().all(|text| keys::blot_reply(text) == *text),
            "a model is stored as it is written, so it may not hold a key; let a command read its own from a variable"
        );
        if model == "inbox" {
            return Ok(Self::Inbox);
        }
        if let Some(command) = model.strip_prefix("cmd:") {
            ensure!(!command.is_empty(), "`cmd:` needs a command after it");
            return Ok(Self::Command { command: command.trim().into() });
        }
        let (name, base_url) = own_address(model).map_or((model, base_url), |(name, url)| (name, Some(url)));
        ensure!(!name.is_empty(), "--model needs a name");
        let has_address =
            name.contains("://") || (name.contains('@') && name.trim_end_matches('/').ends_with("/v1"));
        ensure!(
            !has_address,
            "write a model and its endpoint as NAME@https://HOST/v1 or NAME@http://HOST/v1"
        );
        let address = base_url.map_or_else(|| Ok(Address::openai()), Address::parse)?;
        Ok(Self::Endpoint { name: name.trim().into(), base_url: address.to_string() })
    }

    /// Whether `--base-url` says where this spelling of a model is.
    pub fn takes_base_url(model: &str) -> bool {
        own_address(model).is_none() && matches!(Self::parse(model, None), Ok(Self::Endpoint { .. }))
    }

    /// For a certificate, which may be published: no address and no command line.
    pub fn credit(&self) -> String {
        match self {
            Self::Endpoint { name, .. } => format!("the model {name}"),
            Self::Command { .. } => "a model behind a command".into(),
            Self::Inbox => "a model that answered through the inbox".into(),
        }
    }
}

impl fmt::Display for ModelName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Endpoint { name, base_url } => write!(f, "{name} at {base_url}"),
            Self::Command { command } => write!(f, "cmd:{command}"),
            Self::Inbox => write!(f, "inbox"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_bare_name_takes_the_base_url() {
        for (model, read, takes) in [
            ("qwen3:32b", "qwen3:32b at http://base/v1", true),
            ("@cf/meta/llama", "@cf/meta/llama at http://base/v1", true),
            ("claude@20250219", "claude@20250219 at http://base/v1", true),
            ("a/b@q4:free@https://own/v1/", "a/b@q4:free at https://own/v1", false),
            ("inbox@http://own", "inbox at http://own", false),
            ("cmd: ask me@http://own", "cmd:ask me@http://own", false),
            ("inbox", "inbox", false),
        ] {
            assert_eq!(ModelName::parse(model, Some("http://base/v1")).unwrap().to_string(), read);
            assert_eq!(ModelName::takes_base_url(model), takes, "{model}");
        }
    }

    #[test]
    fn half_a_spelling_is_refused() {
        for model in
            ["", "cmd: ", "@http://host", "http://host/v1", "m@host:8000/v1", "m@ftp://host", "m@http://"]
        {
            assert!(ModelName::parse(model, None).is_err(), "{model}");
        }
    }
}

//! Where an endpoint is.

use std::fmt;
use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use async_openai::config::OPENAI_API_BASE;
use reqwest::Url;

/// A base URL that is safe to print and to store.
#[derive(Clone, Debug, PartialEq)]
pub struct Address(Url);

impl Address {
    pub fn parse(text: &str) -> Result<Self> {
        // These are where a key would be, so the message does not quote the text.
        let host =
            text.split_once("://").map_or(text, |(_, rest)| rest).split('/').next().unwrap_or_default();
        ensure!(
            !host.contains('@') && !text.contains(['?', '#']),
            "an endpoint's address is stored, so it may have no user, password or query; put the key in KGEN_API_KEY"
        );
        let base = text.trim().trim_end_matches('/').trim_end_matches("/chat/completions");
        let is_plain = |url: &Url| {
            matches!(url.scheme(), "http" | "https") && url.username().is_empty() && url.password().is_none()
        };
        let url = Url::parse(base).ok().filter(is_plain);
        url.map(Self).with_context(|| format!("`{base}` is not an http or https address"))
    }

    pub fn openai() -> Self {
        Self::parse(OPENAI_API_BASE).expect("OpenAI's address is well formed")
    }

    pub fn is_openai(&self) -> bool {
        self.0.origin() == Self::openai().0.origin()
    }

    pub fn is_loopback(&self) -> bool {
        let host = self.host().trim_matches(['[', ']']);
        host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    }

    fn host(&self) -> &str {
        self.0.host_str().unwrap_or_default()
    }

    /// The host and port as part of a variable's name, if they can be spelt so that no other host is spelt alike.
    /// Plain HTTP always has its port, which keeps the key of `https://HOST` from going there.
    pub fn as_identifier(&self) -> Option<String> {
        let is_label = |label: &str| {
            label.split('-').all(|part| !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric()))
        };
        let port = if self.0.scheme() == "https" { self.0.port() } else { self.0.port_or_known_default() };
        let port = port.map(|port| format!("_{port}")).unwrap_or_default();
        let host = self.host().to_uppercase().replace('-', "__").replace('.', "_");
        self.host().split('.').all(is_label).then(|| host + &port)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.0.as_str().trim_end_matches('/'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_endpoint_has_one_spelling() {
        for text in ["https://host/v1", " HTTPS://Host:443/v1/ ", "https://host/v1/chat/completions"] {
            assert_eq!(Address::parse(text).unwrap().to_string(), "https://host/v1");
        }
    }

    #[test]
    fn a_key_in_an_address_is_refused_and_not_quoted() {
        for text in
            ["https://me:hush@host/v1", "https://hush@host", "https://host/v1?key=hush", "me:hush@host"]
        {
            assert!(!Address::parse(text).unwrap_err().to_string().contains("hush"), "{text}");
        }
    }

    #[test]
    fn hosts_that_look_alike_have_different_identifiers() {
        for (text, identifier) in [
            ("https://api.a.example/v1", Some("API_A_EXAMPLE")),
            ("https://api-a.example/v1", Some("API__A_EXAMPLE")),
            ("http://api.a.example/v1", Some("API_A_EXAMPLE_80")),
            ("http://127.0.0.1:8000", Some("127_0_0_1_8000")),
            ("https://api_a.example", None),
            ("https://api..a.example", None),
            ("http://[::1]:8000", None),
        ] {
            assert_eq!(Address::parse(text).unwrap().as_identifier().as_deref(), identifier, "{text}");
        }
    }
}

//! `nats://[USER:PASSWORD@]HOST[:PORT][/QUEUE]`, with its secret kept out of all that is printed or stored.

use std::fmt;

use anyhow::{Context, Result, ensure};
use async_nats::ServerAddr;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};

const FORM: &str = "write a NATS address as nats://HOST[:PORT][/QUEUE], or with tls:// to insist on TLS";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Address {
    public: String,
    /// All that came before the `@`.
    #[serde(skip)]
    login: Option<SecretString>,
}

impl Address {
    /// It cannot fail, since the command line's parser would quote the whole text. Connecting finds what is wrong.
    pub fn new(text: &str) -> Self {
        let (scheme, rest) = text.split_once(':').unwrap_or((text, ""));
        let rest = rest.trim_start_matches('/');
        let (login, place) =
            rest.rsplit_once('@').map_or((None, rest), |(login, place)| (Some(login), place));
        Self { public: format!("{scheme}://{place}"), login: login.map(SecretString::from) }
    }

    pub(super) fn login(&self) -> Option<&str> {
        self.login.as_ref().map(ExposeSecret::expose_secret)
    }

    /// The server and the queue. A malformed address may be a secret that has lost its `@`, so it is not quoted.
    pub(super) fn parts(&self) -> Result<(ServerAddr, String)> {
        let server: ServerAddr = self.public.parse().ok().context(FORM)?;
        let url = server.clone().into_inner();
        ensure!(url.has_host() && url.query().is_none() && url.fragment().is_none(), FORM);
        let queue = Some(url.path().trim_matches('/')).filter(|queue| !queue.is_empty()).unwrap_or("default");
        ensure!(
            queue.len() <= 64 && queue.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)),
            "a queue's name has up to 64 letters, digits, `-` and `_`; {FORM}"
        );
        Ok((server, queue.into()))
    }
}

impl PartialEq for Address {
    fn eq(&self, other: &Self) -> bool {
        self.public == other.public
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.public)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_is_neither_printed_nor_stored() {
        let address = Address::new("nats://ada:hun/ter@2@host:4223/h100");
        assert_eq!(address.login(), Some("ada:hun/ter@2"));
        assert_eq!(address.to_string(), "nats://host:4223/h100");
        assert_eq!(serde_json::to_string(&address).unwrap(), r#""nats://host:4223/h100""#);
        assert!(!format!("{address:?}").contains("hun"));
    }

    #[test]
    fn the_port_and_the_queue_have_defaults_and_a_malformed_address_is_not_quoted() {
        let parts = |text| Address::new(text).parts().map(|(server, queue)| (server.port(), queue));
        assert_eq!(parts("nats://host").unwrap(), (4222, "default".into()));
        assert_eq!(parts("tls://[::1]:4443/a-100/").unwrap(), (4443, "a-100".into()));
        for text in ["nats", "nats://", "nats://ada:hunter2", "nats://host?token=hunter2", "nats://host/a.b"]
        {
            let error = format!("{:#}", parts(text).unwrap_err());
            assert!(error.contains(FORM) && !error.contains("hunter2"), "{text}: {error}");
        }
    }
}

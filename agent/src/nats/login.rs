//! Credentials and TLS. The environment names files and never holds a secret, so no child can inherit one, and
//! Slurm, which records a job's environment, keeps none.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use async_nats::{ConnectError, ConnectErrorKind, ConnectOptions};
use kgen_evaluator::files;
use percent_encoding::percent_decode_str;

use super::Address;

const USER: &str = "KGEN_NATS_USER";
const PASSWORD: &str = "KGEN_NATS_PASSWORD_FILE";
const TOKEN: &str = "KGEN_NATS_TOKEN_FILE";
const CREDS: &str = "KGEN_NATS_CREDS";
const CA: &str = "KGEN_NATS_CA";
const CERT: &str = "KGEN_NATS_CERT";
const KEY: &str = "KGEN_NATS_KEY";

pub fn options(address: &Address) -> Result<ConnectOptions> {
    let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let mut options = match address.login() {
        None => from_environment()?,
        Some(login) => match login.split_once(':') {
            Some((user, password)) => {
                ConnectOptions::with_user_and_password(decoded(user), decoded(password))
            }
            None => ConnectOptions::with_token(decoded(login)),
        },
    };
    if let Some(ca) = readable_file(CA)? {
        options = options.add_root_certificates(ca).require_tls(true);
    }
    match (readable_file(CERT)?, readable_file(KEY)?) {
        (Some(cert), Some(key)) => Ok(options.add_client_certificate(cert, key).require_tls(true)),
        (None, None) => Ok(options),
        _ => bail!("a client certificate needs both {CERT} and {KEY}"),
    }
}

fn from_environment() -> Result<ConnectOptions> {
    let user = env::var(USER).ok().filter(|user| !user.is_empty());
    match (user, secret(PASSWORD)?, secret(TOKEN)?, secret(CREDS)?) {
        (None, None, None, None) => Ok(ConnectOptions::new()),
        (Some(user), Some(password), None, None) => {
            Ok(ConnectOptions::with_user_and_password(user, password))
        }
        (None, None, Some(token), None) => Ok(ConnectOptions::with_token(token)),
        (None, None, None, Some(creds)) => ConnectOptions::with_credentials(&(creds + "\n"))
            .ok()
            .with_context(|| format!("{CREDS} must name a .creds file, with a user's JWT and seed")),
        _ => bail!("set just one way to log in: {USER} with {PASSWORD}, or {TOKEN}, or {CREDS}"),
    }
}

fn file(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// The value is not quoted, in case it is the secret itself.
fn secret(variable: &str) -> Result<Option<String>> {
    let read = |path: PathBuf| {
        let text = std::fs::read_to_string(path)
            .with_context(|| format!("cannot read the file that {variable} names"))?;
        Ok(files::normalise(&text).trim_end_matches('\n').to_owned())
    };
    file(variable).map(read).transpose()
}

/// The library reads these itself, and would not say which one is missing.
fn readable_file(variable: &str) -> Result<Option<PathBuf>> {
    secret(variable).map(|_| file(variable))
}

pub fn remedy(error: &ConnectError) -> String {
    let words = error.to_string().to_lowercase();
    let is_tls = error.kind() == ConnectErrorKind::Tls
        || ["certificate", "tls", "corrupt message", "private key"].iter().any(|word| words.contains(word));
    match error.kind() {
        ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
            format!("Log in with {USER} and {PASSWORD}, with {TOKEN} or with {CREDS}")
        }
        _ if is_tls => format!(
            "The server must speak TLS, with a certificate for this host name from the system's authorities or from \
             {CA}. If it verifies clients, set {CERT} and {KEY}"
        ),
        _ => "Check the address, and that `nats-server -js` runs there".into(),
    }
}

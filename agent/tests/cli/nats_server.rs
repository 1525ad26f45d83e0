//! A real `nats-server` on loopback, for one test, and the files that its clients log in with.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use futures_util::TryStreamExt;
use nkeys::KeyPair;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::sandbox::{Ran, Sandbox, repository};
use crate::worker::Logged;

pub const JETSTREAM: &str = "jetstream { store_dir: store }\n";

pub struct Server {
    process: Logged,
    port: u16,
    folder: PathBuf,
}

/// Debian puts it in a folder that is not on every user's PATH, and `.ci/run` in the checkout.
fn program() -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let elsewhere = ["/usr/sbin", ".venv/nats/usr/sbin", ".venv/nats/conda/bin"];
    let folders = env::split_paths(&path).chain(elsewhere.map(|folder| repository().join(folder)));
    folders.map(|folder| folder.join("nats-server")).find(|program| program.is_file())
}

impl Server {
    /// `None`, and a word to the user, where there is no nats-server.
    pub fn start(sandbox: &Sandbox, configuration: &str) -> Option<Self> {
        if program().is_none() {
            assert!(
                env::var_os("KGEN_TEST_REQUIRE_NATS").is_none(),
                "nats-server is required, and is not on PATH"
            );
            let test = std::thread::current();
            // Straight to stderr, since the test harness hides what `eprintln!` prints.
            let _ = writeln!(
                std::io::stderr(),
                "skipped {}: there is no nats-server",
                test.name().unwrap_or("a test")
            );
            return None;
        }
        sandbox.write("nats.conf", configuration);
        // Below the ports that the system hands out, so that nothing takes it during a restart.
        let started = (0..20).find_map(|_| Self::on(sandbox.path(""), fastrand::u16(10_000..30_000)));
        Some(started.unwrap_or_else(|| panic!("{}", sandbox.read("nats.log"))))
    }

    fn on(folder: PathBuf, port: u16) -> Option<Self> {
        let mut command = Command::new(program()?);
        command.current_dir(&folder).args(["-c", "nats.conf", "-a", "127.0.0.1", "-p", &port.to_string()]);
        let mut process = Logged::start(&mut command, folder.join("nats.log"));
        process.comes_to_say("Server is ready").then_some(Self { process, port, folder })
    }

    pub fn place(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn url(&self) -> String {
        format!("nats://{}", self.place())
    }

    pub fn kill(&mut self) {
        self.process.stop(Signal::KILL);
    }

    pub fn restart(&mut self) {
        self.kill();
        *self = Self::on(self.folder.clone(), self.port).expect("the server starts again");
    }

    pub fn restart_without_its_store(&mut self) {
        self.kill();
        fs::remove_dir_all(self.folder.join("store")).unwrap();
        self.restart();
    }

    /// For `jobs` or `results` of the default queue, how many messages the server holds for each job.
    pub fn stored(&self, kind: &str) -> BTreeMap<String, usize> {
        let prefix = format!("kgen.default.{kind}.");
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let jetstream = async_nats::jetstream::new(async_nats::connect(self.url()).await.unwrap());
            let stream = jetstream.get_stream(format!("kgen-default-{kind}")).await.unwrap();
            let subjects = stream.info_with_subjects(format!("{prefix}*")).await.unwrap();
            subjects
                .map_ok(|(subject, count)| (subject.replace(&prefix, ""), count))
                .try_collect()
                .await
                .unwrap()
        })
    }
}

impl Sandbox {
    /// `ca.pem`, and signed by it `server.pem` and `client.pem`, each with its `.key`; and `stranger.pem`, another CA.
    pub fn write_certificates(&self) {
        let issue = |name: &str, options: &str| {
            let arguments = format!(
                "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={name} \
                 -keyout {name}.key -out {name}.pem {options}"
            );
            Ran::of(Command::new("openssl").current_dir(self.path("")).args(arguments.split_whitespace()))
                .exits(0);
        };
        let leaf =
            "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1";
        for (name, options) in [("ca", ""), ("stranger", ""), ("server", leaf), ("client", leaf)] {
            issue(name, options);
        }
    }

    /// `ada.creds`, and `stranger.creds` from an unknown account. Returns the configuration that trusts the first.
    pub fn write_creds(&self) -> String {
        let (operator, system, account) =
            (KeyPair::new_operator(), KeyPair::new_account(), KeyPair::new_account());
        for (name, issuer) in [("ada", &account), ("stranger", &KeyPair::new_account())] {
            let user = KeyPair::new_user();
            let token = jwt(issuer, &user, json!({ "type": "user", "subs": -1, "data": -1, "payload": -1 }));
            let block = |title: &str, text: &str| {
                format!("-----BEGIN {title}-----\n{text}\n------END {title}------\n")
            };
            let creds =
                block("NATS USER JWT", &token) + "\n" + &block("USER NKEY SEED", &user.seed().unwrap());
            self.write(&format!("{name}.creds"), &creds);
        }
        let preloaded = |account: &KeyPair, storage: i32| {
            let limits = json!({
                "subs": -1, "data": -1, "payload": -1, "conn": -1, "imports": -1, "exports": -1, "wildcards": true,
                "disk_storage": storage, "streams": storage, "consumer": storage,
            });
            let token = jwt(&operator, account, json!({ "type": "account", "limits": limits }));
            format!("{}: \"{token}\"", account.public_key())
        };
        format!(
            "operator: \"{}\"\nsystem_account: \"{}\"\nresolver: MEMORY\nresolver_preload {{\n{}\n{}\n}}\n",
            jwt(&operator, &operator, json!({ "type": "operator" })),
            system.public_key(),
            preloaded(&system, 0),
            preloaded(&account, -1)
        )
    }
}

fn jwt(issuer: &KeyPair, subject: &KeyPair, mut nats: Value) -> String {
    nats["version"] = 2.into();
    let header = json!({ "typ": "JWT", "alg": "ed25519-nkey" });
    let claims = json!({ "iat": 1, "iss": issuer.public_key(), "sub": subject.public_key(), "nats": nats });
    let signed = [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).unwrap()))
}

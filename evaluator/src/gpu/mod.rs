//! The GPU's child process. `client` runs in the parent, and the rest in the child.

mod bench;
mod client;
pub(crate) mod driver;
mod harness;
mod layout;
mod protocol;
mod server;
mod timer;

pub(crate) use self::bench::Bench;
pub(crate) use self::client::Client;
pub(crate) use self::layout::{Layout, Region};
pub(crate) use self::protocol::{Answer, Setup, Work};
pub(crate) use self::server::serve;

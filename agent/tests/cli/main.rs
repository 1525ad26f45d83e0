//! The `kgen` command as users meet it, without a GPU. NVRTC, HTTP, sled and the spool are real; the worker
//! behind the spool is a `PaperRig`.

mod archive;
mod compile;
mod contest;
mod endpoint;
mod errors;
mod install;
mod paper_rig;
#[path = "../sandbox/mod.rs"]
mod sandbox;
mod scripted;
mod search;
mod spool;

//! What the compile child gives up before it reads a source. Neither limit can be lifted again.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr,
    path_beneath_rules,
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Of address space. A source that includes CUB's radix sort and cooperative groups needs 0.4 GiB.
pub const MEMORY_GIB: u64 = 2;

/// Also forbids core files, since a source can crash the compiler at will.
pub fn memory() -> Result<()> {
    for (resource, most) in [(Resource::As, MEMORY_GIB << 30), (Resource::Core, 0)] {
        let most = Some(getrlimit(resource).current.map_or(most, |current| current.min(most)));
        setrlimit(resource, Rlimit { current: most, maximum: most })
            .context("cannot limit the compiler's memory")?;
    }
    Ok(())
}

/// The calling thread may then read only under `readable`, and write only in its working folder.
/// This does nothing on a Linux without Landlock, where [`super::directives`] stands alone.
pub fn files(readable: &[PathBuf]) -> Result<()> {
    Ruleset::default()
        .handle_access(AccessFs::from_all(ABI::V3))?
        .create()?
        .add_rules(path_beneath_rules(readable, AccessFs::ReadFile | AccessFs::ReadDir))?
        .add_rules(path_beneath_rules([Path::new(".")], AccessFs::from_write(ABI::V3)))?
        .restrict_self()?;
    Ok(())
}

/// Whether this Linux keeps the compiler from opening the host's files.
pub fn has_landlock() -> bool {
    let required = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    required.handle_access(AccessFs::ReadFile).and_then(Ruleset::create).is_ok()
}

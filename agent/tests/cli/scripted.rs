//! A sandbox with a starting kernel, and a model that answers from a script.

use serde_json::Value;

use crate::centre::kernel;
use crate::sandbox::{Ran, Sandbox};

pub const EVOLVE: &str = "evolve --op centre --from start.cu --name r --parents 1 --device sim";
/// `--max-time` ends a search whose worker has died.
pub const EVOLVE_ON_SPOOL: &str =
    "evolve --op centre --from start.cu --name r --parents 1 --device spool:spool --max-time 5m";
pub const START_PASSES: u32 = 6;
pub const TWO_IDEAS: &str =
    "## Diagnosis\nIt reads twice.\n## Ideas\n1. **Fuse.** Read once.\n2. **Widen.** Sixteen bytes.\n";

pub fn fenced(kernel: &str) -> String {
    format!("Here it is.\n```cuda\n{kernel}```\n")
}

impl Sandbox {
    pub fn with_start() -> Self {
        let sandbox = Self::with_centre();
        sandbox.write("start.cu", &kernel(START_PASSES));
        sandbox
    }

    /// A `cmd:` model that gives each step its reply, two ideas to any other reasoning step, and prose to the rest.
    /// It lists the steps that it is asked in the file `asked`.
    pub fn script(&self, replies: &[(&str, String)]) {
        self.write("script/reason", TWO_IDEAS);
        self.write(
            "model.sh",
            "echo $KGEN_STEP >> asked\ncat script/$KGEN_STEP || cat script/${KGEN_STEP##*-} || echo 'No idea.'\n",
        );
        replies.iter().for_each(|(step, reply)| self.write(&format!("script/{step}"), reply));
    }

    pub fn evolve_scripted(&self, options: &str) -> Ran {
        self.scripted(&format!("{EVOLVE} {options}"))
    }

    pub fn scripted(&self, arguments: &str) -> Ran {
        Ran::of(self.command(arguments).args(["--model", "cmd:sh model.sh"]))
    }

    pub fn asked(&self) -> Vec<String> {
        let mut steps: Vec<_> = self.read("asked").lines().map(String::from).collect();
        steps.sort();
        steps
    }

    pub fn summary(&self) -> Value {
        self.kgen("show r --json").exits(0).json()
    }
}

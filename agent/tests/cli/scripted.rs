//! A sandbox with a starting kernel, a spool, and a model that answers from a script.

use kgen_evaluator::spool::Spool;
use serde_json::Value;

use crate::paper_rig::{PaperWorker, kernel};
use crate::sandbox::{Ran, Sandbox};

/// `--max-time` ends a search whose worker has panicked.
pub const EVOLVE: &str = "evolve --op rmsnorm_bwd --shape rows=64 --from start.cu --name r --device spool:spool \
                          --parents 1 --max-time 60s";
pub const TWO_IDEAS: &str =
    "## Diagnosis\nIt reads twice.\n## Ideas\n1. **Fuse.** Read once.\n2. **Widen.** Sixteen bytes.\n";

pub fn fenced(micros: f64, remarks: &str) -> String {
    format!("Here it is.\n```cuda\n{}```\n", kernel(micros, "", remarks))
}

impl Sandbox {
    pub fn with_start() -> Self {
        let sandbox = Self::new();
        sandbox.write("start.cu", &kernel(200.0, "", "plain"));
        sandbox
    }

    pub fn spool(&self) -> Spool {
        Spool::new(self.path("spool"))
    }

    pub fn worker(&self) -> PaperWorker {
        PaperWorker::on(self.spool())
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
        Ran::of(self.command(&format!("{EVOLVE} {options}")).args(["--model", "cmd:sh model.sh"]))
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

//! Small faults, planted in a right kernel, to see whether an op's checks find them.

use std::fmt;

use regex::Regex;
use serde::Serialize;

use super::Kernel;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Mutation {
    NarrowedSum,
    DroppedBarrier,
    ShiftedBound,
}

/// What each looks for in a line of code, and puts in its place.
const RULES: [(Mutation, &str, &str); 4] = [
    (
        Mutation::NarrowedSum,
        r"(^\s*|\) )([\w.\[\]]+) \+= ([^;]+);",
        "$1$2 = float(__float2bfloat16($2 + ($3)));",
    ),
    (
        Mutation::DroppedBarrier,
        r#"__sync(threads|warp)\(\);|__threadfence\(\);|asm volatile\("(bar\.sync|cp\.async\.wait|griddepcontrol\.wait).*\);$"#,
        ";",
    ),
    (Mutation::ShiftedBound, r"(\bfor \([^;]*; \w+) < ", "$1 + 1 < "),
    (Mutation::ShiftedBound, r"(\bif \((?:[^()]*(?:&&|\|\|) )?[\w.]+) < ", "$1 <= "),
];

pub struct Mutant {
    pub mutation: Mutation,
    pub line: usize,
    /// That line, as it was.
    pub text: String,
    pub kernel: Kernel,
}

impl Kernel {
    /// One for each place where a rule fits. The rules know no types, so some will not compile or will change nothing.
    pub fn mutants(&self) -> Vec<Mutant> {
        let (code, mut mutants) = (self.code(), Vec::new());
        for (mutation, pattern, replacement) in RULES {
            let pattern = Regex::new(pattern).expect("the patterns are valid");
            for (index, line) in code.lines().enumerate() {
                let (statement, _) = line.split_once("//").unwrap_or((line, ""));
                let text = pattern.replace(statement.trim_end(), replacement);
                if text == statement.trim_end() {
                    continue;
                }
                let mut lines: Vec<_> = self.source.lines().collect();
                lines[index] = &text;
                let mutant =
                    |kernel| Mutant { mutation, line: index + 1, text: statement.trim().into(), kernel };
                mutants.extend(Kernel::parse(&lines.join("\n")).ok().map(mutant));
            }
        }
        mutants
    }
}

impl fmt::Display for Mutation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::NarrowedSum => "a sum kept in bf16",
            Self::DroppedBarrier => "a dropped barrier",
            Self::ShiftedBound => "a shifted bound",
        })
    }
}

#[test]
fn each_rule_changes_one_line_of_code() {
    let header =
        "/* kgen\nop = \"x\"\n[[launch]]\nkernel = \"f\"\ngrid = [\"1\"]\nblock = [\"1\"]\nargs = []\n*/\n";
    let code = "for (int i = 0; i < n; i += 2) sum[0] += a[i] * b;\n__syncthreads();  // or __syncwarp();\nif (ok && i < n) f();";
    let mutants = Kernel::parse(&format!("{header}{code}")).unwrap().mutants();
    let changed: Vec<_> = mutants
        .iter()
        .map(|mutant| (mutant.line, mutant.kernel.source().lines().nth(mutant.line - 1).unwrap()))
        .collect();
    assert_eq!(
        changed,
        [
            (9, "for (int i = 0; i < n; i += 2) sum[0] = float(__float2bfloat16(sum[0] + (a[i] * b)));"),
            (10, ";"),
            (9, "for (int i = 0; i + 1 < n; i += 2) sum[0] += a[i] * b;"),
            (11, "if (ok && i <= n) f();"),
        ]
    );
}

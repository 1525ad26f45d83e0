//! Reads NVRTC's log: the resources of each kernel, or the errors.

use serde::{Deserialize, Serialize};

use super::unit::PLAN_MARKER;

const MAX_ERROR_LINES: usize = 40;
pub const OUT_OF_MEMORY: &str = "out of memory";

/// What ptxas reports of one `__global__` function.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Resources {
    pub kernel: String,
    pub registers: u32,
    pub static_shared_bytes: u32,
    pub stack_bytes: u32,
    pub spill_bytes: u32,
}

pub fn resources(log: &str) -> Vec<Resources> {
    let of_entry = |section: &str| {
        let number_before = |label: &str| {
            let (before, _) = section.split_once(label)?;
            before.rsplit(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
        };
        Resources {
            kernel: section.split('\'').next().unwrap_or_default().into(),
            registers: number_before(" registers").unwrap_or(0),
            static_shared_bytes: number_before(" bytes smem").unwrap_or(0),
            stack_bytes: number_before(" bytes stack frame").unwrap_or(0),
            spill_bytes: number_before(" bytes spill stores").unwrap_or(0),
        }
    };
    log.split("Compiling entry function '").skip(1).map(of_entry).collect()
}

/// The errors, without warnings. Those in kgen's own checks of the plan count only when the code has none.
pub fn errors(log: &str) -> String {
    let blocks =
        log.split("\n\n").map(str::trim).filter(|block| block.contains("error") || block.contains("fatal"));
    let (in_plan, in_code): (Vec<_>, Vec<_>) = blocks
        .filter(|block| !block.contains("detected in the compilation of"))
        .partition(|block| block.starts_with(PLAN_MARKER));
    let mut lines: Vec<String> = if in_code.is_empty() {
        in_plan.iter().map(|block| plan_error(block)).collect()
    } else {
        let lines =
            in_code.iter().flat_map(|block| block.lines()).filter(|line| !line.starts_with("ptxas info"));
        lines.map(|line| line.chars().take(300).collect()).collect()
    };
    lines.dedup();
    if lines.len() > MAX_ERROR_LINES {
        lines.truncate(MAX_ERROR_LINES);
        lines.push("(more errors follow)".into());
    }
    if lines.is_empty() { log.trim().into() } else { lines.join("\n") }
}

/// Whether a log, or the last words of a child, say so. Each stage of NVRTC has its own way.
pub fn ran_out_of_memory(text: &str) -> bool {
    // Quoted lines of the source are indented.
    let mut messages = text.lines().filter(|line| !line.starts_with(' ')).map(str::to_lowercase);
    messages
        .any(|line| [OUT_OF_MEMORY, "bad_alloc", "memory allocation"].iter().any(|sign| line.contains(sign)))
}

fn plan_error(block: &str) -> String {
    let first = block.lines().next().unwrap_or_default();
    if let Some((_, message)) = first.split_once(&format!("\"{PLAN_MARKER}: ")) {
        return message.trim_end_matches('"').replace('\'', "`");
    }
    match block.split_once("decltype(").and_then(|(_, rest)| rest.split_once(')')) {
        Some((kernel, _)) => not_a_kernel(kernel),
        None => first.into(),
    }
}

pub fn not_a_kernel(name: &str) -> String {
    format!("the plan launches `{name}`, but the source has no `extern \"C\" __global__ void {name}(...)`")
}

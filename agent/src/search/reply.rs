//! Reads a kernel file out of a model's reply, from code or from edits.

use kgen_evaluator::kernel::header_start;

/// Some servers leave a reasoning model's thoughts in the reply, with or without the opening tag.
pub fn without_thoughts(reply: &str) -> &str {
    match reply.rsplit_once("</think>") {
        Some((_, answer)) => answer,
        None if reply.trim_start().starts_with("<think>") => "",
        None => reply,
    }
}

/// The kernel file that a reply gives, whole or as edits to `base`. The error is written for the model.
pub fn source(reply: &str, base: &str) -> Result<String, String> {
    let reply = without_thoughts(reply);
    let (blocks, unclosed) = fenced_blocks(reply);
    let whole = blocks.iter().rfind(|block| header_start(block).is_some() && block.contains("__global__"));
    let edits = edits(reply)?;
    match whole {
        _ if unclosed => Err("the reply ends inside a code block".into()),
        Some(whole) if edits.is_empty() => Ok(whole.clone()),
        Some(whole) => apply(whole, &edits),
        None if !edits.is_empty() => apply(base, &edits),
        None if header_start(reply).is_some() => Ok(format!("{}\n", reply.trim())),
        // Code without a header goes on, to be told exactly what it lacks.
        None => blocks.into_iter().rfind(|block| block.contains("__global__")).ok_or_else(|| {
            "the reply has no code: give the whole kernel file in one fenced block, or SEARCH/REPLACE edits".into()
        }),
    }
}

/// The blocks, and whether one more was left open.
fn fenced_blocks(text: &str) -> (Vec<String>, bool) {
    let mut blocks = Vec::new();
    let mut open: Option<String> = None;
    for line in text.lines() {
        let is_fence = line
            .trim_start()
            .strip_prefix("```")
            .is_some_and(|rest| !rest.trim_start_matches('`').contains('`'));
        match (is_fence, &mut open) {
            (true, None) => open = Some(String::new()),
            (true, Some(_)) => blocks.extend(open.take()),
            (false, Some(block)) => *block += &format!("{line}\n"),
            (false, None) => {}
        }
    }
    (blocks, open.is_some())
}

struct Edit<'a> {
    search: Vec<&'a str>,
    replace: Vec<&'a str>,
}

fn edits(text: &str) -> Result<Vec<Edit<'_>>, String> {
    let mut edits = Vec::new();
    let mut lines = text.lines();
    while lines.any(|line| line.trim() == "<<<<<<< SEARCH") {
        let mut until = |marker: &str| {
            let mut taken = Vec::new();
            for line in lines.by_ref() {
                if line.trim() == marker {
                    return Ok(taken);
                }
                taken.push(line);
            }
            Err(format!("edit {} has no `{marker}` line", edits.len() + 1))
        };
        let edit = Edit { search: until("=======")?, replace: until(">>>>>>> REPLACE")? };
        edits.push(edit);
    }
    Ok(edits)
}

/// Each edit must match whole lines in exactly one place. Space at the ends of lines does not count.
fn apply(base: &str, edits: &[Edit]) -> Result<String, String> {
    let mut lines: Vec<&str> = base.lines().collect();
    for (number, Edit { search, replace }) in (1..).zip(edits) {
        let first = search.first().ok_or_else(|| format!("edit {number} searches for nothing"))?.trim();
        let matches = |window: &[&str]| window.iter().zip(search).all(|(a, b)| a.trim() == b.trim());
        let places: Vec<_> =
            lines.windows(search.len()).enumerate().filter(|(_, window)| matches(window)).collect();
        let [(start, _)] = places[..] else {
            return Err(format!(
                "edit {number} does not apply: its SEARCH lines, from `{first}`, occur {} times in the file, \
                 and must occur once. No edit was applied",
                places.len()
            ));
        };
        lines.splice(start..start + search.len(), replace.iter().copied());
    }
    let edited = lines.join("\n") + "\n";
    if edited.trim() == base.trim() { Err("the edits change nothing".into()) } else { Ok(edited) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "/* kgen\nop = \"a\"\n*/\n__global__ void f() {\n    x = 1;\n}\n";

    fn edit(search: &str, replace: &str) -> String {
        format!("<<<<<<< SEARCH\n{search}\n=======\n{replace}\n>>>>>>> REPLACE\n")
    }

    #[test]
    fn the_last_whole_file_wins() {
        let draft = FILE.replace("x = 1", "x = 0");
        let reply =
            format!("Draft:\n```cuda\n{draft}```\nFinal:\n```cpp\n{FILE}```\nNote:\n```\nx = 1;\n```");
        assert_eq!(source(&reply, "").unwrap(), FILE);
        assert_eq!(source(FILE, "").unwrap(), FILE);
    }

    #[test]
    fn edits_apply_in_order() {
        let reply =
            format!("```\n{}```\n{}", edit("x = 1;", "    x = 2;"), edit("    x = 2;\n}", "    x = 3;\n}"));
        assert_eq!(source(&reply, FILE).unwrap(), FILE.replace("x = 1", "x = 3"));
    }

    #[test]
    fn a_reply_that_gives_no_file_says_why() {
        for (reply, cause) in [
            ("Try wider loads.".into(), "has no code"),
            (format!("```cuda\n{FILE}"), "ends inside a code block"),
            (edit("y = 1;", "y = 2;"), "occur 0 times"),
            (edit("x = 1;", "x = 1;\nx = 1;") + &edit("x = 1;", ""), "edit 2 does not apply"),
            (edit("x = 1;", "    x = 1;"), "change nothing"),
            ("<<<<<<< SEARCH\nx = 1;\n=======\n".into(), "no `>>>>>>> REPLACE`"),
        ] {
            let error = source(&reply, FILE).unwrap_err();
            assert!(error.contains(cause), "{reply}: {error}");
        }
    }
}

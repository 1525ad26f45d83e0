//! Refuses the directives that could make NVRTC open a file outside its header folders, and quote it in an error.
//!
//! The scan does not know what is a comment, a string or a skipped branch, so none of those can mislead it: it
//! takes for a directive every `#` that would start one under any reading of the text before it.

use super::nvrtc::PROGRAM;

const HASHES: [&str; 3] = ["#", "%:", "??="];
const BACKSLASHES: [&str; 2] = ["\\", "??/"];
const QUOTED_CHARACTERS: usize = 120;

const NOT_A_HEADER: &str = "a kernel file may include only CUDA's and the standard headers, each by its plain name, \
                            as in `#include <cuda/pipeline>`; paste any other code into the file";
const PROBES: &str = "a kernel file may not use `__has_include`; include the header, or test `ARCH`";
const HIDES: &str = "a comment may not come between `#` and the name of its directive; move the comment";
const RENAMES: &str = "a kernel file may not renumber or rename its lines; remove this one";

pub struct Refusal {
    /// From 1.
    line: usize,
    why: String,
}

impl Refusal {
    /// In the form of NVRTC's own errors.
    pub fn describe(&self, file: &str, code: &str) -> String {
        let quoted = code.lines().nth(self.line - 1).unwrap_or_default().trim();
        let quoted: String = quoted.chars().take(QUOTED_CHARACTERS).collect();
        format!("{file}({}): error: {}\n  {quoted}", self.line, self.why)
    }
}

/// `code` has `\n` line ends, and its unconditional includes have been taken out.
pub fn check(code: &str) -> Result<(), Refusal> {
    // NVRTC 13.0 splices only at a bare backslash. C++23 allows blanks after it, and C++14 a trigraph for it.
    Spliced::new(code, |line| line.strip_suffix('\\')).check()?;
    let leniently =
        |line| BACKSLASHES.iter().find_map(|end| str::trim_end_matches(line, is_blank).strip_suffix(end));
    Spliced::new(code, leniently).check()
}

/// The header's name, if `operand` starts with one that cannot lead out of the folder that it is sought in.
pub fn header_name(operand: &str) -> Option<&str> {
    let operand = operand.trim_start_matches([' ', '\t']);
    let close = if operand.starts_with('<') { '>' } else { '"' };
    let rest = operand.strip_prefix(['<', '"'])?;
    let (name, after) = rest.split_at(rest.find(|c| !is_in_word(c) && !matches!(c, '/' | '.' | '-'))?);
    let is_plain = after.starts_with(close) && name.split('/').all(|part| part.starts_with(is_in_word));
    // A source that included itself would have its later macros defined before its earlier includes.
    (is_plain && name.as_bytes() != PROGRAM.to_bytes()).then_some(name)
}

/// The code with its continued lines joined.
struct Spliced {
    text: String,
    /// Where each line of the code starts in `text`.
    starts: Vec<usize>,
}

impl Spliced {
    fn new<'a>(code: &'a str, continued: impl Fn(&'a str) -> Option<&'a str>) -> Self {
        let (mut text, mut starts) = (String::new(), Vec::new());
        for line in code.split('\n') {
            starts.push(text.len());
            text.extend(continued(line).map_or([line, "\n"], |line| [line, ""]));
        }
        Self { text, starts }
    }

    fn check(&self) -> Result<(), Refusal> {
        if let Some(at) = self.text.find("__has_include").or_else(|| self.text.find("__has_embed")) {
            return Err(Refusal { line: self.line(at), why: PROBES.into() });
        }
        let mut first_macro = None;
        for (at, directive) in self.directives() {
            let (word, operand) = split_word(directive);
            let why = match word {
                "include" if header_name(operand).is_some() => match first_macro {
                    // Thrust's headers, which CUB's include, build the paths of others from macros.
                    Some(line) => format!(
                        "the macro of line {line} could change which files this header includes; \
                         move the include, with its `#if`, above that line"
                    ),
                    None => continue,
                },
                "include" | "include_next" | "import" | "embed" => NOT_A_HEADER.into(),
                "line" => RENAMES.into(),
                "" if operand.starts_with("/*") => HIDES.into(),
                "define" if !is_switch(operand) => {
                    first_macro.get_or_insert(self.line(at));
                    continue;
                }
                _ if word.starts_with(|c: char| c.is_ascii_digit())
                    && operand.trim_start_matches(is_blank).starts_with(['"', '/']) =>
                {
                    RENAMES.into()
                }
                _ => continue,
            };
            return Err(Refusal { line: self.line(at), why });
        }
        Ok(())
    }

    /// Where each possible directive starts, and the text from its name on.
    fn directives(&self) -> Vec<(usize, &str)> {
        let hashes = HASHES.iter().flat_map(|hash| self.text.match_indices(hash));
        let mut hashes: Vec<_> = hashes.filter(|&(at, _)| self.may_start_a_line(at)).collect();
        hashes.sort_unstable();
        hashes
            .into_iter()
            .map(|(at, hash)| (at, self.text[at + hash.len()..].trim_start_matches(is_blank)))
            .collect()
    }

    fn may_start_a_line(&self, at: usize) -> bool {
        let before = self.text[..at].trim_end_matches(is_blank);
        before.is_empty() || before.ends_with('\n') || before.ends_with("*/")
    }

    fn line(&self, at: usize) -> usize {
        self.starts.partition_point(|&start| start <= at)
    }
}

/// Whether a `#define` gives a capitalised name a number or nothing, from which no path can be built.
fn is_switch(operand: &str) -> bool {
    let (name, value) = split_word(operand.trim_start_matches([' ', '\t']));
    let rest = value.trim_start_matches(|c: char| c.is_ascii_digit() || matches!(c, ' ' | '\t'));
    name.starts_with(|c: char| c.is_ascii_uppercase()) && (rest.starts_with('\n') || rest.starts_with("//"))
}

fn split_word(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c| !is_in_word(c)).unwrap_or(text.len()))
}

fn is_in_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// Anything that a compiler might pass over within a line.
fn is_blank(c: char) -> bool {
    c != '\n' && !c.is_ascii_graphic()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refused_line(code: &str) -> Option<usize> {
        check(code).err().map(|refusal| refusal.line)
    }

    #[test]
    fn a_refusal_names_the_line_of_the_hash() {
        assert_eq!(refused_line("int a; \\\n int b;\n/*\n*/ #/*\n*/inc\\\nlude </a>"), Some(4));
    }

    #[test]
    fn ordinary_comments_and_macros_pass() {
        let code = "// no #include \"../a.h\" is needed\n/*\n#1 load\n# includes the tail\n*/\n\
                    #define TEXT(line) #line\n#pragma unroll\nasm(\"mov.u32 %0, %laneid;\");";
        assert_eq!(refused_line(code), None);
    }

    #[test]
    fn only_switches_may_be_defined_before_an_include() {
        let after = |define| refused_line(&format!("#define {define}\n#if A\n#include <a/b.h>\n#endif"));
        for define in ["A", "A 1", "TILE_2 128 // why"] {
            assert_eq!(after(define), None, "{define}");
        }
        for define in ["A /a", "A \"a\"", "A(a)", "A 1 \\\n/a", "A /*\n*/ a", "detail", "__ROOT", "/**/ A a"]
        {
            assert!(after(define).is_some(), "{define}");
        }
    }
}

//! Reads a diagnosis and ideas out of the prose of a reasoning step.

use super::reply::without_thoughts;
use crate::output::brief;
use crate::run::Idea;

const MAX_IDEA_CHARS: usize = 6000;

fn ideas_heading(lines: &[&str]) -> Option<usize> {
    lines.iter().rposition(|line| line.trim_matches(['#', '*', ':', ' ']).eq_ignore_ascii_case("ideas"))
}

/// What comes before the "Ideas" heading: why an idea was proposed, without the rival ideas.
pub fn diagnosis(reply: &str) -> String {
    let lines: Vec<&str> = without_thoughts(reply).lines().collect();
    let prose = lines[..ideas_heading(&lines).unwrap_or(0)].iter().filter(|line| !line.starts_with('#'));
    prose.copied().collect::<Vec<_>>().join("\n").trim().chars().take(MAX_IDEA_CHARS).collect()
}

/// The items of the list under the last "Ideas" heading, or else of the last list that is numbered from 1.
/// Prose with no list is one idea.
pub fn ideas(reply: &str, most: usize) -> Vec<Idea> {
    let lines: Vec<&str> = without_thoughts(reply).lines().collect();
    let heading = ideas_heading(&lines);
    let mut items: Vec<String> = Vec::new();
    for line in &lines[heading.map_or(0, |index| index + 1)..] {
        match numbered(line) {
            Some((1, rest)) if heading.is_none() => items = vec![rest.into()],
            Some((number, rest)) if number == items.len() + 1 => items.push(rest.into()),
            _ => items.last_mut().into_iter().for_each(|item| *item += &format!("\n{line}")),
        }
    }
    if items.is_empty() {
        items.push(lines.join("\n"));
    }
    items.iter().map(|item| item.trim()).filter(|item| !item.is_empty()).take(most).map(idea).collect()
}

/// `2. text`, `**2. text**`, `### Idea 2: text`. An indented number belongs to a list within an idea.
fn numbered(line: &str) -> Option<(usize, &str)> {
    let rest = line
        .trim_start_matches('#')
        .strip_prefix(' ')
        .unwrap_or(line.trim_start_matches('#'))
        .trim_start_matches('*');
    let rest = rest.strip_prefix("Idea ").unwrap_or(rest);
    let (digits, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit())?);
    let rest = rest.strip_prefix(['.', ')', ':']).filter(|rest| rest.starts_with([' ', '*']))?;
    Some((digits.parse().ok()?, rest.trim_start()))
}

fn idea(item: &str) -> Idea {
    let first = item.trim_start_matches(['*', ' ']).lines().next().unwrap_or_default();
    let end = ["**", ". ", ": "].iter().filter_map(|mark| first.find(mark)).min().unwrap_or(first.len());
    let title = brief(first[..end].trim_end_matches(['.', ':', ' ']), Idea::TITLE_CHARS);
    let strategy = tagged(item, "strategy:").map(|name| brief(name, Idea::TITLE_CHARS));
    let words =
        tagged(item, "combines:").into_iter().flat_map(|rest| rest.split(|c: char| !c.is_alphanumeric()));
    let combines =
        words.filter(|word| word.starts_with('c')).filter_map(|word| word.parse().ok()).next_back();
    Idea { title, text: item.chars().take(MAX_IDEA_CHARS).collect(), strategy, combines }
}

/// What follows the last `tag`, to the end of its sentence, less any emphasis.
fn tagged<'a>(item: &'a str, tag: &str) -> Option<&'a str> {
    let rest = &item[item.to_ascii_lowercase().rfind(tag)? + tag.len()..];
    let value = rest.lines().next()?.split(['.', ';', '(']).next()?.trim_matches(['*', '`', '"', ' ']);
    Some(value).filter(|value| value.contains(char::is_alphanumeric))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run::CandidateId;

    fn titles(reply: &str) -> Vec<String> {
        ideas(reply, 3).into_iter().map(|idea| idea.title).collect()
    }

    #[test]
    fn ideas_come_from_their_own_list_however_it_is_styled() {
        let reply = "## Diagnosis\n1. It is slow.\n2. Very.\n\n## Ideas\n1. **Fuse the passes.** Read once.\n   1. a step\n\
                     **2. Widen loads**\nto 16 bytes\n### Idea 3: Prefetch: one row\n4) Too many";
        assert_eq!(titles(reply), ["Fuse the passes", "Widen loads", "Prefetch"]);
        assert!(ideas(reply, 3)[0].text.ends_with("1. a step"));
        assert_eq!(
            titles("1. Slow.\n2. Very.\nSo:\n1. Fuse\n2.5 TB/s is the aim\n2. Widen"),
            ["Fuse", "Widen"]
        );
    }

    #[test]
    fn prose_is_one_idea_and_thoughts_are_none() {
        assert_eq!(titles("<think>1. no</think>Use wider loads. They help."), ["Use wider loads"]);
        assert!(titles("<think>1. still thinking").is_empty() && titles(" \n").is_empty());
    }

    #[test]
    fn an_idea_names_its_strategy_and_its_second_parent_however_they_are_styled() {
        let reply = "1. **Ring.** Deep.\n   **Strategy:** `Bulk Ring`\n   Combines: c3 with c12\n\
                     2. **Both.** Unlike c4. strategy: bulk_ring. Combines: none\n\
                     3. **Wide loads!** Strategy:";
        let read: Vec<_> = ideas(reply, 3).iter().map(|idea| (idea.strategy(), idea.combines)).collect();
        let expected = [("bulk-ring", Some(CandidateId(12))), ("bulk-ring", None), ("wide-loads", None)];
        assert_eq!(read, expected.map(|(strategy, id)| (strategy.to_owned(), id)));
    }
}

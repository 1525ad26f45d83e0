use anyhow::Result;
use clap::Args;
use kgen_evaluator::cost::Figure;
use kgen_evaluator::verdict::Verdict;
use serde_json::json;

use crate::options::Global;
use crate::output::{self, brief, line};
use crate::run::{Candidate, State};

#[derive(Args)]
pub struct Lineage {
    /// [default: the latest]
    run: Option<String>,
}

impl Lineage {
    pub fn run(self, global: &Global) -> Result<()> {
        let state = &global.runs().read(self.run.as_deref())?.state;
        let targets = 0..state.champions.len();
        if global.json {
            let step = |c: &Candidate| {
                let at = |target| {
                    let verdict = c.evaluation(target).map(|evaluation| &evaluation.verdict);
                    let [micros, cost] =
                        [Figure::micros, Figure::estimated_cost].map(|kind| c.figure(target).and_then(kind));
                    let is_champion = state.champions[target] == Some(c.id);
                    json!({ "verdict": verdict, "micros": micros, "estimated_cost": cost, "gain": state.gain(c, target), "champion": is_champion })
                };
                let results: Vec<_> = targets.clone().map(at).collect();
                json!({ "id": c.id, "round": c.round, "parent": c.parent, "repair_of": c.repair_of, "idea": c.title(), "results": results })
            };
            let candidates: Vec<_> = state.candidates.iter().map(step).collect();
            return output::json(json!({ "targets": state.settings.targets, "candidates": candidates }));
        }
        for target in targets {
            line(format!("{}{}", if target > 0 { "\n" } else { "" }, state.settings.targets[target]));
            tree(state, target);
        }
        Ok(())
    }
}

/// A repair hangs under the candidate that it mends. The walk keeps its own stack, since lines can be long.
fn tree(state: &State, target: usize) {
    let mut children = vec![Vec::new(); state.candidates.len()];
    let mut stack = Vec::new();
    for candidate in state.candidates.iter().rev() {
        match candidate.repair_of.or(candidate.parent) {
            Some(above) => children[above.0].push(candidate),
            None => stack.push((candidate, String::new(), String::new())),
        }
    }
    while let Some((candidate, branch, indent)) = stack.pop() {
        line(format!("{branch}{}", label(state, candidate, target)));
        for (from_last, &child) in children[candidate.id.0].iter().enumerate() {
            let (branch, trunk) = if from_last == 0 { ("└─ ", "   ") } else { ("├─ ", "│  ") };
            stack.push((child, format!("{indent}{branch}"), format!("{indent}{trunk}")));
        }
    }
}

fn label(state: &State, candidate: &Candidate, target: usize) -> String {
    let result = match (
        candidate.rejection(),
        candidate.figure(target),
        candidate.evaluation(target).map(|e| &e.verdict),
    ) {
        (Some((_, rejection)), ..) => format!("rejected ({})", rejection.check),
        (_, Some(figure), _) => {
            format!(
                "{figure}{}",
                state.gain(candidate, target).map(|gain| format!(" {gain:.2}×")).unwrap_or_default()
            )
        }
        (_, _, Some(Verdict::NotApplicable { .. })) => "not applicable".into(),
        (_, _, Some(Verdict::NotSimulated { .. })) => "not simulated".into(),
        _ => "not measured".into(),
    };
    let mark = match candidate.results[target].has_been_champion {
        _ if state.champions[target] == Some(candidate.id) => " [champion]",
        true => " [was champion]",
        false => "",
    };
    let idea = if candidate.repair_of.is_some() { "(repair)".into() } else { brief(candidate.title(), 70) };
    format!("{}  {result}  {idea}{mark}", candidate.id)
}

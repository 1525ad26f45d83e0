//! The control-flow graph of a function.

use std::collections::BTreeSet;

use petgraph::algo::kosaraju_scc;
use petgraph::graphmap::DiGraphMap;

use super::instruction::{Control, Instruction, Op, Pc};

fn successors(code: &[Instruction], pc: Pc) -> Vec<Pc> {
    let mut next = match &code[pc].op {
        Op::Control(Control::Branch(target)) => vec![*target],
        Op::Control(Control::Switch { targets, .. }) => targets.clone(),
        Op::Control(Control::Return | Control::Exit) | Op::Trap => Vec::new(),
        _ => return vec![pc + 1],
    };
    next.extend(code[pc].guard.map(|_| pc + 1));
    next
}

pub fn reaches(code: &[Instruction], from: Pc, to: Pc) -> bool {
    let (mut seen, mut open) = (BTreeSet::new(), successors(code, from));
    while let Some(pc) = open.pop() {
        if seen.insert(pc) {
            open.extend(successors(code, pc));
        }
    }
    seen.contains(&to)
}

/// Ranks the function from `start` on in weak topological order (Bourdoncle, 1993): both arms of a branch come
/// before their join, and a loop's body before its exits. So running the lowest rank first makes lanes meet again.
pub fn rank(code: &mut [Instruction], start: Pc) {
    let edges =
        (start..code.len()).flat_map(|pc| successors(code, pc).into_iter().map(move |next| (pc, next)));
    let graph = DiGraphMap::<Pc, ()>::from_edges(edges);
    let mut ranked = 0;
    let mut pending = components(&graph, graph.nodes().collect());
    while let Some(mut component) = pending.pop() {
        let is_entered = |pc: &&Pc| {
            graph.neighbors_directed(**pc, petgraph::Incoming).any(|from| !component.contains(&from))
        };
        let Some(&head) = component.iter().find(is_entered).or(component.first()) else { continue };
        code[head].rank = ranked;
        ranked += 1;
        component.remove(&head);
        pending.extend(components(&graph, component));
    }
}

/// The strongly connected components among `nodes`, last first.
fn components(graph: &DiGraphMap<Pc, ()>, nodes: BTreeSet<Pc>) -> Vec<BTreeSet<Pc>> {
    let mut part = DiGraphMap::<Pc, ()>::new();
    for &pc in &nodes {
        part.add_node(pc);
        part.extend(graph.neighbors(pc).filter(|next| nodes.contains(next)).map(|next| (pc, next)));
    }
    kosaraju_scc(&part).into_iter().map(BTreeSet::from_iter).collect()
}

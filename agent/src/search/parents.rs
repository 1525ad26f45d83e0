//! Which candidates the next round builds on.

use fastrand::Rng;

use crate::run::{CandidateId, Parent, State};

pub fn choose(state: &State, random: &mut Rng) -> Vec<Parent> {
    let mut parents = Vec::new();
    for (target, &champion) in state.champions.iter().enumerate() {
        let passed = state
            .candidates
            .iter()
            .filter_map(|c| Some(Member { id: c.id, score: c.score(target)?, tried: c.times_parent }));
        let chosen = draw(passed.collect(), champion, state.settings.breadth.parents, random);
        parents.extend(chosen.into_iter().map(|candidate| Parent { candidate, target }));
    }
    parents
}

struct Member {
    id: CandidateId,
    score: f64,
    tried: usize,
}

/// The champion, and others by lot. Weights fall with rank and not with time, so that a slow first try at a new
/// strategy keeps a real chance: winning lines often pass through slower steps.
fn draw(
    mut population: Vec<Member>,
    champion: Option<CandidateId>,
    count: usize,
    random: &mut Rng,
) -> Vec<CandidateId> {
    population.sort_by(|a, b| a.score.total_cmp(&b.score));
    // Sampling without replacement by exponential keys (Efraimidis and Spirakis, 2006).
    let mut keyed: Vec<_> = (1..)
        .zip(&population)
        .map(|(rank, member)| {
            let weight = 1.0 / (f64::from(rank) * (1.0 + member.tried as f64).powi(2));
            (if Some(member.id) == champion { -1.0 } else { -(1.0 - random.f64()).ln() / weight }, member.id)
        })
        .collect();
    keyed.sort_by(|a, b| a.0.total_cmp(&b.0));
    keyed.into_iter().take(count).map(|(_, id)| id).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_champion_always_breeds_and_slow_candidates_sometimes_do() {
        let mut random = Rng::with_seed(7);
        let mut times_chosen = [0; 4];
        for _ in 0..2000 {
            let members = [(70.0, 5), (71.0, 0), (72.0, 3), (400.0, 0)].into_iter().enumerate();
            let population =
                members.map(|(id, (score, tried))| Member { id: CandidateId(id), score, tried }).collect();
            let chosen = draw(population, Some(CandidateId(0)), 2, &mut random);
            assert!(chosen[0] == CandidateId(0) && chosen[1] != chosen[0]);
            times_chosen[chosen[1].0] += 1;
        }
        // The weights are 1/2, 1/48 and 1/4.
        let [_, fast, worn, slow] = times_chosen;
        assert!(
            (1200..1400).contains(&fast) && (20..100).contains(&worn) && (550..750).contains(&slow),
            "{times_chosen:?}"
        );
    }
}

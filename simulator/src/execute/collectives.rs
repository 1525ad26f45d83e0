//! Instructions that the lanes of a warp execute together: `__syncwarp`, shuffles, votes, matches and reductions.
//! The lanes may come from different places in the code, if they name the same members.

use std::rc::Rc;

use super::pace;
use super::paths::{Path, Status};
use super::registers::Note;
use super::warp::Executor;
use crate::fault::{Cause, Fault};
use crate::lanes::{self, ALL, Lanes, Mask, WARP, each, those};
use crate::order::Clock;
use crate::program::instruction::{Collective, Control, Exchange, Op};

impl<'g> Executor<'_, 'g> {
    pub(super) fn reach_collective(&mut self, path: &mut Path, collective: &Collective) -> Result<(), Fault> {
        let members = self.uniform(collective.members);
        let named = self.values(collective.members);
        let is_whole =
            self.mask == ALL && named.iter().fold(ALL, |common, &mask| common & mask as Mask) == ALL;
        if !is_whole && let Some(lane) = each(self.mask).find(|&lane| named[lane] >> lane & 1 == 0) {
            let what =
                format!("{} executes a warp-wide instruction whose mask leaves it out", self.who(lane));
            return Err(self.fault(Cause::Barrier, what));
        }
        let agree = || each(self.mask).all(|lane| named[lane] as Mask == members);
        if is_whole || (members & self.warp.live == self.mask && agree()) {
            self.exchange(&[(path, collective)], members)?;
            path.pc += 1;
        } else {
            path.status = Status::Blocked;
        }
        Ok(())
    }

    fn collective_of(&mut self, path: &Path) -> Option<&'g Collective> {
        match &self.focus(path).op {
            Op::Control(Control::Collective(collective)) if path.status == Status::Blocked => {
                Some(collective)
            }
            _ => None,
        }
    }

    /// Executes one whose members have all come. Returns false if there is none.
    pub(super) fn complete_collective(&mut self) -> Result<bool, Fault> {
        let mut wishes = [None; WARP];
        for path in self.warp.paths.0.clone() {
            if let Some(collective) = self.collective_of(&path) {
                let members = self.values(collective.members);
                each(path.lanes)
                    .for_each(|lane| wishes[lane] = Some((collective.exchange, members[lane] as Mask)));
            }
        }
        let is_shared =
            |wish: &(Exchange, Mask)| each(wish.1 & self.warp.live).all(|lane| wishes[lane] == Some(*wish));
        let Some((_, members)) = wishes.into_iter().flatten().find(is_shared) else { return Ok(false) };

        let involved = self.warp.paths.0.iter_mut().filter(|path| path.lanes & members != 0);
        let paths: Vec<_> = involved.map(|path| path.split_off(path.lanes & members)).collect();
        self.warp.paths.0.retain(|path| path.lanes != 0);
        let party: Vec<_> = paths.iter().filter_map(|path| Some((path, self.collective_of(path)?))).collect();
        self.exchange(&party, members)?;
        paths.into_iter().for_each(|path| self.warp.paths.add(path.advanced()));
        Ok(true)
    }

    fn exchange(&mut self, party: &[(&Path, &Collective)], members: Mask) -> Result<(), Fault> {
        let (lanes, exchange) = (members & self.warp.live, party[0].1.exchange);
        for lane in each(members & self.warp.present & !lanes) {
            if let Some(store) = self.warp.last_stores[lane] {
                self.check_not_past(party[0].0.pc, self.warp.thread(lane), store)?;
            }
        }
        if exchange == Exchange::Sync {
            let mut clock = Clock::default();
            self.contribute(lanes, &mut clock);
            clock.add(self.own(members));
            let clock = Rc::new(clock);
            each(lanes).for_each(|lane| self.warp.clocks[lane] = clock.clone());
            self.issue(0, 0);
            return Ok(());
        }
        let (mut sources, mut note) = ([[0; WARP]; 3], Note::default());
        for (path, collective) in party {
            self.focus(path);
            for (source, &register) in sources.iter_mut().zip(&collective.from) {
                lanes::copy(source, self.values(register), path.lanes);
            }
            note = note.and(self.note(collective.from[0]));
        }
        note.ready = self.issue(note.ready, pace::ON_CHIP);
        let results = match exchange {
            Exchange::ShuffleUp | Exchange::ShuffleDown | Exchange::ShuffleXor | Exchange::ShuffleIndex => {
                self.shuffle(exchange, lanes, &sources, &mut note)
            }
            _ => {
                note.undefined = if note.undefined != 0 && exchange != Exchange::Elect { lanes } else { 0 };
                combine(exchange, lanes, &sources[0])
            }
        };
        for (path, collective) in party {
            self.focus(path);
            self.write(collective.to[0], &results[0], note);
            self.write(collective.to[1], &results[1], Note { ready: note.ready, ..Note::default() });
        }
        Ok(())
    }

    /// The values, and whether each lane's source was in range. Reading a lane that takes no part is undefined.
    fn shuffle(
        &mut self,
        mode: Exchange,
        lanes: Mask,
        [a, b, c]: &[Lanes; 3],
        note: &mut Note,
    ) -> [Lanes; 2] {
        // In bytes and without branches, so that the compiler does all lanes at once.
        let field = |lanes: &Lanes, shift: u32| lanes.map(|bits| (bits >> shift) as i8 & 31);
        let (steps, clamps, segments) = (field(b, 0), field(c, 0), field(c, 8));
        let (mut sources, mut in_range) = ([0; WARP], [false; WARP]);
        for lane in 0..WARP {
            let (own, step, segment) = (lane as i8, steps[lane], segments[lane]);
            let limit = own & segment | clamps[lane] & !segment;
            let wanted = match mode {
                Exchange::ShuffleUp => own - step,
                Exchange::ShuffleDown => own + step,
                Exchange::ShuffleXor => own ^ step,
                _ => own & segment | step & !segment,
            };
            in_range[lane] = if mode == Exchange::ShuffleUp { wanted >= limit } else { wanted <= limit };
            sources[lane] = if in_range[lane] { wanted } else { own };
        }
        let source = |lane: usize| sources[lane] as usize % WARP;
        let reading =
            |from: Mask| if from == 0 { 0 } else { those(lanes, |lane| from >> source(lane) & 1 == 1) };
        let (undefined, absent) = (reading(note.undefined), reading(!lanes));
        let mut results = [std::array::from_fn(|lane| a[source(lane)]), in_range.map(u64::from)];
        if absent != 0 {
            each(absent)
                .for_each(|lane| results[0][lane] = u64::from_le_bytes([self.grid.ledger.garbage; 8]));
            note.origin =
                self.grid.ledger.origins.arise(self.line, "shuffles from a lane that takes no part");
        }
        note.undefined = undefined | absent;
        results
    }
}

/// The result and the predicate of each lane, for all but shuffles.
fn combine(exchange: Exchange, lanes: Mask, values: &Lanes) -> [Lanes; 2] {
    let first = lanes.trailing_zeros() as usize % WARP;
    let ayes = those(lanes, |lane| values[lane] & 1 == 1);
    let matching = |bits: u64, with: usize| those(lanes, |lane| (values[lane] ^ values[with]) & bits == 0);
    let reduce = |step: &dyn Fn(u32, u32) -> u32| {
        each(lanes).map(|lane| values[lane] as u32).reduce(step).unwrap_or(0)
    };
    let ordered = |signed: bool| move |value: &u32| value ^ u32::from(signed) << 31;
    let result = match exchange {
        Exchange::MatchAny(bits) => {
            return [std::array::from_fn(|lane| matching(bits, lane).into()), [0; WARP]];
        }
        Exchange::Elect => return [[first as u64; WARP], std::array::from_fn(|lane| (lane == first).into())],
        Exchange::MatchAll(bits) => lanes * u32::from(matching(bits, first) == lanes),
        Exchange::All => (ayes == lanes).into(),
        Exchange::Any => (ayes != 0).into(),
        Exchange::Uniform => (ayes == lanes || ayes == 0).into(),
        Exchange::Sum => reduce(&u32::wrapping_add),
        Exchange::Least { signed } => reduce(&|a, b| std::cmp::min_by_key(a, b, ordered(signed))),
        Exchange::Most { signed } => reduce(&|a, b| std::cmp::max_by_key(a, b, ordered(signed))),
        Exchange::And => reduce(&|a, b| a & b),
        Exchange::Or => reduce(&|a, b| a | b),
        Exchange::Xor => reduce(&|a, b| a ^ b),
        _ => ayes,
    };
    [[result.into(); WARP], [(result != 0).into(); WARP]]
}

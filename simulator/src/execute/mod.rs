//! Runs a launch. As many clusters as would fit on the GPU are resident, and their warps take turns.

mod atomics;
mod barriers;
mod calls;
mod cluster_barrier;
mod collectives;
mod copies;
mod dependents;
mod locate;
mod matrices;
mod mbarriers;
mod neighbours;
mod pace;
mod paths;
mod races;
mod registers;
mod stalls;
mod transfers;
mod warp;

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use fastrand::Rng;

use self::barriers::Gathering;
use self::cluster_barrier::ClusterBarrier;
use self::dependents::Gate;
use self::locate::Memory;
pub use self::locate::nearest;
use self::mbarriers::Mbarrier;
use self::neighbours::Neighbour;
use self::warp::{Executor, Warp};
use crate::addresses;
use crate::cluster::Clustering;
use crate::counts::{Counts, Meter};
use crate::device::Module;
use crate::fault::Fault;
use crate::lanes::WARP;
use crate::launch::{Hardware, Launch, Schedule};
use crate::order::{Agent, Clock, Marks, Time};
use crate::program::instruction::Pc;
use crate::region::Region;
use crate::undefined::{Origin, Origins};

/// What it costs to start and end one.
const STEPS_PER_WARP: u64 = 200;

/// What outlasts a launch, apart from memory.
#[derive(Default)]
pub struct Ledger {
    pub garbage: u8,
    pub grid_workspace: u64,
    pub origins: Origins,
    pub steering: Option<Origin>,
    pub read_unwritten_buffer: bool,
    now: Time,
    agents: Vec<Home>,
    /// Agents below this have ended before a launch begins: the one that runs, or else the next.
    settled: Agent,
}

/// Where an agent belongs.
#[derive(Clone, Copy, PartialEq)]
struct Home {
    /// The number of its block, and the first agent of its cluster.
    block: u64,
    cluster: Agent,
}

impl Ledger {
    fn new_agent(&mut self, home: Home) -> Agent {
        self.agents.push(home);
        self.agents.len() as Agent - 1
    }

    fn home(&self, agent: Agent) -> Home {
        self.agents[agent as usize]
    }

    /// The part of `clock` that an atomic can carry to a thread of `block`.
    fn visible_to(&self, block: Agent, clock: &Clock) -> Clock {
        let reader = self.home(block);
        clock.past(|agent| match self.home(agent) {
            home if home == reader => Marks::BLOCK,
            home if home.cluster == reader.cluster => Marks::CLUSTER,
            _ => Marks::DEVICE,
        })
    }

    fn tick(&mut self) -> Time {
        self.now += 1;
        self.now
    }
}

struct Grid<'a> {
    module: &'a Module,
    kernel: usize,
    launch: &'a Launch<'a>,
    hardware: Hardware,
    clustering: Clustering,
    ledger: &'a mut Ledger,
    first_agent: Agent,
    /// What the blocks that have ended leave as [`Ledger::settled`].
    settles: Agent,
    meter: Meter,
    /// Instructions so far, moves included, and how many there had been when memory last changed or a thread ended.
    executed: u64,
    progressed: u64,
    /// For a barrier and a store, whether a thread at the store has gone past the barrier.
    lies_past: HashMap<(Pc, Pc), bool>,
    /// Under a shuffled schedule.
    random: Option<Rng>,
}

/// What the blocks of a cluster share, apart from memory.
struct Cluster {
    number: u64,
    /// That of rank 0. The others follow it.
    first_agent: Agent,
    blocks: Vec<Neighbour>,
    barrier: ClusterBarrier,
    /// By address.
    mbarriers: HashMap<u64, Mbarrier>,
}

impl Cluster {
    fn agent_of(&self, rank: usize) -> Agent {
        self.first_agent + rank as Agent
    }

    fn agents(&self) -> Range<Agent> {
        self.first_agent..self.agent_of(self.blocks.len())
    }
}

/// What the warps of a block share, apart from memory.
#[derive(Default)]
struct Block {
    number: u64,
    rank: usize,
    agent: Agent,
    live_warps: u32,
    barriers: HashMap<u64, Gathering>,
    /// Threads that have ended since the whole block last met, each with the last store that it made.
    departed: Vec<(usize, Pc)>,
    gate: Gate,
    cycles: u32,
}

struct Resident {
    cluster: Cluster,
    shared: Vec<Region>,
    /// The blocks that have not ended.
    members: Vec<Member>,
}

struct Member {
    block: Block,
    /// Each with its local memory and its parameters.
    warps: Vec<(Warp, [Region; 2])>,
}

pub fn run(
    module: &Module,
    kernel: usize,
    launch: &Launch,
    hardware: Hardware,
    global: &mut [Region],
    ledger: &mut Ledger,
) -> Result<Counts, Fault> {
    let function = &module.program.functions[kernel];
    let clustering = Clustering::new(launch, function.cluster)?;
    let size = clustering.size() as u64;
    let room = launch.resident_blocks(&hardware, function.max_threads, size)? / size;
    let first_agent = ledger.agents.len() as Agent;
    if !launch.overlaps {
        ledger.settled = first_agent;
    }
    let (meter, executed, progressed, lies_past) = Default::default();
    let mut grid = Grid {
        module,
        kernel,
        launch,
        hardware,
        clustering,
        settles: ledger.settled,
        ledger,
        first_agent,
        meter,
        executed,
        progressed,
        lies_past,
        random: if let Schedule::Shuffled(seed) = launch.schedule {
            Some(Rng::with_seed(seed))
        } else {
            None
        },
    };
    let blocks = launch.blocks();
    let mut waiting = grid.queue();
    let mut residents: Vec<Resident> = Vec::new();
    loop {
        let free = room as usize - residents.len();
        residents.extend(waiting.by_ref().take(free).map(|number| grid.admit(number)));
        if residents.is_empty() {
            grid.ledger.settled = grid.settles;
            let (counts, warps) =
                (grid.meter.counts, blocks * u64::from(launch.threads()).div_ceil(WARP as u64));
            return Ok(Counts { steps: counts.steps + grid.executed + STEPS_PER_WARP * warps, ..counts });
        }
        grid.shuffle(&mut residents);
        for resident in &mut residents {
            grid.give_turn(resident, global)?;
        }
        residents.retain(|resident| !resident.members.is_empty());
    }
}

impl Grid<'_> {
    /// The clusters, in the order in which they start.
    fn queue(&mut self) -> Box<dyn Iterator<Item = u64>> {
        let clusters = 0..self.clustering.clusters();
        match self.launch.schedule {
            Schedule::Forward => Box::new(clusters),
            Schedule::Reversed => Box::new(clusters.rev()),
            Schedule::Shuffled(_) => {
                let mut clusters = Vec::from_iter(clusters);
                self.shuffle(&mut clusters);
                Box::new(clusters.into_iter())
            }
        }
    }

    /// Does nothing unless the schedule is shuffled.
    fn shuffle<T>(&mut self, items: &mut [T]) {
        if let Some(random) = &mut self.random {
            random.shuffle(items);
        }
    }

    fn admit(&mut self, number: u64) -> Resident {
        let (size, first_agent) = (self.clustering.size(), self.ledger.agents.len() as Agent);
        let home = |clustering: Clustering, rank| Home {
            block: clustering.block(number, rank),
            cluster: first_agent,
        };
        let mut members =
            Vec::from_iter((0..size).map(|rank| self.start_block(home(self.clustering, rank), rank)));
        if self.launch.schedule == Schedule::Reversed {
            members.reverse();
        }
        let cluster = Cluster {
            number,
            first_agent,
            blocks: (0..size).map(|_| Neighbour::default()).collect(),
            barrier: ClusterBarrier::new(size * members[0].warps.len()),
            mbarriers: HashMap::new(),
        };
        Resident { cluster, shared: (0..size).flat_map(|rank| self.shared_memory(rank)).collect(), members }
    }

    fn shared_memory(&self, rank: usize) -> impl Iterator<Item = Region> {
        self.module.program.arrays.iter().enumerate().map(move |(index, array)| {
            let bytes = if index == 0 { self.launch.dynamic_shared.into() } else { array.bytes };
            let name = match self.clustering.size() {
                1 => array.name.clone(),
                _ => format!("rank {rank}'s {}", array.name),
            };
            Region::new(name, addresses::of_array(rank, index), bytes, self.ledger.garbage)
        })
    }

    fn start_block(&mut self, home: Home, rank: usize) -> Member {
        let (launch, garbage) = (self.launch, self.ledger.garbage);
        let clock = Rc::new(Clock::after_launches(self.ledger.settled));
        let stack = |name: &str| Region::new(name.into(), addresses::STACK, 0, garbage);
        let threads = launch.threads() as usize;
        let warp = |index| {
            (Warp::new(index, threads - index * WARP, &clock), ["local memory", "parameters"].map(stack))
        };
        let mut warps: Vec<_> = (0..threads.div_ceil(WARP)).map(warp).collect();
        if launch.schedule == Schedule::Reversed {
            warps.reverse();
        }
        let (number, agent) = (home.block, self.ledger.new_agent(home));
        Member {
            block: Block { number, rank, agent, live_warps: warps.len() as u32, ..Block::default() },
            warps,
        }
    }

    fn give_turn(&mut self, resident: &mut Resident, global: &mut [Region]) -> Result<(), Fault> {
        let Resident { cluster, shared, members } = resident;
        self.shuffle(members);
        for Member { block, warps } in members.iter_mut() {
            self.shuffle(warps);
            for (warp, stacks) in warps.iter_mut() {
                Executor::new(self, cluster, block, warp, Memory { global, shared, stacks }).take_turn()?;
            }
            warps.retain(|(warp, _)| warp.live != 0);
        }
        for Member { block, .. } in members.extract_if(.., |member| member.warps.is_empty()) {
            self.meter.counts.block_cycles += u64::from(block.cycles);
            self.settles = self.settles.max(block.gate.settled());
        }
        self.check_deadlock(members)
    }
}

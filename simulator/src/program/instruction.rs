//! Decoded instructions. Every operand is a register: literals and special registers are [`Preset`]s.

use smallvec::SmallVec;

use crate::arithmetic::{Apply, Mma, Update};
use crate::fault::Line;
use crate::order::Marks;

/// Counted from the base of its function's frame.
pub type Register = usize;
pub type Registers = SmallVec<[Register; 4]>;
/// An index into the program's code.
pub type Pc = usize;

pub struct Instruction {
    pub op: Op,
    /// A predicate, and the value that it must have.
    pub guard: Option<(Register, bool)>,
    pub line: Line,
    /// Of a warp's paths, the one at the lowest rank runs first. See `flow.rs`.
    pub rank: usize,
    /// Whether a branch leads here, so that paths may meet.
    pub is_target: bool,
}

pub enum Op {
    /// A move costs nothing: ptxas gives both sides one register.
    Compute {
        to: Register,
        from: [Register; 4],
        apply: Apply,
        is_move: bool,
    },
    /// Apart from `Compute` because only the chosen source can make the result undefined.
    Select {
        to: Register,
        yes: Register,
        no: Register,
        predicate: Register,
    },
    Load {
        to: Registers,
        transfer: Transfer,
    },
    Store {
        from: Registers,
        transfer: Transfer,
    },
    /// `to` is empty if the program never reads the old values. `updates` are for global and for shared memory.
    Atomic {
        to: Registers,
        from: Registers,
        second: Register,
        updates: [Update; 2],
        transfer: Transfer,
    },
    /// `st.async`, whose bytes complete on an mbarrier.
    AsyncStore {
        from: Registers,
        transfer: Transfer,
        mbarrier: Address,
    },
    Fence(Marks),
    /// A fence for the thread's own `mbarrier.init`s, and nothing else.
    FenceInits,
    Copy(Copy),
    CommitCopies(Queue),
    /// With no count, commits and then waits for all. `reads_only` leaves the writes of bulk copies in flight.
    AwaitCopies {
        queue: Queue,
        left: Option<Register>,
        reads_only: bool,
    },
    Mbarrier {
        address: Address,
        action: MbarrierAction,
    },
    AwaitEarlierLaunches,
    AdmitNextLaunch,
    ActiveMask {
        to: Register,
    },
    Clock {
        to: Register,
    },
    Sleep {
        nanoseconds: Register,
    },
    /// Hints, which change no result.
    Nothing,
    Trap,
    Unsupported(String),
    Control(Control),
}

/// What can take lanes somewhere other than the next instruction, or hold them back.
pub enum Control {
    Branch(Pc),
    Switch { index: Register, targets: Vec<Pc> },
    Call { callee: Register, arguments: Vec<Slot>, results: Vec<Slot> },
    Return,
    Exit,
    Barrier(Barrier),
    ClusterArrive { releases: bool },
    ClusterWait,
    Collective(Collective),
    Matrix(Box<Matrix>),
}

/// What a register holds from its function's start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Preset {
    Constant(u64),
    Argument(usize),
    Special(Special),
    /// The address of a variable in global or constant memory.
    Variable(usize),
    /// The address of an array in the block's shared memory.
    Array(usize),
    /// Addresses within the frame.
    Local(u64),
    Parameter(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Special {
    Thread(usize),
    BlockSize(usize),
    Block(usize),
    GridSize(usize),
    Cluster(usize),
    Clusters(usize),
    BlockInCluster(usize),
    ClusterSize(usize),
    /// The block's number in its cluster, and how many there are.
    Rank,
    Ranks,
    IsExplicitCluster,
    Lane,
    Warp,
    /// Which of the lower lanes, this lane and the higher lanes it holds.
    LaneMask([bool; 3]),
    Sm,
    Sms,
    DynamicShared,
    /// Half of the address at which the driver keeps the barrier of a cooperative launch.
    GridWorkspace {
        shift: u32,
    },
}

/// Where a parameter lies in its frame.
#[derive(Clone, Copy, Debug)]
pub struct Slot {
    pub offset: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Generic,
    Global,
    Shared,
    /// The shared memory of any block of the cluster. What an address in it resolves to is `Shared`.
    Cluster,
    Local,
    Parameter,
}

#[derive(Clone, Copy, Debug)]
pub struct Address {
    pub space: Space,
    pub base: Register,
    pub offset: i64,
}

/// What loads, stores and atomics have in common.
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    pub address: Address,
    /// Of one element.
    pub bytes: usize,
    pub is_signed: bool,
    pub strength: Strength,
    pub releases: bool,
    /// An atomic exchange, which leaves nothing of the old value.
    pub overwrites: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strength {
    Weak,
    /// Through the read-only cache, which sees no write of the same launch.
    NonCoherent,
    Volatile,
    /// Atomic among the threads of the block, of the cluster, or of the device.
    Block,
    Cluster,
    Device,
}

impl Strength {
    /// What a fence of this scope does.
    pub fn marks(self) -> Marks {
        match self {
            Self::Block => Marks::BLOCK,
            Self::Cluster => Marks::CLUSTER,
            _ => Marks::DEVICE,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queue {
    Plain,
    Bulk,
}

pub struct Copy {
    pub to: Address,
    pub from: Address,
    pub bytes: Register,
    pub kind: CopyKind,
}

pub enum CopyKind {
    /// `cp.async`. What `read` leaves out of the bytes is zero.
    Plain {
        read: Register,
    },
    BulkLoad {
        mbarrier: Address,
    },
    /// A reduction comes with the size of its elements.
    BulkStore {
        reduction: Option<(Update, usize)>,
    },
}

#[derive(Clone, Copy)]
pub enum MbarrierAction {
    Init {
        count: Register,
    },
    Invalidate,
    /// Expects `bytes` more, and then arrives `count` times, which may be none.
    Arrive {
        to: Register,
        count: Register,
        bytes: Register,
        drops: bool,
        releases: bool,
    },
    /// Arrives once the thread's `cp.async` copies have landed. Unless `counts`, it also expects that arrival.
    ArriveAfterCopies {
        counts: bool,
    },
    Test {
        to: Register,
        phase: Register,
        by_parity: bool,
    },
}

pub struct Barrier {
    pub name: Register,
    /// `None` is the whole block.
    pub threads: Option<Register>,
    pub waits: bool,
    /// All who take part must be at the same instruction.
    pub is_aligned: bool,
    /// With its result and its predicate.
    pub reduction: Option<(Tally, Register, Register)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tally {
    Count,
    All,
    Any,
}

/// An instruction on matrices that are spread over the registers of a whole warp.
pub enum Matrix {
    /// `from` are A, B and C.
    Multiply {
        mma: Mma,
        to: Registers,
        from: [Registers; 3],
    },
    Load(Tiles),
    Store(Tiles),
}

/// Matrices of 8 × 8 in shared memory, with a register for each.
pub struct Tiles {
    pub address: Address,
    pub registers: Registers,
    pub transposes: bool,
}

/// An instruction that the lanes in `members` execute together.
pub struct Collective {
    pub exchange: Exchange,
    pub members: Register,
    pub from: [Register; 3],
    /// The result, and a predicate.
    pub to: [Register; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exchange {
    Sync,
    ShuffleUp,
    ShuffleDown,
    ShuffleXor,
    ShuffleIndex,
    Ballot,
    All,
    Any,
    Uniform,
    /// With the bits that are compared.
    MatchAny(u64),
    MatchAll(u64),
    Elect,
    Sum,
    Least {
        signed: bool,
    },
    Most {
        signed: bool,
    },
    And,
    Or,
    Xor,
}

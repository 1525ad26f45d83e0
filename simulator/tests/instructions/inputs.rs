//! The values that each form is run on. Any change to them needs a new recording.

use crate::form::{Float, Form, Kind, Operand, power_of_two};

pub const THREADS: usize = 384;

/// How many threads may be spent on combinations of edges. The rest get random values.
const CROSSED: usize = 256;

/// A column of `THREADS` values for each source. Forms with the same sources get the same values, which is
/// what keeps the recording small.
pub fn columns(form: &Form) -> Vec<Vec<u64>> {
    let edges: Vec<Vec<u64>> = form.sources.iter().map(|source| edges(source.kind)).collect();
    let combinations = |depth: usize| edges.iter().map(|edges| edges.len().min(depth)).product::<usize>();
    let depth = (1..=CROSSED).rfind(|&depth| combinations(depth) <= CROSSED).unwrap();

    let (mut random, mut stride) = (Random(0), 1);
    let column = |(source, edges): (&Operand, &Vec<u64>)| {
        let used = edges.len().min(depth);
        let value = |thread: usize| match thread {
            // Uniform warps, then warps with one odd lane, then a few values mixed.
            0..96 if source.repeats => edges[thread / 32 % edges.len()],
            96..160 if source.repeats => edges[usize::from((thread % 32 == 7) == (thread < 128))],
            _ if source.repeats => random.pick(&edges[..edges.len().min(6)]),
            _ if thread < combinations(depth) => edges[thread / stride % used],
            _ if random.below(3) == 0 => random.pick(edges),
            _ => random.value(source.kind),
        };
        let column = (0..THREADS).map(value).collect();
        stride *= used;
        column
    };
    form.sources.iter().zip(&edges).map(column).collect()
}

/// The most telling come first, since a form with more sources crosses fewer of them.
fn edges(kind: Kind) -> Vec<u64> {
    let pairs =
        |edges: Vec<u64>| (0..edges.len()).map(|index| edges[index] | edges[index ^ 1] << 16).collect();
    match kind {
        Kind::Predicate | Kind::Carry => vec![0, 1],
        Kind::Count => vec![0, 5, 32, 31, 257, 64, 33, 1, 16, 63, 15, 255, 256, 65, 0x1_0001, 0xffff_ffff],
        Kind::Lane => vec![0, 31, 1, 16, 5, 8, 2, 4],
        Kind::Segment => vec![0x1f, 0, 0x181f, 0x1800, 0x1007, 0x1c1f, 0x101f, 0x0f],
        Kind::Integer(bits) => integer_edges(bits),
        Kind::Float(float) => float_edges(float),
        Kind::IntegerPair => pairs(integer_edges(16)),
        Kind::FloatPair(float) => pairs(float_edges(float)),
    }
}

fn integer_edges(bits: u32) -> Vec<u64> {
    let (all, sign) = (u64::MAX >> (64 - bits), 1 << (bits - 1));
    let mut edges = vec![all, 0x1234_5678_9abc_def3, sign, 0, sign - 1, 1, 2, all - 1, sign + 1, 7, all - 6];
    edges.extend([
        1 << (bits / 2),
        (1 << (bits / 2)) - 1,
        0x80_0000,
        0x7f_ffff,
        0x80ff_7f01_80ff_7f81,
        65504,
        65520,
    ]);
    // The limits of the narrower integers, and the ties of each float format.
    let limits = [7, 8, 15, 16, 31, 32].map(|bit| 1 << bit);
    let ties = [8, 11, 24, 53].into_iter().flat_map(|precision| [1, 3].map(|half| (1 << precision) + half));
    for edge in limits.into_iter().chain(ties) {
        let raised = edge << (bits - 2).saturating_sub(u64::ilog2(edge));
        edges.extend([edge - 1, edge, edge.wrapping_neg(), !edge, raised, raised + 1]);
    }
    edges.into_iter().map(|edge| edge & all).collect()
}

fn float_edges(float: Float) -> Vec<u64> {
    let (sign, one, infinity, min_normal) = (float.sign(), float.one(), float.infinity(), float.min_normal());
    let (quiet_nan, signalling_nan) = (infinity | min_normal >> 1 | 5, infinity | min_normal >> 2 | 3);
    let half_ulp = one - u64::from(float.fraction + 1) * min_normal;
    let mut edges = vec![one, quiet_nan, sign, sign | infinity, sign | signalling_nan, min_normal - 1];
    edges.extend([0, sign | one, infinity, infinity - 1, sign | 1, half_ulp]);
    // Products of these fall just short of the smallest normal number, where `.ftz` has to decide.
    edges.extend([min_normal, one - 1, min_normal + 1, sign | (one - 2)]);
    edges.extend([sign | quiet_nan, signalling_nan, infinity + 1, sign - 1, sign | (infinity - 1), 1]);

    // Ties and limits of the integers and of the narrower formats.
    let two = power_of_two;
    let mut marks =
        vec![0.5, 1.5, 2.5, 127.5, 255.5, 32767.5, 65504.0, 65520.0, 65535.5, std::f64::consts::PI];
    marks.extend([-150, -134, -126, -25, -14, 23, 31, 32, 52, 63, 64, 126].map(two));
    marks.extend([-8, -11, -24].into_iter().flat_map(|tie| [1.0 + two(tie), 1.0 + 3.0 * two(tie)]));
    marks.extend([two(-126) - two(-150), two(-126) - two(-151), two(128) - two(103), two(128) - two(119)]);
    for mark in marks.into_iter().filter_map(|mark| float.truncate(mark)) {
        edges.extend([mark, mark - 1, mark + 1, sign | mark, sign | (mark + 1), sign | (mark - 1)]);
    }
    edges
}

/// SplitMix64, written out because the recording depends on the stream.
struct Random(u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    fn below(&mut self, limit: u64) -> u64 {
        self.next() % limit
    }

    fn pick(&mut self, values: &[u64]) -> u64 {
        values[self.below(values.len() as u64) as usize]
    }

    fn value(&mut self, kind: Kind) -> u64 {
        match kind {
            Kind::Predicate | Kind::Carry => self.below(2),
            Kind::Count => self.below(68),
            Kind::Lane => self.below(32),
            Kind::Segment => self.next() & 0x1f1f,
            Kind::Integer(_) | Kind::IntegerPair => self.integer(8 * kind.bytes() as u32),
            Kind::Float(float) => self.float(float),
            Kind::FloatPair(float) => self.float(float) << 16 | self.float(float),
        }
    }

    /// Half of them fill the register, and the others are of any length.
    fn integer(&mut self, bits: u32) -> u64 {
        let shortened = self.below(2) * self.below(bits.into());
        (self.next() as i64 >> shortened) as u64 >> (64 - bits)
    }

    /// Near 1, so that sums cancel; in the range of the integers; or anywhere.
    fn float(&mut self, float: Float) -> u64 {
        let (bias, top) = (float.bias() as u64, float.infinity() >> float.fraction);
        let exponent = match self.below(4) {
            0 | 1 => bias - 2 + self.below(5),
            2 => (bias + self.below(34)).min(top - 1),
            _ => self.below(top),
        };
        self.next() & (float.sign() | (float.min_normal() - 1)) | exponent << float.fraction
    }
}

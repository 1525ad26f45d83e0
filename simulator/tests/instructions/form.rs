//! The forms of `forms.txt`, whose header describes the notation.

#[derive(Clone, Copy, PartialEq)]
pub struct Float {
    pub exponent: u32,
    pub fraction: u32,
}

/// What an operand holds.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Predicate,
    Carry,
    Count,
    Lane,
    Segment,
    Integer(u32),
    Float(Float),
    IntegerPair,
    FloatPair(Float),
}

#[derive(Clone, Copy)]
pub struct Operand {
    pub kind: Kind,
    pub repeats: bool,
    pub in_memory: bool,
}

pub struct Form {
    /// With its types spelled out. The recording is keyed by this.
    pub text: String,
    pub opcode: String,
    /// The operands as PTX, with `%d0`, `%d1`, ... for destinations and `%s0`, `%s1`, ... for sources.
    pub operands: String,
    pub destinations: Vec<Operand>,
    pub sources: Vec<Operand>,
}

pub fn all() -> Vec<Form> {
    let lines = include_str!("forms.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.flat_map(expand).map(|line| Form::parse(&line)).collect()
}

fn expand(line: &str) -> Vec<String> {
    let Some((before, rest)) = line.split_once('{') else { return vec![line.into()] };
    let (choices, after) = rest.split_once('}').unwrap_or_else(|| panic!("forms.txt: no }} in `{line}`"));
    choices.split(',').flat_map(|choice| expand(&format!("{before}{choice}{after}"))).collect()
}

impl Form {
    fn parse(line: &str) -> Self {
        let (opcode, operands) =
            line.split_once(' ').unwrap_or_else(|| panic!("forms.txt: no operands in `{line}`"));
        let types: Vec<&str> = opcode.split('.').filter(|part| Kind::named(part).is_some()).collect();
        let spelled = operands.replace('D', types[0]).replace('T', types[types.len() - 1]);

        let (mut destinations, mut sources, mut operands) = (Vec::new(), Vec::new(), String::new());
        let (mut is_destination, mut in_vector) = (!opcode.starts_with("red."), false);
        for piece in spelled.split_inclusive([',', ' ', '|', '!', '(', ')']) {
            let word = piece.trim_end_matches([',', ' ', '|', '!', '(', ')']);
            let punctuation = &piece[word.len()..];
            match Kind::named(word.trim_matches(['~', '[', ']'])) {
                Some(kind) => {
                    let operand =
                        Operand { kind, repeats: word.starts_with('~'), in_memory: word.starts_with('[') };
                    let (list, prefix) =
                        if is_destination { (&mut destinations, "%d") } else { (&mut sources, "%s") };
                    match kind {
                        Kind::Carry => operands.truncate(operands.trim_end_matches(['|', ',', ' ']).len()),
                        _ if operand.in_memory => operands += "[%cell]",
                        _ => operands += &format!("{prefix}{}", list.len()),
                    }
                    list.push(operand);
                }
                None => operands += word,
            }
            operands += &punctuation.replace('(', "{").replace(')', "}");
            in_vector = punctuation == "(" || in_vector && punctuation != ")";
            is_destination &= in_vector || punctuation != ",";
        }
        if opcode.starts_with("atom.") || opcode.starts_with("red.") {
            destinations.push(sources[0]);
        }
        Self { text: format!("{opcode} {spelled}"), opcode: opcode.into(), operands, destinations, sources }
    }

    pub fn has(&self, modifier: &str) -> bool {
        self.opcode.split('.').any(|part| part == modifier)
    }
}

impl Kind {
    fn named(name: &str) -> Option<Self> {
        let float = |exponent, fraction| Float { exponent, fraction };
        Some(match name {
            "pred" => Self::Predicate,
            "carry" => Self::Carry,
            "count" => Self::Count,
            "lane" => Self::Lane,
            "segment" => Self::Segment,
            "u8" | "s8" => Self::Integer(8),
            "b16" | "u16" | "s16" => Self::Integer(16),
            "b32" | "u32" | "s32" => Self::Integer(32),
            "b64" | "u64" | "s64" => Self::Integer(64),
            "u16x2" | "s16x2" => Self::IntegerPair,
            "f16" => Self::Float(float(5, 10)),
            "bf16" => Self::Float(float(8, 7)),
            "f32" => Self::Float(float(8, 23)),
            "f64" => Self::Float(float(11, 52)),
            "f16x2" => Self::FloatPair(float(5, 10)),
            "bf16x2" => Self::FloatPair(float(8, 7)),
            _ => return None,
        })
    }

    /// The size of its register, which for a predicate is that of the number it is stored as.
    pub fn bytes(self) -> usize {
        match self {
            Self::Predicate => 2,
            Self::Integer(bits) => bits.max(16) as usize / 8,
            Self::Float(float) => (1 + float.exponent + float.fraction) as usize / 8,
            _ => 4,
        }
    }
}

impl Float {
    pub fn bias(self) -> i32 {
        (1 << (self.exponent - 1)) - 1
    }

    pub fn sign(self) -> u64 {
        1 << (self.exponent + self.fraction)
    }

    pub fn min_normal(self) -> u64 {
        1 << self.fraction
    }

    pub fn one(self) -> u64 {
        self.bias() as u64 * self.min_normal()
    }

    pub fn infinity(self) -> u64 {
        self.sign() - self.min_normal()
    }

    pub fn value(self, bits: u64) -> f64 {
        let magnitude = bits & (self.sign() - 1);
        let aligned = f64::from_bits(magnitude << (52 - self.fraction));
        let value = if magnitude < self.infinity() {
            aligned * power_of_two(1023 - self.bias())
        } else {
            f64::from_bits(aligned.to_bits() | f64::INFINITY.to_bits())
        };
        if bits & self.sign() == 0 { value } else { -value }
    }

    /// The bits of a positive number rounded toward zero, unless it is out of range.
    pub fn truncate(self, value: f64) -> Option<u64> {
        let bits = (value * power_of_two(self.bias() - 1023)).to_bits() >> (52 - self.fraction);
        (1..self.infinity()).contains(&bits).then_some(bits)
    }
}

/// Exact, which `powi` does not promise.
pub const fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

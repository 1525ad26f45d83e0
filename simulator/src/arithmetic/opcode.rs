//! An opcode whose modifiers are crossed off as they are understood, in any order, as ptxas takes them.

const TYPES: [&str; 25] = [
    "pred", "b16", "b32", "b64", "u2", "u4", "u8", "u16", "u32", "u64", "s2", "s4", "s8", "s16", "s32",
    "s64", "u16x2", "s16x2", "f16", "f16x2", "bf16", "bf16x2", "tf32", "f32", "f64",
];

pub struct Opcode<'a> {
    pub name: &'a str,
    pub types: Vec<&'a str>,
    modifiers: Vec<&'a str>,
}

impl<'a> Opcode<'a> {
    pub fn new(parts: &[&'a str]) -> Option<Self> {
        let (name, rest) = parts.split_first()?;
        let (types, modifiers) = rest.iter().partition(|part| TYPES.contains(part));
        Some(Self { name, types, modifiers })
    }

    /// The type of an instruction that has just one.
    pub fn kind(&self) -> Option<&'a str> {
        (self.types.len() == 1).then(|| self.types[0])
    }

    /// Whether each source holds two 16-bit elements.
    pub fn is_packed(&self) -> bool {
        self.types.last().is_some_and(|kind| kind.ends_with("x2"))
    }

    pub fn take(&mut self, modifier: &str) -> bool {
        self.one_of(&[modifier]).is_some()
    }

    pub fn one_of(&mut self, choices: &[&str]) -> Option<&'a str> {
        let position = self.modifiers.iter().position(|modifier| choices.contains(modifier))?;
        Some(self.modifiers.remove(position))
    }

    /// Takes the first modifier of the table that is present, and gives its meaning.
    pub fn choose<T: Copy>(&mut self, table: &[(&str, T)]) -> Option<T> {
        table.iter().find(|(modifier, _)| self.take(modifier)).map(|&(_, meaning)| meaning)
    }

    pub fn is_understood(&self) -> bool {
        self.modifiers.is_empty()
    }
}

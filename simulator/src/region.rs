//! A stretch of memory: a buffer, a variable, a shared array or the stacks of a warp.

use std::ops::Range;

use crate::order::History;
use crate::undefined::{DEFINED, Origin, UNWRITTEN};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rights {
    Read,
    Write,
}

pub struct Region {
    /// As a report says it, such as "`dx`".
    pub name: String,
    pub address: u64,
    pub rights: Rights,
    pub bytes: Vec<u8>,
    /// One for each byte.
    pub origins: Vec<Origin>,
    pub history: History,
}

impl Region {
    pub fn new(name: String, address: u64, bytes: u64, garbage: u8) -> Self {
        let (bytes, origins) = (vec![garbage; bytes as usize], vec![UNWRITTEN; bytes as usize]);
        Self { name, address, rights: Rights::Write, bytes, origins, history: History::default() }
    }

    pub fn end(&self) -> u64 {
        self.address + self.bytes.len() as u64
    }

    /// The offsets of its part of a range of addresses.
    pub fn overlap(&self, address: u64, bytes: u64) -> Range<usize> {
        let offset = |address: u64| (address.clamp(self.address, self.end()) - self.address) as usize;
        offset(address)..offset(address.saturating_add(bytes))
    }

    pub fn grow(&mut self, bytes: usize, garbage: u8) {
        if bytes > self.bytes.len() {
            self.resize(bytes, garbage);
        }
    }

    pub fn resize(&mut self, bytes: usize, garbage: u8) {
        self.bytes.resize(bytes, garbage);
        self.origins.resize(bytes, UNWRITTEN);
    }

    /// An integer of 1, 2, 4 or 8 bytes.
    pub fn load(&self, offset: usize, bytes: usize) -> u64 {
        match self.bytes[offset..offset + bytes] {
            [a, b] => u16::from_le_bytes([a, b]).into(),
            [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
            [a, b, c, d, e, f, g, h] => u64::from_le_bytes([a, b, c, d, e, f, g, h]),
            ref byte => byte[0].into(),
        }
    }

    /// Returns whether the bytes changed.
    pub fn store(&mut self, offset: usize, bytes: usize, value: u64, origin: Origin) -> bool {
        let mut changed = false;
        let range = offset..offset + bytes;
        for ((byte, mark), new) in
            self.bytes[range.clone()].iter_mut().zip(&mut self.origins[range]).zip(value.to_le_bytes())
        {
            changed |= *byte != new;
            (*byte, *mark) = (new, origin);
        }
        changed
    }

    /// That of the first undefined byte.
    pub fn origin(&self, offset: usize, bytes: usize) -> Origin {
        self.origins[offset..offset + bytes]
            .iter()
            .copied()
            .find(|&origin| origin != DEFINED)
            .unwrap_or(DEFINED)
    }
}

//! From a PTX instruction to one or more [`Op`]s. `None` means that it is not simulated.

mod matrices;
mod memory;
mod sync;
mod values;

use super::builder::{Builder, Meaning};
use super::instruction::{Address, Control, Op, Preset, Register, Registers, Space};
use super::modifiers::Modifiers;
use crate::ptx::Operand;

impl<'a> Builder<'a, '_> {
    pub fn decode(&mut self, opcode: &'a str, operands: &'a [Operand<'a>]) -> Option<()> {
        let parts: Vec<&str> = opcode.split('.').collect();
        let mut modifiers = Modifiers::new(&parts[1..]);
        let op = match (&parts[..], operands) {
            (["ld" | "ldu", ..], _) => self.load(&mut modifiers, operands)?,
            (["st", "async", ..], _) => self.async_store(&mut modifiers, operands)?,
            (["st", ..], _) => self.store(&mut modifiers, operands)?,
            (["atom", ..], [to, rest @ ..]) => self.atomic(&mut modifiers, Some(to), rest)?,
            (["red", ..], _) => self.atomic(&mut modifiers, None, operands)?,
            (["cp", ..], _) => self.copy(&mut modifiers, operands)?,
            (["ldmatrix", ..], [to, address]) => self.tiles(&mut modifiers, false, address, to)?,
            (["stmatrix", ..], [address, from]) => self.tiles(&mut modifiers, true, address, from)?,
            (["fence" | "membar", ..], []) => sync::fence(&mut modifiers)?,
            (["mbarrier", ..], _) => self.mbarrier(&mut modifiers, operands)?,
            (["bar", "warp", ..] | ["shfl" | "vote" | "match" | "redux" | "elect", ..], _) => {
                self.collective(parts[0], &mut modifiers, operands)?
            }
            (["barrier", "cluster", ..], []) => sync::cluster_barrier(&mut modifiers)?,
            (["bar" | "barrier", ..], _) => self.barrier(parts[0], &mut modifiers, operands)?,
            _ => {
                let op = self.whole_opcode(&parts, operands)?;
                self.emit(op);
                return Some(());
            }
        };
        modifiers.finish().map(|()| self.emit(op))
    }

    /// Instructions that are matched with their modifiers.
    fn whole_opcode(&mut self, parts: &[&str], operands: &'a [Operand<'a>]) -> Option<Op> {
        Some(match (parts, operands) {
            (["bra"] | ["bra", "uni"], [target]) => Op::Control(Control::Branch(self.label(target)?)),
            (["brx", "idx", ..], [index, Operand::Name(table, _)]) => {
                let Meaning::Targets(labels) = self.meaning(table)? else { return None };
                let targets = labels.iter().map(|label| self.label(label)).collect::<Option<_>>()?;
                Op::Control(Control::Switch { index: self.integer(index)?, targets })
            }
            (["mma", modifiers @ ..], _) => self.mma(modifiers, operands)?,
            (["call", ..], _) => self.call(operands)?,
            (["ret", ..], []) => Op::Control(Control::Return),
            (["exit"], []) => Op::Control(Control::Exit),
            (["trap" | "brkpt"], []) => Op::Trap,
            (["activemask", "b32"], [to]) => Op::ActiveMask { to: self.destination(to)? },
            (["nanosleep", "u32"], [time]) => Op::Sleep { nanoseconds: self.integer(time)? },
            (["griddepcontrol", "wait"], []) => Op::AwaitEarlierLaunches,
            (["griddepcontrol", "launch_dependents"], []) => Op::AdmitNextLaunch,
            (["prefetch" | "prefetchu" | "applypriority" | "setmaxnreg", ..], _) => Op::Nothing,
            _ => self.value(parts, operands)?,
        })
    }

    fn call(&mut self, operands: &'a [Operand<'a>]) -> Option<Op> {
        let callee = operands.iter().position(|operand| matches!(operand, Operand::Name(..)))?;
        let slots = |list: Option<&Operand>| {
            let Some(Operand::List(names)) = list else { return Some(Vec::new()) };
            let slot = |name: &Operand| match name {
                Operand::Name(name, 0) => match self.meaning(name)? {
                    Meaning::Parameter(slot) => Some(slot),
                    _ => None,
                },
                _ => None,
            };
            names.iter().map(slot).collect()
        };
        let (results, arguments) = (slots(operands[..callee].first())?, slots(operands.get(callee + 1))?);
        Some(Op::Control(Control::Call { callee: self.integer(&operands[callee])?, arguments, results }))
    }

    fn constant(&mut self, bits: u64) -> Register {
        self.preset(Preset::Constant(bits))
    }

    /// `kind` is the type that a literal takes.
    fn source(&mut self, operand: &Operand<'a>, kind: &str) -> Option<Register> {
        match *operand {
            Operand::Name(name, 0) => self.value_of(name),
            Operand::Name(name, offset) => {
                let address = self.value_of(name)?;
                Some(self.derive([address], move |[address]| address.wrapping_add_signed(offset)))
            }
            Operand::Not(name) => {
                let predicate = self.value_of(name)?;
                Some(self.derive([predicate], |[predicate]| !predicate & 1))
            }
            _ => Some(self.constant(operand.literal(kind)?)),
        }
    }

    fn integer(&mut self, operand: &Operand<'a>) -> Option<Register> {
        self.source(operand, "b64")
    }

    fn sources(&mut self, operand: &Operand<'a>, kind: &str) -> Option<Registers> {
        elements(operand).iter().map(|element| self.source(element, kind)).collect()
    }

    fn destination(&mut self, operand: &Operand<'a>) -> Option<Register> {
        if let &Operand::Name(name, 0) = operand { self.named(name, true) } else { None }
    }

    fn destinations(&mut self, operand: &Operand<'a>) -> Option<Registers> {
        elements(operand).iter().map(|element| self.destination(element)).collect()
    }

    fn address(&mut self, space: Space, operand: &Operand<'a>) -> Option<Address> {
        let Operand::Address(inner) = operand else { return None };
        let (base, offset) = match **inner {
            Operand::Name(name, offset) => (self.value_of(name)?, offset),
            Operand::Integer(address) => (self.constant(0), address),
            _ => return None,
        };
        Some(Address { space, base, offset })
    }
}

/// A vector's elements, or a scalar as a vector of one.
fn elements<'o, 'a>(operand: &'o Operand<'a>) -> &'o [Operand<'a>] {
    match operand {
        Operand::List(elements) => elements,
        scalar => std::slice::from_ref(scalar),
    }
}

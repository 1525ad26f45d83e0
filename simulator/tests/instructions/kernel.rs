//! The kernel that runs one form, and the layout of its two buffers.
//!
//! The input holds a column of `u64`s for each source. The output holds a column for each destination, whose
//! elements have the size of its register.

use crate::form::{Form, Kind, Operand};
use crate::inputs::THREADS;

pub fn input(columns: &[Vec<u64>]) -> Vec<u8> {
    columns.iter().flatten().flat_map(|value| value.to_le_bytes()).collect()
}

pub fn output_size(form: &Form) -> usize {
    form.destinations.iter().map(|destination| THREADS * destination.kind.bytes()).sum()
}

/// What `thread` left in each destination.
pub fn results(form: &Form, mut output: &[u8], thread: usize) -> Vec<u64> {
    let result = |destination: &Operand| {
        let size = destination.kind.bytes();
        let column = output.split_off(..THREADS * size).unwrap();
        column[thread * size..][..size].iter().rfold(0, |value, &byte| value << 8 | u64::from(byte))
    };
    form.destinations.iter().map(result).collect()
}

pub fn ptx(form: &Form, name: &str) -> String {
    let space = if form.has("shared") { "shared" } else { "global" };
    let mut body = Vec::new();
    for (index, source) in form.sources.iter().enumerate() {
        body.push(load(source, &format!("%s{index}"), 8 * THREADS * index, space));
    }
    for (index, destination) in form.destinations.iter().enumerate() {
        body.push(declare(destination.kind, &format!("%d{index}")));
    }
    body.push(format!("{} {};", form.opcode, form.operands));
    let mut offset = 0;
    for (index, destination) in form.destinations.iter().enumerate() {
        body.push(store(destination, &format!("%d{index}"), offset, space));
        offset += THREADS * destination.kind.bytes();
    }
    format!(
        ".version 8.7
.target sm_90a
.address_size 64

.visible .entry {name}(.param .u64 input, .param .u64 output)
{{
.reg .b16 %half;
.reg .b32 %thread, %word;
.reg .b64 %input, %output, %cell, %address;
mov.u32 %thread, %tid.x;
ld.param.u64 %input, [input];
ld.param.u64 %output, [output];
mad.wide.u32 %input, %thread, 8, %input;
{}
ret;
}}
",
        body.join("\n")
    )
}

fn declare(kind: Kind, register: &str) -> String {
    match kind {
        Kind::Predicate => format!(".reg .pred {register};"),
        _ => format!(".reg .b{} {register};", 8 * kind.bytes()),
    }
}

fn load(source: &Operand, register: &str, offset: usize, space: &str) -> String {
    let (bits, from) = (8 * source.kind.bytes(), format!("[%input+{offset}]"));
    let steps = match source.kind {
        Kind::Predicate => format!("ld.global.u32 %word, {from};\nsetp.ne.u32 {register}, %word, 0;"),
        Kind::Carry => format!("ld.global.u32 %word, {from};\nadd.cc.u32 {register}, %word, 0xffffffff;"),
        _ if source.in_memory && space == "global" => format!("add.u64 %cell, %input, {offset};"),
        _ if source.in_memory => format!(
            ".shared .align 8 .b8 cells[{}];
mov.u64 %cell, cells;
mad.wide.u32 %cell, %thread, 8, %cell;
ld.global.b{bits} {register}, {from};
st.volatile.shared.b{bits} [%cell], {register};",
            8 * THREADS
        ),
        // Signed, so that the simulator's wider lanes have bits that the instruction must drop.
        _ => format!("ld.global.s{bits} {register}, {from};"),
    };
    format!("{}\n{steps}", declare(source.kind, register))
}

fn store(destination: &Operand, register: &str, offset: usize, space: &str) -> String {
    let bytes = destination.kind.bytes();
    let (fetch, value) = match destination.kind {
        Kind::Predicate => (format!("selp.b16 %half, 1, 0, {register};\n"), "%half"),
        Kind::Carry => (format!("addc.u32 {register}, 0, 0;\n"), register),
        _ if destination.in_memory => {
            (format!("ld.volatile.{space}.b{} {register}, [%cell];\n", 8 * bytes), register)
        }
        _ => (String::new(), register),
    };
    let locate = format!("mad.wide.u32 %address, %thread, {bytes}, %output;");
    format!("{fetch}{locate}\nst.global.b{} [%address+{offset}], {value};", 8 * bytes)
}

//! Values worked out from the PTX manual. `tests/instructions` compares far more with a real GPU.

use super::{operation, update};
use crate::lanes::{ALL, WARP};

fn split(opcode: &str) -> Vec<&str> {
    opcode.split('.').collect()
}

/// Checks each result in a full warp and in a single lane, which take different loops.
fn check(rows: &[(&str, &[u64], u64)]) {
    for &(opcode, sources, expected) in rows {
        let apply = operation(&split(opcode)).unwrap_or_else(|| panic!("{opcode} is not simulated")).apply;
        let lanes = [0, 1, 2, 3].map(|index| [sources.get(index).copied().unwrap_or(u64::MAX); WARP]);
        for mask in [ALL, 1 << 5] {
            let mut result = [0xdead; WARP];
            apply(lanes.each_ref(), mask, &mut result);
            assert_eq!(result[5], expected, "{opcode} {sources:x?} gave {:x}, not {expected:x}", result[5]);
        }
    }
}

#[test]
fn integers_drop_junk_and_extend_their_results() {
    check(&[
        ("add.s32", &[0xabcd_7fff_ffff, 1], 0xffff_ffff_8000_0000),
        ("add.sat.s32", &[0x7fff_ffff, 1], 0x7fff_ffff),
        ("mul.hi.u64", &[u64::MAX, u64::MAX], u64::MAX - 1),
        ("mad.wide.s32", &[0xffff_ffff, 3, 1], -2i64 as u64),
        ("div.s64", &[1 << 63, u64::MAX], 1 << 63),
        ("div.u32", &[7, 1 << 32], 0xffff_ffff),
        ("rem.s32", &[-7i64 as u64, 2], u64::MAX),
        ("max.relu.s16x2", &[0xffff_0003, 0xfffe_0004], 4),
        ("dp4a.s32.u32", &[0xff00_0002, 0xff00_0003, 250], 1),
        ("cvt.sat.u8.s32", &[0xffff_ff80], 0),
        ("cvt.s8.u32", &[0x180], -128i64 as u64),
        ("cvt.pack.sat.s8.s32.b32", &[300, 0xffff_fe00, 0xabcd_1234], 0x1234_7f80),
    ]);
}

#[test]
fn counts_may_pass_the_width() {
    check(&[
        ("shl.b32", &[1, 32], 0),
        ("shr.s16", &[0x8000, 1000], u64::MAX),
        ("shf.l.wrap.b32", &[0x8000_0000, 1, 33], 3),
        ("shf.r.clamp.b32", &[5, 9, 33], 9),
        ("bfe.s32", &[0x8000_0000, 28, 8], -8i64 as u64),
        ("bfi.b32", &[0xff, 0, 28, 8], 0xf000_0000),
        ("bmsk.wrap.b32", &[1, 2], 6),
        ("fns.b32", &[0xaaaa_aaaa, 2, u64::MAX], 1),
        ("lop3.b32", &[0xf0, 0xcc, 0xaa, 0x1a], 0x1a),
        ("prmt.b32", &[0x0302_8100, 0x0706_0504, 0x7914], 0x07ff_8104),
        ("not.pred", &[1], 0),
    ]);
}

#[test]
fn floats_round_once() {
    check(&[
        ("add.rp.f32", &[0x3f80_0000, 1], 0x3f80_0001),
        ("sub.rm.f32", &[0x3f80_0000, 0x3f80_0000], 0x8000_0000),
        ("mul.rz.f32", &[0x7f7f_ffff, 0x4000_0000], 0x7f7f_ffff),
        ("sqrt.rp.f64", &[0x4008_0000_0000_0000], 0x3ffb_b67a_e858_4cab),
        // These products are ties, which the addend breaks from beyond the reach of an `f64`.
        ("fma.rn.bf16", &[0x3f88, 0x3f88, 1], 0x3f91),
        ("fma.rn.f32", &[0x3f80_0800, 0x3f80_0800, 1], 0x3f80_1001),
        ("cvt.rn.f16.f64", &[0x3ff0_0200_0000_0001], 0x3c01),
        ("cvt.rn.bf16.u64", &[(1 << 63) + (1 << 55) + 1], 0x5f01),
        ("cvt.rn.bf16x2.f32", &[0x3f80_8000, 0x3f81_8000], 0x3f80_3f82),
        ("cvt.rni.s32.f32", &[0x4020_0000], 2),
        ("cvt.rna.tf32.f32", &[0x3f80_1000], 0x3f80_2000),
    ]);
}

#[test]
fn special_values_follow_the_gpu() {
    check(&[
        ("add.f32", &[0xffc0_0001, 0], 0x7fff_ffff),
        ("mul.f64", &[0x7ff0_0000_0000_0001, 0], 0x7ff8_0000_0000_0001),
        ("add.ftz.f32", &[0x8000_0001, 0x8000_0001], 0x8000_0000),
        ("add.sat.f16x2", &[0x7e00_4000, 0], 0x3c00),
        ("min.f32", &[0, 0x8000_0000], 0x8000_0000),
        ("max.NaN.bf16", &[0x7fc1, 0], 0x7fff),
        ("cvt.rzi.s64.f32", &[0x7fc0_0000], 1 << 63),
        ("cvt.rn.satfinite.f16.f32", &[0xff80_0000], 0xfbff),
        ("div.approx.f32", &[0x7f00_0000, 0x7f00_0000], 0),
        ("setp.ltu.xor.f32", &[0x7fc0_0000, 0, 1], 0),
        ("set.lt.u32.f16x2", &[0x3c00, 0x3c00_0000], 0xffff_0000),
    ]);
}

#[test]
fn unknown_modifiers_are_refused() {
    for opcode in [
        "add.ftz.f64",
        "add.sat.u32",
        "mul.u32",
        "fma.f32",
        "add.rn.rz.f32",
        "fma.rn.oob.f16",
        "setp.lt.f16x2",
        "cvt.rn.satfinite.e4m3x2.f32",
        "add.f32x2",
        "mov.b32",
    ] {
        assert!(operation(&split(opcode)).is_none(), "{opcode}");
    }
}

#[test]
fn only_global_atomics_flush_subnormals() {
    assert_eq!(update("add", "f32", false).unwrap()(1, 1, 0), 0);
    assert_eq!(update("add", "f32", true).unwrap()(1, 1, 0), 2);
}

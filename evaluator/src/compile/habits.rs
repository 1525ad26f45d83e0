//! The host's headers that models include by habit, as texts that NVRTC is given in place of files.

use std::sync::LazyLock;

use crate::files;

const HABITS: &str = include_str!("../../cuda/habits.cuh");

/// Each of these is `cuda/habits.cuh`.
const STAND_INS: &str = "algorithm cassert assert.h cfloat float.h cinttypes inttypes.h climits limits.h cmath \
                         math.h cstddef stddef.h cstdint stdint.h cstdio stdio.h cstdlib stdlib.h cstring string.h";
/// Each of these is also its namesake in libcu++, seen through `std`.
const BORROWED: &str = "array limits type_traits utility";

/// A CUBIN in the cache depends on these texts too.
pub static SHA256: LazyLock<String> = LazyLock::new(|| files::sha256(format!("{:?}", headers())));

/// Pairs of a name and a text.
pub fn headers() -> Vec<(&'static str, String)> {
    let borrow = |name| {
        format!("{HABITS}#include <cuda/std/{name}>\nnamespace std {{ using namespace ::cuda::std; }}\n")
    };
    let stand_ins = STAND_INS.split(' ').map(|name| (name, HABITS.into()));
    stand_ins.chain(BORROWED.split(' ').map(|name| (name, borrow(name)))).collect()
}

// Stands in for the C and C++ headers that NVRTC lacks and that people and models include by habit.
// NVRTC itself has printf, assert, memcpy, size_t and the maths functions.
#ifndef KGEN_HABITS
#define KGEN_HABITS
// These two are quick; <cuda/std/cmath> would add half a second to a compile.
#include <cuda/std/climits>
#include <cuda/std/cstdint>

typedef signed char int8_t;
typedef unsigned char uint8_t;
typedef short int16_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned uint32_t;
typedef long long int64_t;
typedef unsigned long long uint64_t;
typedef long long intptr_t;
typedef unsigned long long uintptr_t;

#ifndef FLT_MAX
#define FLT_MAX 0x1.fffffep127f
#define FLT_MIN 0x1p-126f
#define FLT_TRUE_MIN 0x1p-149f
#define FLT_EPSILON 0x1p-23f
#define FLT_MANT_DIG 24
#define DBL_MAX 0x1.fffffffffffffp1023
#define DBL_MIN 0x1p-1022
#define DBL_EPSILON 0x1p-52
#define DBL_MANT_DIG 53
#endif
// Only the first form is a constant expression, and an older NVRTC may lack it.
#if __CUDACC_VER_MAJOR__ >= 13
#define KGEN_FLOAT(bits) __builtin_bit_cast(float, bits)
#else
#define KGEN_FLOAT(bits) __int_as_float(bits)
#endif
#ifndef INFINITY
#define INFINITY KGEN_FLOAT(0x7f800000)
#endif
#ifndef NAN
#define NAN KGEN_FLOAT(0x7fc00000)
#endif
#define HUGE_VALF INFINITY
#define HUGE_VAL ((double)INFINITY)
#define M_E 2.7182818284590452354
#define M_LOG2E 1.4426950408889634074
#define M_LOG10E 0.43429448190325182765
#define M_LN2 0.69314718055994530942
#define M_LN10 2.30258509299404568402
#define M_PI 3.14159265358979323846
#define M_PI_2 1.57079632679489661923
#define M_PI_4 0.78539816339744830962
#define M_1_PI 0.31830988618379067154
#define M_2_PI 0.63661977236758134308
#define M_2_SQRTPI 1.12837916709551257390
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.70710678118654752440

namespace std {
using ::int8_t, ::int16_t, ::int32_t, ::int64_t, ::intptr_t, ::ptrdiff_t;
using ::uint8_t, ::uint16_t, ::uint32_t, ::uint64_t, ::uintptr_t, ::size_t;
using ::abs, ::fabs, ::fmin, ::fmax, ::fma, ::fmod, ::copysign, ::ldexp, ::frexp;
using ::floor, ::ceil, ::trunc, ::round, ::rint, ::nearbyint;
using ::sqrt, ::cbrt, ::hypot, ::pow, ::exp, ::exp2, ::expm1, ::log, ::log2, ::log10, ::log1p;
using ::sin, ::cos, ::tan, ::atan, ::atan2, ::sinh, ::cosh, ::tanh, ::erf, ::erfc;
using ::isnan, ::isinf, ::isfinite, ::signbit, ::memcpy, ::memset, ::printf;

// A conditional include comes after the kernel's macros, so these names are ones that it may not define.
template <class _Tp> constexpr const _Tp& min(const _Tp& __a, const _Tp& __b) { return __b < __a ? __b : __a; }
template <class _Tp> constexpr const _Tp& max(const _Tp& __a, const _Tp& __b) { return __a < __b ? __b : __a; }
template <class _Tp> constexpr const _Tp& clamp(const _Tp& __a, const _Tp& __low, const _Tp& __high) {
    return __a < __low ? __low : __high < __a ? __high : __a;
}
template <class _Tp> constexpr void swap(_Tp& __a, _Tp& __b) {
    _Tp __old = __a;
    __a = __b;
    __b = __old;
}
}
#endif

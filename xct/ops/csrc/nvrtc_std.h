// NVRTC has no standard library. This stands in for every standard header that glm and gsplat include.
#pragma once

#define assert(condition) void(0)

typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned uint32_t;
typedef unsigned long long uint64_t;

namespace std {

using ::int8_t, ::int16_t, ::int32_t, ::int64_t, ::uint8_t, ::uint16_t, ::uint32_t, ::uint64_t, ::size_t;
using ::abs, ::acos, ::acosh, ::asin, ::asinh, ::atan, ::atan2, ::atanh, ::ceil, ::cos, ::cosh, ::exp, ::exp2, ::floor;
using ::fma, ::fmax, ::fmin, ::fmod, ::frexp, ::isinf, ::isnan, ::ldexp, ::log, ::log2, ::memcpy, ::modf, ::nextafter;
using ::pow, ::round, ::sin, ::sinh, ::sqrt, ::tan, ::tanh, ::trunc;

template <bool, class T = void> struct enable_if {};
template <class T> struct enable_if<true, T> { using type = T; };
template <class> struct make_unsigned;

template <class T>
struct numeric_limits {
    static constexpr bool is_integer = T(0.25) == T(0), is_iec559 = !is_integer, is_signed = T(-1) < T(0);
};

#define XCT_FUNCTOR(name, op) \
    template <class T> struct name { constexpr T operator()(const T& a, const T& b) const { return a op b; } };
XCT_FUNCTOR(plus, +) XCT_FUNCTOR(minus, -) XCT_FUNCTOR(multiplies, *) XCT_FUNCTOR(divides, /) XCT_FUNCTOR(modulus, %)

}  // namespace std

// Only gsplat's warp sums name these, and xct does not call them.
namespace cooperative_groups {
template <class> struct plus {};
template <class> struct greater {};
template <class Group, class T, class Join> T reduce(Group&, T, Join);
}  // namespace cooperative_groups

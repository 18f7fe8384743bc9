// Ascend C's keywords, checks, constants and small scalar helpers.
#pragma once

#include <cstdio>

#include "tilery_cann/device/runner.hpp"

// NOLINTBEGIN(bugprone-reserved-identifier): the vendor's keywords.
#define __global__
#define __aicore__
#define __gm__
#define __ubuf__
#define __tiling_data_ptr__
// NOLINTEND(bugprone-reserved-identifier)
#define GM_ADDR uint8_t*

#define likely(x) __builtin_expect(!!(x), 1)
#define unlikely(x) __builtin_expect(!!(x), 0)

#define ASSERT(...) ((__VA_ARGS__) ? (void)0 : ::tilery::cann::fail_assertion(#__VA_ARGS__))
#define ASCENDC_ASSERT(condition, ...) ASSERT(condition)
#define ascendc_assert(condition, ...) ASSERT(condition)
#undef assert
#define assert(condition, ...) ASSERT(condition)

#define ASCEND_IS_AIV constexpr(true)
#define ASCEND_IS_AIC constexpr(false)

namespace AscendC {

constexpr int32_t MIX = 0;
constexpr int32_t AIC = 1;
constexpr int32_t AIV = 2;

constexpr uint16_t ONE_BLK_SIZE = 32;
constexpr uint16_t ONE_REPEAT_BYTE_SIZE = 256;
constexpr uint8_t MAX_REPEAT_TIMES = 255;
constexpr uint8_t DEFAULT_BLK_STRIDE = 1;
constexpr uint8_t DEFAULT_REPEAT_STRIDE = 8;
constexpr uint64_t MASK_PLACEHOLDER = 0;

template <class A, class B>
using IsSameType = std::is_same<A, B>;

template <class T, class... Supported>
constexpr bool SupportType() {
  return (std::is_same_v<T, Supported> || ...);
}

namespace Std {
using std::conditional;
using std::conditional_t;
using std::enable_if;
using std::enable_if_t;
using std::false_type;
using std::is_floating_point;
using std::is_floating_point_v;
using std::is_integral;
using std::is_integral_v;
using std::is_same;
using std::is_same_v;
using std::true_type;

template <class A, class B>
constexpr A min(A a, B b) {
  return b < a ? b : a;
}

template <class A, class B>
constexpr A max(A a, B b) {
  return a < b ? b : a;
}
}  // namespace Std

// For debugging on a device. Here only printing does anything.
template <class... Arguments>
void PRINTF(const char* format, Arguments... arguments) {
  std::printf(format, arguments...);
}
template <class... Arguments>
void DumpTensor(const Arguments&... /*any*/) {}
template <class... Arguments>
void DumpAccChkPoint(const Arguments&... /*any*/) {}
inline void Trap() { __builtin_trap(); }

using ::printf;

}  // namespace AscendC

constexpr int32_t g_coreType = AscendC::AIV;

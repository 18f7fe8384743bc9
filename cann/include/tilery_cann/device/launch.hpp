// What a kernel learns of its launch, and how the runner enters it.
#pragma once

#include <utility>

#include "tilery_cann/device/runner.hpp"

namespace AscendC {

inline int64_t GetBlockIdx() { return tilery::cann::block_index(); }
inline int64_t GetBlockNum() { return tilery::cann::block_count(); }
inline int64_t GetSubBlockIdx() { return 0; }
inline int64_t GetTaskRation() { return 1; }
inline uint8_t* GetUserWorkspace(uint8_t* /*workspace*/) { return tilery::cann::user_workspace(); }
inline uint8_t* GetSysWorkSpacePtr() { return tilery::cann::system_workspace(); }
inline void SetSysWorkspace(uint8_t* /*workspace*/) {}
inline void SetSysWorkspaceForce(uint8_t* /*workspace*/) {}
inline void InitSocState() {}
inline int64_t GetSystemCycle() { return 0; }  // Time is not modelled.

}  // namespace AscendC

namespace tilery::cann {

// A template argument that was unpacked from the key, as whatever type its parameter has.
template <uint64_t kValue>
struct KeyArgument {
  template <class T>
  constexpr operator T() const {
    return static_cast<T>(kValue);
  }
};

// An argument, as whatever pointer its parameter is.
struct Argument {
  template <class T>
  operator T*() const {
    return reinterpret_cast<T*>(address);
  }

  uint8_t* address;
};

// Stops the block if the definition does not give the kernel this many.
uint8_t* const* arguments_for(size_t count);

// Finds by trial how many arguments the kernel takes, since its name may be overloaded.
template <class Kernel, size_t... kIndex>
void enter(Kernel kernel, std::index_sequence<kIndex...> /*tried*/) {
  constexpr size_t kCount = sizeof...(kIndex);
  if constexpr (std::is_invocable_v<Kernel, decltype(void(kIndex), Argument())...>) {
    uint8_t* const* arguments = arguments_for(kCount);
    kernel(Argument{arguments[kIndex]}...);
  } else {
    static_assert(kCount < 128,
                  "the kernel must take only pointers, and the key's template arguments");
    if constexpr (kCount < 128) enter(kernel, std::make_index_sequence<kCount + 1>());
  }
}

}  // namespace tilery::cann

#define GET_TILING_DATA_WITH_STRUCT(Type, name, tiling) \
  Type name;                                            \
  ::tilery::cann::read_tiling(&name, sizeof name, tiling);
#define GET_TILING_DATA_PTR_WITH_STRUCT(Type, name, tiling) \
  Type* name = reinterpret_cast<Type*>(tiling);
#define GET_TILING_DATA_MEMBER(Type, member, name, tiling) \
  auto name = reinterpret_cast<Type*>(tiling)->member;

// The launcher defines TILERY_TILING_STRUCT, from whichever of the two registrations there is.
#define GET_TILING_DATA(name, tiling) \
  GET_TILING_DATA_WITH_STRUCT(TILERY_TILING_STRUCT, name, tiling)

// The launcher's one line.
#define TILERY_CANN_LAUNCH(...)                                              \
  extern "C" void tilery_launch() {                                          \
    const auto kernel = [](auto... each) -> decltype(__VA_ARGS__(each...)) { \
      return __VA_ARGS__(each...);                                           \
    };                                                                       \
    ::tilery::cann::enter(kernel, std::make_index_sequence<2>());            \
  }

#define REGISTER_TILING_DEFAULT(...)
#define REGISTER_TILING_FOR_TILINGKEY(...)
#define REGISTER_NONE_TILING

// The launcher defines TILING_KEY_VAR only for a kernel that needs its key as a constant, since
// that costs a build for each key.
#ifdef TILING_KEY_VAR
#define TILING_KEY_IS(key) (TILING_KEY_VAR == (key))
#else
#define TILING_KEY_IS(key) (::tilery::cann::key_is(key))
#endif
#define KERNEL_TASK_TYPE_DEFAULT(...)
#define KERNEL_TASK_TYPE(...)
#define ASCENDC_TPL_ARGS_DECL(...)
#define ASCENDC_TPL_SEL(...)

// The parts of ggml's memory layout that the plug-in reads or writes, in our own names.
//
// ggml does not install the header of its back ends, and changes it often. So the plug-in builds no
// device of its own: it replaces a few entries in the CPU's tables. Each struct here ends with the
// last member that we use.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace tilery::ggml {

struct Backend;
struct Buffer;
struct BufferType;
struct Device;
struct Graph;
struct TensorPool;

// The numbers of types are those of GGUF files, and never change. Those of operators do.
using Type = int32_t;
using Op = int32_t;
inline constexpr Type kF32 = 0;
inline constexpr Type kF16 = 1;
inline constexpr Type kI32 = 26;
inline constexpr Type kBF16 = 30;

using Status = int32_t;
inline constexpr Status kSuccess = 0;
inline constexpr Status kFailed = -1;

inline constexpr int kCpuDevice = 0;
inline constexpr int32_t kMustBeComputed = 16;  // A flag of a tensor.

using OpParams = std::array<int32_t, 16>;

// Axis 0 is the densest.
struct Tensor {
  Type type;
  Buffer* buffer;
  std::array<int64_t, 4> shape;
  std::array<int64_t, 4> byte_strides;
  Op op;
  OpParams params;
  int32_t flags;
  std::array<Tensor*, 10> inputs;
  Tensor* viewed;  // The tensor that owns the memory, if this one does not.
  size_t view_offset;
  std::byte* data;
  std::array<char, 64> name;
  void* extra;  // For the buffer's own use.
  std::array<char, 8> padding;
};

inline constexpr size_t kPoolEntryBytes = 32;  // What a pool adds to each tensor.

struct PoolOptions {
  size_t bytes;
  void* memory;
  bool without_data;
};

using CustomOp = void (*)(Tensor* node, int thread, int threads, void* user);

// A table of this shape goes on with entries that differ between versions.
struct BufferTable {
  void (*free)(Buffer*);
  void* (*base)(Buffer*);
  Status (*add_tensor)(Buffer*, Tensor*);
  void (*fill)(Buffer*, Tensor*, uint8_t value, size_t offset, size_t bytes);
  void (*write)(Buffer*, Tensor*, const void* from, size_t offset, size_t bytes);
  void (*read)(Buffer*, const Tensor*, void* to, size_t offset, size_t bytes);
  void* write_2d;
  void* read_2d;
  void* copy;
  void (*clear)(Buffer*, uint8_t value);
};

struct Backend {
  void* guid;
  void* name;
  void (*free)(Backend*);
  std::array<void*, 10> copies_and_plans;
  Status (*compute)(Backend*, Graph*);
};

struct Device {
  std::array<void*, 5> descriptions;
  Backend* (*new_backend)(Device*, const char* options);
  std::array<void*, 3> buffers;
  bool (*supports_op)(Device*, const Tensor*);
  bool (*supports_buffer_type)(Device*, BufferType*);
};

struct Registry {
  int api_version;
  const char* (*name)(Registry*);
  size_t (*device_count)(Registry*);
  Device* (*device)(Registry*, size_t index);
  void* (*find_function)(Registry*, const char* name);
  void* context;
};

}  // namespace tilery::ggml

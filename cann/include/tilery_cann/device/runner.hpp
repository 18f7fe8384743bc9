// All that the stand-in asks of the runner. The work is there, so that kernels compile quickly.
// A kernel's own loads and stores reach the runner by another way: see runner/device/scalars.cpp.
#pragma once

#include "tilery_cann/device/types.hpp"

namespace tilery::cann {

// Operands.

enum class Number : uint8_t { other, signed_integer, unsigned_integer, binary_float, brain_float };

struct Operand {
  const void* address = nullptr;
  const void* buffer = nullptr;  // In UB, the start of the buffer that it is a view of.
  int32_t size = 0;              // Of one element. 0 if there is no operand.
  Number number = Number::other;
  bool is_scalar = false;
};

template <class T>
inline constexpr Number kNumber =
    std::is_same_v<T, bfloat16_t>                            ? Number::brain_float
    : std::is_same_v<T, half> || std::is_floating_point_v<T> ? Number::binary_float
    : std::is_signed_v<T>                                    ? Number::signed_integer
    : std::is_unsigned_v<T>                                  ? Number::unsigned_integer
                                                             : Number::other;

template <class T>
Operand scalar_operand(const T& value) {
  return {&value, nullptr, sizeof(T), kNumber<T>, true};
}

// A parameter of this type takes any convertible argument, and deduces nothing.
template <class T>
using Scalar = std::enable_if_t<sizeof(T) != 0, T>;

// The launch.

int64_t block_index();
int64_t block_count();
bool key_is(uint64_t key);
uint8_t* system_workspace();
uint8_t* user_workspace();
void read_tiling(void* object, size_t size, const void* tiling);
[[noreturn]] void refuse(const char* what);  // For what is out of scope.
void fail_assertion(const char* condition);
void check_list_index(uint64_t index, uint64_t count);
void note_list_quirk(const char* call);

// Pipes and queues. A queue is known by its number.

struct Route {
  AscendC::TPosition from;
  AscendC::TPosition to;
};

void open_pipe(void* pipe);
void reset_pipe(void* pipe);
void close_pipe(void* pipe);
void* latest_pipe();
uint8_t* make_buffer(void* pipe, AscendC::TPosition position, int64_t bytes);
int32_t make_queue(void* pipe, Route route, int32_t depth, int32_t copies, int64_t bytes);
uint8_t* ub_address(int64_t offset);
uint8_t* scratch_region(const char* call, int64_t least_bytes, uint32_t* bytes = nullptr);

uint8_t* queue_allocate(int32_t number);
void queue_push(int32_t number, Route route, const void* start);
uint8_t* queue_pop(int32_t number);
void queue_free(int32_t number, const void* start);
void queue_release_events(int32_t number);
int32_t queue_length(int32_t number);
int32_t queue_free_copies(int32_t number);

// Ordering.

void set_event(AscendC::HardEvent event, int32_t id);
void wait_event(AscendC::HardEvent event, int32_t id);
int32_t free_event_id(AscendC::HardEvent event, bool hold);
void release_event_id(AscendC::HardEvent event, int32_t id);
void barrier(pipe_t unit);
void meet(int64_t size);
void flush_cache(const void* address);  // Its line, or all lines if it is null.

// Copies.

enum class Atomic : uint8_t { none, add, max, min };

struct Runs {
  int64_t count;
  int64_t bytes;
  int64_t src_gap_bytes;
  int64_t dst_gap_bytes;
  bool is_compact = false;  // In UB, runs follow one another with no filler and no gap.
};

struct Loop {
  uint64_t count = 1;
  uint64_t src_stride_bytes = 0;
  uint64_t dst_stride_bytes = 0;
};

struct Padding {
  bool is_given;
  int64_t left;  // In elements.
  int64_t right;
  const void* value;
};

void copy_runs(const Operand& dst, const Operand& src, const Runs& runs);
void copy_count(const Operand& dst, const Operand& src, uint32_t count);
void copy_in_padded(const Operand& dst, const Operand& src, const Runs& runs, const Padding& pad);
void copy_out_exactly(const Operand& dst, const Operand& src, const Runs& runs);
void copy_in_strided(const Operand& dst, const Operand& src, const Loop* loops, int32_t rank);
void set_copy_loops(bool into_ub, const Loop& inner, const Loop& outer);
void add_atomically(void* address, const Operand& value);  // `value` gets what the address held.
void set_atomic(Atomic how, const Operand& example);
void fill_global(const Operand& dst, int64_t count, const Operand& value, bool ends_in_barrier);

// Vector calls.

struct Mask {
  template <class T, class = std::enable_if_t<std::is_arithmetic_v<T> || std::is_enum_v<T>>>
  Mask(T leading) : count(leading) {}
  Mask(const uint64_t* words) : bits{words[0], words[1]}, has_bits(true) {}

  uint64_t count = 0;
  uint64_t bits[2] = {};
  bool has_bits = false;
};

struct Strides {
  int64_t block = 1;
  int64_t repeat = 8;
};

// Which elements a call touches: the first `mask.count`, or the masked ones of each repeat.
struct Extent {
  Mask mask;
  int32_t repeats = -1;
  bool sets_mask = true;
  Strides dst{};
  Strides a{};
  Strides b{};
};

// clang-format off
enum class Op : uint8_t {
  Copy, Add, Sub, Mul, Div, Max, Min, And, Or, Xor, Not, ShiftLeft, ShiftRight, LeakyRelu, AddRelu,
  SubRelu, Power, Fmod, MulAddDst, FusedMulAdd, Abs, Relu, Exp, Log, Log2, Log10, Sqrt, Rsqrt,
  Reciprocal, Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Tanh, Asinh, Acosh, Atanh, Erf, Erfc,
  Sigmoid, Sign, Floor, Ceil, Trunc, Round,
};
// clang-format on

// How a reduction groups its source's elements.
enum class Group : uint8_t { repeat, block, pair };

struct Selection {
  Operand bits;  // If there are none, `pattern` says which to keep.
  int32_t pattern;
  int64_t bits_repeat_stride;
};

struct Merge {
  const Operand* sources;
  const uint16_t* lengths;
  int32_t lists;
  int32_t repeats;
  bool stops_when_one_ends;
};

// A matrix whose rows begin `pitch` elements apart.
struct Rows {
  int64_t rows;
  int64_t columns;
  int64_t pitch;
};

// The 16 blocks on one side of a transposition.
struct BlockList {
  Operand blocks[16];
  int64_t repeat_stride = 0;
  bool uses_high_half = false;  // For bytes, of which a block holds twice 16.
};

void set_cast_scale(float scale);
void convert_scalar(const Operand& dst, const Operand& src, AscendC::RoundMode mode);
void set_mask(const Mask& mask);
void set_mask_counts(bool counts);
void apply(const char* name, Op op, const Operand& dst, const Operand& a, const Operand& b,
           const Extent& extent, const Operand& addend = {});  // In place of what dst holds.
void convert(const Operand& dst, const Operand& src, AscendC::RoundMode mode, const Extent& extent);
void compare(const Operand& bits, const Operand& a, const Operand& b, AscendC::CMPMODE mode,
             const Extent& extent);
void choose(const Operand& dst, const Operand& bits, const Operand& a, const Operand& b,
            AscendC::SELMODE mode, const Extent& extent);
void reduce(const char* name, Op op, const Operand& dst, const Operand& src, const Operand& scratch,
            bool with_index, const Extent& extent);
void reduce_groups(const char* name, Op op, Group group, const Operand& dst, const Operand& src,
                   const Extent& extent,
                   AscendC::ReduceOrder order = AscendC::ReduceOrder::ORDER_ONLY_VALUE);
void reduce_rows(const char* name, Op op, const Operand& dst, const Operand& src, const Rows& shape,
                 bool keeps_rows);
double latest_sum();
void sort(const Operand& dst, const Operand& values, const Operand& indices, int64_t count,
          int64_t group);
void split_records(const Operand& values, const Operand& indices, const Operand& records,
                   int64_t count);
void merge(const Operand& dst, const Merge& merge, uint32_t* taken);
void transpose(const char* name, const BlockList& dst, const BlockList& src, int32_t repeats);
void count_up(const char* name, const Operand& dst, const Operand& first, const Operand& step,
              int64_t count);
void gather(const Operand& dst, const Operand& src, const Operand& offsets, uint32_t base,
            const Extent& extent);
uint64_t compact(const Operand& dst, const Operand& src, const Selection& selection,
                 int64_t per_repeat, int32_t repeats, Strides strides);
void fill_blocks(const Operand& dst, const Operand& src, int32_t repeats, Strides strides);
void broadcast(const Operand& dst, const Operand& src, const uint32_t* dst_shape,
               const uint32_t* src_shape, int32_t rank);

}  // namespace tilery::cann

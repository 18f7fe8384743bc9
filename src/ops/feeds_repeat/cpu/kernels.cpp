// Memory takes whole, aligned lines fastest, and streaming stores take nothing else. So rows of any
// size and alignment go through a writer that emits only those, except at a tile's two ends.
#include "ops/feeds_repeat/cpu/kernels.hpp"

#include "simd/vector.hpp"

namespace tilery::TILERY_ISA {
namespace {

using namespace ops::feeds_repeat;

// The hardware fetches lines for stores less eagerly than it does for loads.
constexpr int64_t kPrefetchBytes = 2048;

TILERY_INLINE void copy_line(std::byte* to, const std::byte* from) {
  TILERY_UNROLL
  for (int at = 0; at < kLineBytes; at += kVectorBytes) store(to + at, load<U8>(from + at));
}

class LineWriter {
 public:
  LineWriter(const Job& job, std::byte* scratch)
      : stage_(scratch + kLineBytes),
        foreign_(static_cast<int64_t>(reinterpret_cast<uintptr_t>(job.out) % kLineBytes)),
        filled_(foreign_),
        out_(job.out - foreign_),
        streaming_(job.streaming) {}

  // Short pieces: write at place(), at most kShortRowBytes and any excess, then advance().
  TILERY_INLINE std::byte* place() const { return stage_ + filled_; }
  TILERY_INLINE void advance(int64_t bytes) {
    filled_ += bytes;
    if (filled_ >= kStageBytes) flush();
  }

  // At least two lines. Only its ragged ends pass through the stage.
  TILERY_INLINE void write_long(const std::byte* from, int64_t bytes) {
    const int64_t head = -filled_ & (kLineBytes - 1);
    if (filled_ > 0) {
      copy_line(place(), from);
      filled_ += head;
      flush();
    }
    filled_ = (bytes - head) % kLineBytes;
    write_lines(from + head, bytes - head - filled_);
    copy_line(place() - kLineBytes, from + bytes - kLineBytes);
  }

  TILERY_INLINE void finish() {
    flush();
    std::memcpy(out_ + foreign_, stage_ + foreign_, filled_ - foreign_);
    if (streaming_) finish_streaming();
  }

 private:
  TILERY_INLINE void write_lines(const std::byte* from, int64_t bytes) {
    if (streaming_) {
      for (int64_t at = 0; at < bytes; at += kVectorBytes) stream(out_ + at, load<U8>(from + at));
    } else {
      for (int64_t at = 0; at < bytes; at += kLineBytes) {
        __builtin_prefetch(out_ + at + kPrefetchBytes, 1);
        copy_line(out_ + at, from + at);
      }
    }
    out_ += bytes;
  }

  TILERY_INLINE void flush() {
    const int64_t whole = filled_ & -kLineBytes;
    if (whole == 0) return;
    int64_t done = 0;
    if (foreign_ > 0) {
      std::memcpy(out_ + foreign_, stage_ + foreign_, kLineBytes - foreign_);
      out_ += done = kLineBytes;
      foreign_ = 0;
    }
    write_lines(stage_ + done, whole - done);
    copy_line(stage_, stage_ + whole);
    filled_ -= whole;
  }

  std::byte* stage_;  // Its first byte belongs at out_.
  int64_t foreign_;   // Leading bytes of the first line, which are not this tile's to write.
  int64_t filled_;
  std::byte* out_;
  bool streaming_;
};

// For short pieces the stage would double the stores, which costs more than streaming saves. This
// writes them in place, for as long as the excess of one still falls inside the tile.
class DirectWriter {
 public:
  explicit DirectWriter(std::byte* out) : out_(out) {}

  TILERY_INLINE std::byte* place() const { return out_; }
  TILERY_INLINE void advance(int64_t bytes) {
    __builtin_prefetch(out_ + kPrefetchBytes, 1);
    out_ += bytes;
  }

 private:
  std::byte* out_;
};

TILERY_INLINE int64_t count_of(const Job& job, int64_t row) {
  const int64_t at = row * job.repeat_stride;
  return job.wide_repeats ? static_cast<const int64_t*>(job.repeats)[at]
                          : static_cast<const int32_t*>(job.repeats)[at];
}

// Returns the rest of the job.
template <class Write>
[[gnu::noinline]] Job write_directly(const Job given, const Write write) {
  Job job = given;
  const int64_t spare_rows = ceil_div(kLineBytes, job.row_bytes);
  DirectWriter writer(job.out);
  for (; !job.input_rows.empty(); ++job.input_rows.begin, job.copies_done = 0) {
    const int64_t copies = count_of(job, job.input_rows.begin) - job.copies_done;
    if (copies < 0 || copies > job.out_rows - spare_rows) break;
    write(writer, job.source + job.input_rows.begin * job.source_stride, copies);
    job.out_rows -= copies;
  }
  job.out = writer.place();
  return job;
}

// Calls write(writer, row, copies) for each input row in the tile, then writes the zero rows.
template <class Write>
[[gnu::noinline]] void write_tile(const Job job, std::byte* scratch, const Write write) {
  LineWriter writer(job, scratch);
  int64_t rows_left = job.out_rows;
  int64_t done = job.copies_done;
  for (int64_t row = job.input_rows.begin; row < job.input_rows.end && rows_left > 0; ++row) {
    const int64_t copies = clamp(count_of(job, row) - done, 0, rows_left);
    write(writer, job.source + row * job.source_stride, copies);
    rows_left -= copies;
    done = 0;
  }
  for (int64_t left = rows_left * job.row_bytes; left > 0; left -= kLineBytes) {
    for (int at = 0; at < kLineBytes; at += kVectorBytes) store(writer.place() + at, U8{});
    writer.advance(lesser(left, kLineBytes));
  }
  writer.finish();
}

template <class Write>
void write_short_pieces(Job job, std::byte* scratch, const Write& write) {
  job.streaming = false;
  write_tile(job.row_bytes <= kLineBytes ? write_directly(job, write) : job, scratch, write);
}

// Short rows of whole vectors need no stage to stream: each copy begins the same number of bytes
// into an aligned vector, which joins it to the copy before. Returns the rest of the job.
template <int kVectors>
[[gnu::noinline]] Job stream_whole_vectors(const Job given) {
  constexpr int64_t kBytes = int64_t{kVectors} * kVectorBytes;
  Job job = given;
  const auto offset = static_cast<int64_t>(reinterpret_cast<uintptr_t>(job.out) % kVectorBytes);
  const U8 places = bits_as<U8>(lane_numbers() * 0x04040404 + 0x03020100);
  const auto is_tail = places < static_cast<uint8_t>(offset);
  U8 last_tail{};
  for (; !job.input_rows.empty(); ++job.input_rows.begin, job.copies_done = 0) {
    int64_t copies = count_of(job, job.input_rows.begin) - job.copies_done;
    if (copies < 0 || copies > job.out_rows) break;
    if (copies == 0) continue;
    job.out_rows -= copies;
    const std::byte* row = job.source + job.input_rows.begin * job.source_stride;
    const std::byte* end = row + kBytes - offset;
    const U8 tail = load_up_to<U8>(end, job.source_end - end);
    // Nothing may be touched before the first row of the input, or of the tile.
    for (; copies > 0 && (row == job.source || job.out == given.out); --copies, job.out += kBytes) {
      std::memcpy(job.out, row, kBytes);
      last_tail = tail;
    }
    for (; copies > 0; --copies, job.out += kBytes) {
      stream(job.out - offset, is_tail ? last_tail : load<U8>(row - offset));
      TILERY_UNROLL
      for (int64_t at = kVectorBytes; at < kBytes; at += kVectorBytes)
        stream(job.out - offset + at, load<U8>(row - offset + at));
      last_tail = tail;
    }
  }
  if (job.out != given.out) store_part(job.out - offset, last_tail, offset);
  finish_streaming();
  return job;
}

// A row that divides a vector is broadcast, so the usual few copies take one store and no branch.
template <class Row, class Vector>
void repeat_tiny_rows(const Job& job, std::byte* scratch) {
  write_short_pieces(job, scratch,
                     [](auto& writer, const std::byte* row, int64_t copies) TILERY_INLINE_LAMBDA {
                       const auto pattern = splat<Vector>(load<Row>(row));
                       int64_t left = copies * int64_t{sizeof(Row)};
                       do {
                         store(writer.place(), pattern);
                         writer.advance(lesser(left, kVectorBytes));
                         left -= kVectorBytes;
                       } while (left > 0);
                     });
}

template <int kVectors>
void repeat_short_rows(const Job& job, std::byte* scratch) {
  const int64_t bytes = job.row_bytes;
  const std::byte* end = job.source_end;
  const bool streams = job.streaming && bytes % kVectorBytes == 0 && job.source_stride >= bytes;
  write_short_pieces(streams ? stream_whole_vectors<kVectors>(job) : job, scratch,
                     [=](auto& writer, const std::byte* row, int64_t copies) TILERY_INLINE_LAMBDA {
                       U8 pieces[kVectors];
                       TILERY_UNROLL
                       for (int v = 0; v < kVectors; ++v) {
                         pieces[v] = load_up_to<U8>(row + v * kVectorBytes,
                                                    greater(end - row - v * kVectorBytes, 0));
                       }
                       for (; copies > 0; --copies) {
                         TILERY_UNROLL
                         for (int v = 0; v < kVectors; ++v)
                           store(writer.place() + v * kVectorBytes, pieces[v]);
                         writer.advance(bytes);
                       }
                     });
}

void repeat_long_rows(const Job& job, std::byte* scratch) {
  const int64_t bytes = job.row_bytes;
  // Within the cache, nothing beats the C library's own copy.
  const auto copy = [=](DirectWriter& writer, const std::byte* row, int64_t copies) {
    for (; copies > 0; --copies, writer.advance(bytes)) std::memcpy(writer.place(), row, bytes);
  };
  write_tile(job.in_cache ? write_directly(job, copy) : job, scratch,
             [=](LineWriter& writer, const std::byte* row, int64_t copies) TILERY_INLINE_LAMBDA {
               for (; copies > 0; --copies) writer.write_long(row, bytes);
             });
}

void repeat(const Job& job, std::byte* scratch) {
  constexpr int kMostVectors = lesser(kShortRowBytes / kVectorBytes, 8);
  switch (job.row_bytes) {
    case 1: return repeat_tiny_rows<uint8_t, U8>(job, scratch);
    case 2: return repeat_tiny_rows<uint16_t, U16>(job, scratch);
    case 4: return repeat_tiny_rows<uint32_t, U32>(job, scratch);
    case 8: return repeat_tiny_rows<uint64_t, U64>(job, scratch);
    default: break;
  }
  const int64_t vectors = ceil_div(job.row_bytes, kVectorBytes);
  if (vectors > kMostVectors) return repeat_long_rows(job, scratch);
  with_count<kMostVectors>(vectors,
                           [&]<int kVectors>() { repeat_short_rows<kVectors>(job, scratch); });
}

constexpr Entries kEntries{repeat};

}  // namespace
}  // namespace tilery::TILERY_ISA

namespace tilery {

template <>
const ops::feeds_repeat::Entries& entries_in<ops::feeds_repeat::Entries, TILERY_ISA::kIsa>() {
  return TILERY_ISA::kEntries;
}

}  // namespace tilery

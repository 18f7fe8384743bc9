// Turns the CPU's packed form into records, on the device.
#include "gpu/device.cuh"
#include "ops/lut_matmul/cuda/entries.hpp"

namespace tilery::ops::lut_matmul::cuda {
namespace {

using namespace gpu;

struct WriteWord {
  Codes codes;  // Its pointers are the device's.
  RecordForm form;
  int64_t panel_bytes;
  int64_t groups;
  uint32_t* words;

  TILERY_DEVICE uint32_t padded_code_at(int64_t panel, int column, int64_t depth) const {
    const int64_t k = form.k_at(depth);
    return k < 0 ? 0 : code_at(codes.lines + panel * panel_bytes + column * 4, k, form.bits);
  }

  TILERY_DEVICE uint32_t code_word(int64_t panel, int64_t slab, int index) const {
    const int lane = index / 2 % kWarp;
    const int sharers = 4 / form.bits;
    uint32_t word = 0;
    for (int place = 0; place < sharers; ++place) {
      const int wide = (index / 2 / kWarp * 2 + index % 2) * sharers + place;
      for (int nibble = 0; nibble < 8; ++nibble) {
        const int depth = wide / 2 * kGrain + nibble / 4 * 16 + lane % 4 * 4 + nibble % 4;
        word |= padded_code_at(panel, lane / 4 * 2 + wide % 2, slab * kSlabDepth + depth)
                << (4 * nibble + place * form.bits);
      }
    }
    return word;
  }

  TILERY_DEVICE uint32_t table_word(int64_t column, int64_t group, int first) const {
    uint32_t word = 0;
    for (int i = 0; i < 4 && first + i < 1 << form.bits && column < codes.n; ++i) {
      const int64_t table = column / codes.group_n * groups + group;
      word |= ((codes.tables[(table << form.bits) + first + i] + codes.lowest) & 0xffU) << 8 * i;
    }
    return word;
  }

  TILERY_DEVICE uint32_t span_word(int64_t panel, int64_t group, int index) const {
    if (group >= groups) return 0;
    const int table_words = form.tables * kTableBytes / 4;
    if (index < table_words) return table_word(panel * kPanel + index / 4, group, index % 4 * 4);
    const auto* scales = reinterpret_cast<const uint32_t*>(codes.scales);
    const uint32_t word =
        scales[(panel * groups + group) * 4 * form.scale_bytes + index - table_words];
    return form.scale_bytes == 4 ? word & ~3U : word;  // See kIntegerBias.
  }

  TILERY_DEVICE void operator()(int64_t i) const {
    const int64_t record = i / (form.record_bytes() / 4);
    const int64_t panel = record / form.slabs;
    const int64_t slab = record % form.slabs;
    const int index = static_cast<int>(i % (form.record_bytes() / 4));
    const int past_codes = index - form.code_bytes() / 4;
    const int span_words = form.span_bytes() / 4;
    words[i] =
        past_codes < 0
            ? code_word(panel, slab, index)
            : span_word(panel,
                        (slab * kSlabDepth + past_codes / span_words * kGrain) / form.group_depth,
                        past_codes % span_words);
  }
};

}  // namespace

void write_records(const Queue& queue, const detail::PackedCodes& packed, std::byte* records) {
  const Array<std::byte> bytes(queue, std::ssize(packed.bytes));
  copy(queue, bytes.data(), packed.bytes.data(), std::ssize(packed.bytes));
  const auto moved = [&]<class T>(const T* at) {
    return reinterpret_cast<const T*>(
        bytes.data() + (reinterpret_cast<const std::byte*>(at) - packed.bytes.data()));
  };
  Codes codes = packed.codes;
  codes.lines = moved(codes.lines);
  codes.tables = moved(codes.tables);
  if (codes.scales != nullptr) codes.scales = moved(codes.scales);
  for_each(queue, all_record_bytes(codes) / 4,
           WriteWord{codes, form_of(codes), codes.panel_bytes(), codes.groups_along_k(),
                     reinterpret_cast<uint32_t*>(records)});
  wait(queue);
}

}  // namespace tilery::ops::lut_matmul::cuda

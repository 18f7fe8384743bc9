// For each id, one increment and one OR into the token's mask of ranks: the increments are what
// limits it. Vectors check the ids, spread the masks into flags, and count the flags.
#include "ops/dispatch_layout/cpu/kernels.hpp"

#include "simd/vector.hpp"

namespace tilery::TILERY_ISA {
namespace {

using namespace ops::dispatch_layout;

template <class Id, class Vector>
bool all_in_range(const Job& job, Range tokens) {
  const bool flat = job.id_stride == job.top_k;
  const int64_t bytes = (flat ? tokens.size() : 1) * job.top_k * int64_t{sizeof(Id)};
  const auto last = static_cast<Id>(job.experts - 1);
  Vector signs{};
  for (int64_t token = tokens.begin; token < (flat ? tokens.begin + 1 : tokens.end); ++token) {
    const auto* from =
        reinterpret_cast<const std::byte*>(static_cast<const Id*>(job.ids) + token * job.id_stride);
    for (int64_t at = 0; at < bytes; at += kVectorBytes) {
      // Unsigned, so that they wrap: one of the two has its top bit set if the id is out of range.
      const auto ids = load_up_to<Vector>(from + at, bytes - at);
      prefetch(from + at + 2048, 1);
      signs |= (ids + 1) | (last - ids);
    }
  }
  Id any = 0;
  for (int lane = 0; lane < kLanesOf<Vector>; ++lane) any |= static_cast<Id>(signs[lane]);
  return any >= 0;
}

constexpr int kLongestRun = 12;

// A kRun above 1 is top_k itself: a loop over so few ids would cost as much as they do.
template <class Id, bool kScreen, bool kOneWord, int kRun>
void count_ids(const Job& job, Range tokens, int32_t* per_expert, uint64_t* masks) {
  const int64_t top_k = job.top_k;
  const int64_t stride = job.id_stride;
  const int64_t words = kOneWord ? 1 : ceil_div(job.ranks, 64);
  const auto experts = static_cast<uint64_t>(job.experts);
  const uint64_t* bits = job.tables.bit + 1;
  const int32_t* word_of = job.tables.word + 1;
  int32_t* counts = per_expert + 1;
  if (!kOneWord) std::memset(masks, 0, tokens.size() * words * sizeof(uint64_t));
  const Id* ids = static_cast<const Id*>(job.ids) + tokens.begin * stride;
  for (const uint64_t* end = masks + tokens.size() * words; masks < end;
       masks += words, ids += stride) {
    __builtin_prefetch(ids + 32 * stride);
    uint64_t mask = 0;
    for (int64_t first = 0; first < (kRun > 1 ? kRun : top_k); first += kRun) {
      TILERY_UNROLL
      for (int choice = 0; choice < kRun; ++choice) {
        int64_t id = ids[first + choice];
        if (kScreen) id = static_cast<uint64_t>(id) < experts ? id : -1;
        ++counts[id];
        (kOneWord ? mask : masks[word_of[id]]) |= bits[id];
      }
    }
    if (kOneWord) *masks = mask;
  }
}

void write_wide_flags(const Job& job, Range tokens, const uint64_t* masks, int32_t* per_rank) {
  const int64_t ranks = job.ranks;
  const int64_t words = ceil_div(ranks, 64);
  for (int64_t first = 0; first < ranks; first += kLanes) {
    const int64_t bytes = 4 * (ranks - first);
    auto* to = reinterpret_cast<int32_t*>(job.flags) + tokens.begin * ranks + first;
    I32 counts = load_up_to<I32>(per_rank + first, bytes);
    for (int64_t t = 0; t < tokens.size(); ++t, to += ranks) {
      const auto some = static_cast<int32_t>(masks[t * words + first / 64] >> first % 64 & 0xffff);
      const I32 flags = splat<I32>(some) >> lane_numbers() & 1;
      store_up_to(to, flags, bytes);
      counts += flags;
    }
    store_up_to(per_rank + first, counts, bytes);
  }
}

void write_flags(const Job& job, Range tokens, const uint64_t* masks, int32_t* per_rank) {
  const int64_t ranks = job.ranks;
  const int64_t words = ceil_div(ranks, 64);
  const uint8_t* end = job.flags + tokens.end * ranks;
  U8 byte_of_lane{};
  U8 bit_of_lane{};
  for (int lane = 0; lane < kVectorBytes; ++lane) {
    byte_of_lane[lane] = lane / 8;
    bit_of_lane[lane] = 1 << lane % 8;
  }
  // A row's last vector spills into the next row. Going backwards, what follows overwrites it.
  for (int64_t first = round_down(ranks - 1, kVectorBytes); first >= 0; first -= kVectorBytes) {
    uint8_t* to = job.flags + tokens.begin * ranks + first;
    const uint64_t* mask = masks + first / 64;
    const U8 which_byte = byte_of_lane + static_cast<uint8_t>(first % 64 / 8);
    U8 counts{};
    for (int64_t t = 0; t < tokens.size(); ++t, to += ranks, mask += words) {
      const U8 bytes = look_up(bits_as<U8>(splat<U64>(*mask)), which_byte);
      const U8 flags = (bytes & bit_of_lane) != 0 ? U8{} + 1 : U8{};
      __builtin_prefetch(to + 1024, 1);
      store_up_to(to, flags, end - to);
      counts += flags;
    }
    for (int64_t i = 0; i < lesser(kVectorBytes, ranks - first); ++i)
      per_rank[first + i] += counts[i];
  }
}

template <class Id>
auto choose_counter(const Job& job) {
  if (job.ranks > 64)
    return job.ignore_invalid ? count_ids<Id, true, false, 1> : count_ids<Id, false, false, 1>;
  if (job.ignore_invalid) return count_ids<Id, true, true, 1>;
  auto counter = count_ids<Id, false, true, 1>;
  if (job.top_k <= kLongestRun) {
    with_count<kLongestRun>(job.top_k,
                            [&]<int kRun>() { counter = count_ids<Id, false, true, kRun>; });
  }
  return counter;
}

bool ids_in_range(const Job& job, Range tokens) {
  return job.wide_ids ? all_in_range<int64_t, U64>(job, tokens)
                      : all_in_range<int32_t, U32>(job, tokens);
}

void lay_out(const Job& job, Range tokens, std::byte* scratch) {
  const ScratchLayout& layout = job.layout;
  const auto count = job.wide_ids ? choose_counter<int64_t>(job) : choose_counter<int32_t>(job);
  auto* masks = reinterpret_cast<uint64_t*>(scratch + layout.masks);
  for (int64_t token = tokens.begin; token < tokens.end; token += layout.token_block) {
    const Range block = tokens.intersect({token, token + layout.token_block});
    count(job, block, reinterpret_cast<int32_t*>(scratch + layout.per_expert), masks);
    (job.wide_flags ? write_wide_flags : write_flags)(
        job, block, masks, reinterpret_cast<int32_t*>(scratch + layout.per_rank));
  }
}

constexpr Entries kEntries{ids_in_range, lay_out};

}  // namespace
}  // namespace tilery::TILERY_ISA

namespace tilery {

template <>
const ops::dispatch_layout::Entries& entries_in<ops::dispatch_layout::Entries, TILERY_ISA::kIsa>() {
  return TILERY_ISA::kEntries;
}

}  // namespace tilery

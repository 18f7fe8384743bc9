#include "ops/feeds_repeat/repeats.hpp"

#include "base/elements.hpp"

namespace tilery::ops::feeds_repeat {
namespace {

template <class Count>
void add_up_repeats(const Repeats& repeats, std::span<int64_t> totals) {
  const auto* counts = static_cast<const Count*>(repeats.counts.data);
  const int64_t stride = repeats.counts.strides[0];
  int64_t total = 0;
  bool checked = false;
  for (int64_t run = 0; run < std::ssize(totals); ++run) {
    totals[run] = total;
    const int64_t end = lesser((run + 1) * kRowsPerTotal, repeats.counts.shape[0]);
    uint64_t sum = 0;
    uint64_t all_bits = 0;
    for (int64_t row = run * kRowsPerTotal; row < end; ++row) {
      const auto count = static_cast<uint64_t>(int64_t{counts[row * stride]});
      sum += count;
      all_bits |= count;
    }
    total = static_cast<int64_t>(static_cast<uint64_t>(total) + sum);
    // Counts below 2^48 are not negative, and their sum has not wrapped.
    if (!checked && (all_bits >> 48 != 0 || total > repeats.output_size)) {
      repeats.check();
      checked = true;
    }
  }
}

}  // namespace

void Repeats::check() const {
  int64_t total = 0;
  for (int64_t row = 0; row < counts.shape[0]; ++row) {
    const int64_t count = integer_at(counts, row);
    checks.require(count >= 0, "repeats[", row, "] is ", count, ", but cannot be negative");
    total = saturating_add(total, count);
  }
  checks.require(total <= output_size, "repeats add up to ", total == kInt64Max ? "at least " : "",
                 total, ", but output_size is ", output_size);
}

void Repeats::add_up(std::span<int64_t> totals) const {
  (counts.dtype == DType::int64 ? add_up_repeats<int64_t> : add_up_repeats<int32_t>)(*this, totals);
}

}  // namespace tilery::ops::feeds_repeat

#include "ggml/mask.hpp"

#include <algorithm>
#include <cstring>

namespace tilery::ggml {
namespace {

template <class Bits>
bool read_row(const std::byte* row, int64_t keys, Bits minus_infinity,
              uint8_t* __restrict visible) {
  const auto* values = reinterpret_cast<const Bits*>(row);
  uint8_t has_bias = 0;
  for (int64_t key = 0; key < keys; ++key) {
    const bool is_zero = static_cast<Bits>(values[key] << 1) == 0;
    visible[key] = static_cast<uint8_t>(is_zero);
    has_bias |= static_cast<uint8_t>(is_zero == (values[key] == minus_infinity));
  }
  return has_bias == 0;
}

bool share_a_key(const uint8_t* a, const uint8_t* b, int64_t keys) {
  uint8_t any = 0;
  for (int64_t key = 0; key < keys; ++key) any |= a[key] & b[key];
  return any != 0;
}

// From the first visible key to the last.
struct Stretch {
  Stretch(const uint8_t* row, int64_t keys) {
    const auto* first = static_cast<const uint8_t*>(std::memchr(row, 1, keys));
    if (first == nullptr) return;
    begin = first - row;
    end = static_cast<const uint8_t*>(memrchr(row, 1, keys)) - row + 1;
    is_solid = std::memchr(first, 0, end - begin) == nullptr;
  }

  int64_t begin = INT64_MAX;
  int64_t end = 0;
  bool is_solid = false;
};

}  // namespace

bool Mask::read(const Tensor& values, int64_t tokens) {
  keys_ = values.shape[0];
  visible_.resize(values.shape[3] * tokens * keys_);
  segments_.clear();
  for (int64_t stream = 0; stream < values.shape[3]; ++stream) {
    uint8_t* rows = visible_.data() + stream * tokens * keys_;
    int64_t first = 0;
    for (int64_t token = 0; token < tokens; ++token) {
      const std::byte* from =
          values.data + stream * values.byte_strides[3] + token * values.byte_strides[1];
      uint8_t* row = rows + token * keys_;
      if (!(values.type == kF16 ? read_row<uint16_t>(from, keys_, 0xfc00, row)
                                : read_row<uint32_t>(from, keys_, 0xff800000, row)))
        return false;
      if (token == 0 || share_a_key(row - keys_, row, keys_)) continue;
      add_segment(stream, first, token - first, rows + first * keys_);
      first = token;
    }
    add_segment(stream, first, tokens - first, rows + first * keys_);
  }
  return true;
}

void Mask::add_segment(int64_t stream, int64_t first_token, int64_t tokens, const uint8_t* rows) {
  std::vector<Stretch> stretches;
  stretches.reserve(tokens);
  for (int64_t token = 0; token < tokens; ++token)
    stretches.emplace_back(rows + token * keys_, keys_);
  const int64_t end = std::ranges::max(stretches, {}, &Stretch::end).end;
  const int64_t begin = std::min(std::ranges::min(stretches, {}, &Stretch::begin).begin, end);

  const auto causal_end = [&](int64_t token) { return end - (tokens - 1 - token); };
  bool is_causal = true;
  for (int64_t token = 0; token < tokens; ++token)
    is_causal = is_causal && stretches[token].end <= causal_end(token);
  bool is_plain = true;
  for (int64_t token = 0; token < tokens; ++token) {
    const Stretch& own = stretches[token];
    is_plain = is_plain && own.is_solid && own.begin == begin &&
               own.end == (is_causal ? causal_end(token) : end);
  }
  segments_.push_back({stream, first_token, tokens, begin, end - begin, is_causal,
                       is_plain ? nullptr : rows + begin});
}

}  // namespace tilery::ggml

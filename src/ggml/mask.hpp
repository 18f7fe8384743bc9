// Reads the sequences and their causal order back out of one of ggml's attention masks.
#pragma once

#include <vector>

#include "ggml/abi.hpp"

namespace tilery::ggml {

// Some neighbouring tokens of one stream, and the stretch of keys that they can see. A server's
// cache mixes several sequences, and each becomes a segment.
struct Segment {
  int64_t stream = 0;
  int64_t first_token = 0;
  int64_t tokens = 0;
  int64_t first_key = 0;
  int64_t keys = 0;
  bool is_causal = false;
  // Null if the stretch and `is_causal` say it all. Otherwise a bool for each token and key.
  const uint8_t* visible = nullptr;
};

class Mask {
 public:
  // `values` is float16 or float32 [keys, at least `tokens`, 1, streams]. False if it holds a bias:
  // anything but 0 and -inf.
  bool read(const Tensor& values, int64_t tokens);

  const std::vector<Segment>& segments() const { return segments_; }

 private:
  void add_segment(int64_t stream, int64_t first_token, int64_t tokens, const uint8_t* rows);

  int64_t keys_ = 0;
  std::vector<uint8_t> visible_;
  std::vector<Segment> segments_;
};

}  // namespace tilery::ggml

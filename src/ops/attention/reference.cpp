#include "ops/attention/reference.hpp"

#include <cmath>

#include "base/allow_interrupt.hpp"
#include "base/elements.hpp"

namespace tilery::ops::attention {
namespace {

class Reference {
 public:
  explicit Reference(const AttentionArgs& args);

  // A row's softmax: the weighted mean of V, and the log of the total.
  struct State {
    std::vector<double> mean;
    double lse;
  };

  State attend(int64_t request, int64_t head, int64_t query) const;

  // Into args.out and args.lse, which may be of any float dtype.
  void write(const State& state, int64_t request, int64_t head, int64_t query) const;

  // Rows of the output, padding included.
  int64_t rows_of(int64_t request) const;

  const Checked& call() const { return call_; }

 private:
  bool is_visible(int64_t request, int64_t head, int64_t query, int64_t key) const;
  int64_t keys_ahead(int64_t request, int64_t query, int64_t key) const;  // Of the diagonal.
  double scale_of(const std::optional<TensorView>& scales, int64_t request, int64_t key,
                  int64_t head) const;
  int64_t query_offset(const TensorView& tensor, int64_t request, int64_t query,
                       int64_t head) const;
  int64_t key_offset(const TensorView& tensor, int64_t request, int64_t key, int64_t head) const;

  const AttentionArgs& args_;
  Checked call_;
  std::vector<int64_t> first_query_rows_{0};
  std::vector<int64_t> first_key_rows_{0};
};

Reference::Reference(const AttentionArgs& args) : args_(args), call_(args) {
  call_.check_page_table();
  for (int64_t request = 0; request < call_.batch(); ++request) {
    first_query_rows_.push_back(first_query_rows_.back() + call_.q_len(request));
    first_key_rows_.push_back(first_key_rows_.back() + call_.kv_len(request));
  }
}

int64_t Reference::rows_of(int64_t request) const {
  return args_.q.rank() == 4 ? args_.q.shape[1] : call_.q_len(request);
}

int64_t Reference::query_offset(const TensorView& tensor, int64_t request, int64_t query,
                                int64_t head) const {
  return args_.q.rank() == 4 ? offset_of(tensor, request, query, head)
                             : offset_of(tensor, first_query_rows_[request] + query, head);
}

int64_t Reference::key_offset(const TensorView& tensor, int64_t request, int64_t key,
                              int64_t head) const {
  if (args_.page_table) {
    const int64_t page = integer_at(*args_.page_table, request, key / tensor.shape[1]);
    return offset_of(tensor, page, key % tensor.shape[1], head);
  }
  return args_.k.rank() == 4 ? offset_of(tensor, request, key, head)
                             : offset_of(tensor, first_key_rows_[request] + key, head);
}

double Reference::scale_of(const std::optional<TensorView>& scales, int64_t request, int64_t key,
                           int64_t head) const {
  return scales ? read_element(*scales, key_offset(*scales, request, key, head)) : 1;
}

int64_t Reference::keys_ahead(int64_t request, int64_t query, int64_t key) const {
  const int64_t extra_keys = call_.kv_len(request) - call_.q_len(request);
  return key - query - (args_.causal == Causal::top_left ? 0 : extra_keys);
}

bool Reference::is_visible(int64_t request, int64_t head, int64_t query, int64_t key) const {
  if (query >= call_.q_len(request) || key < call_.kv_start(request)) return false;
  const int64_t ahead = keys_ahead(request, query, key);
  if (args_.causal != Causal::none && ahead > 0) return false;
  if (args_.window.left >= 0 && -ahead > args_.window.left) return false;
  if (args_.window.right >= 0 && ahead > args_.window.right) return false;
  if (!args_.mask) return true;
  // By NumPy's rules: axes are matched from the last, and one of size 1 serves every index.
  const TensorView& mask = *args_.mask;
  const Point place{request, head, query, key};
  int64_t offset = 0;
  for (int axis = 0; axis < mask.rank(); ++axis) {
    if (mask.shape[axis] != 1) offset += place[axis + kRank - mask.rank()] * mask.strides[axis];
  }
  return read_element(mask, offset) != 0;
}

Reference::State Reference::attend(int64_t request, int64_t head, int64_t query) const {
  const int64_t kv_head = head / (call_.q_heads() / call_.kv_heads());
  std::vector<double> q(args_.q.shape.back());
  for (int64_t d = 0; d < std::ssize(q); ++d) {
    q[d] = read_element(args_.q, query_offset(args_.q, request, query, head) + d);
  }

  std::vector<std::pair<int64_t, double>> scores;
  const double sink =
      args_.sinks && query < call_.q_len(request) ? element_at(*args_.sinks, head) : -INFINITY;
  const double slope = call_.slopes() ? element_at(*call_.slopes(), request, head) : 0;
  double peak = sink;
  for (int64_t key = 0; key < call_.kv_len(request); ++key) {
    if (!is_visible(request, head, query, key)) continue;
    const int64_t k = key_offset(args_.k, request, key, kv_head);
    double score = 0;
    for (int64_t d = 0; d < std::ssize(q); ++d) score += q[d] * read_element(args_.k, k + d);
    score *= call_.scale() * scale_of(call_.k_scale(), request, key, kv_head);
    if (args_.softcap) score = *args_.softcap * std::tanh(score / *args_.softcap);
    score -= slope * static_cast<double>(std::abs(keys_ahead(request, query, key)));
    scores.emplace_back(key, score);
    peak = std::max(peak, score);
  }

  double total = std::isinf(sink) ? 0 : std::exp(sink - peak);
  for (const auto& [key, score] : scores) total += std::exp(score - peak);
  State state{std::vector<double>(args_.v.shape.back()), peak + std::log(total)};
  for (const auto& [key, score] : scores) {
    const int64_t v = key_offset(args_.v, request, key, kv_head);
    const double weight =
        std::exp(score - peak) / total * scale_of(call_.v_scale(), request, key, kv_head);
    for (int64_t j = 0; j < std::ssize(state.mean); ++j) {
      state.mean[j] += weight * read_element(args_.v, v + j);
    }
  }
  return state;
}

void Reference::write(const State& state, int64_t request, int64_t head, int64_t query) const {
  const int64_t first = query_offset(args_.out, request, query, head);
  for (int64_t j = 0; j < std::ssize(state.mean); ++j) {
    write_element(args_.out, first + j, state.mean[j]);
  }
  if (args_.lse)
    write_element(*args_.lse, query_offset(*args_.lse, request, query, head), state.lse);
}

}  // namespace

void reference(const AttentionArgs& args, int64_t row_step) {
  const Reference plain(args);
  int64_t row = 0;
  for (int64_t request = 0; request < plain.call().batch(); ++request) {
    for (int64_t query = 0; query < plain.rows_of(request); ++query) {
      for (int64_t head = 0; head < plain.call().q_heads(); ++head) {
        if (row++ % row_step != 0) continue;
        allow_interrupt();
        plain.write(plain.attend(request, head, query), request, head, query);
      }
    }
  }
}

}  // namespace tilery::ops::attention

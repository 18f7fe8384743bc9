// The calls around attention: filling a cache, rotating what goes into it, and merging results.
#include "gpu/upload.cuh"
#include "ops/attention/cuda/entries.hpp"
#include "ops/attention/cuda/job.cuh"

namespace tilery::ops::attention::cuda {
namespace {

constexpr Rule kBadAppendPage{"append_kv", "page_table", 2, "the cache has no such page"};
constexpr Rule kBadCacheLength{"append_kv", "cache_lens", 1,
                               "must be at least 0, and leave room for the new tokens"};
constexpr Rule kBadPosition{
    "flash_attn_with_kvcache", "cache_seqlens", 1,
    "must be at least 0, and leave positions in rotary_cos for the new tokens"};

// The lengths of a run of requests travel as arguments.
template <class Unit>
struct AppendUnit {
  static constexpr int kRequests = 256;

  Rows from, to;
  Pages pages;
  Matrix device_cache_lens;
  Fault* bad_length;
  int64_t capacity;
  int64_t units;  // Of a row.
  int64_t heads;
  bool packed;
  int first_request;
  int requests;
  int64_t tokens_before[kRequests + 1];
  int32_t cache_lens[kRequests];

  TILERY_DEVICE void operator()(int64_t i) const {
    const int head = static_cast<int>(i / units % heads);
    const int64_t token = tokens_before[0] + i / units / heads;
    const int own =
        first_where(0, requests - 1, [&](int r) { return tokens_before[r + 1] > token; });
    const int request = first_request + own;
    const int gained = static_cast<int>(token - tokens_before[own]);
    const int64_t held = device_cache_lens ? device_cache_lens.integer(request) : cache_lens[own];
    if (held < 0 || held > capacity - (tokens_before[own + 1] - tokens_before[own])) {
      return raise(bad_length, held, request);
    }
    int64_t outer = request;
    int place = static_cast<int>(held) + gained;
    if (!pages.find(request, outer, place)) return;
    to.at<Unit>(outer, place, head)[i % units] =
        from.at<Unit>(packed ? tokens_before[own] : request, gained, head)[i % units];
  }
};

void append_side(const Queue& queue, const AppendKvArgs& args, int64_t batch,
                 const TensorView& rows, const TensorView& cache) {
  const bool packed = rows.rank() == 3;
  const int64_t bytes = rows.shape.back() * size_of(rows.dtype);
  const int64_t capacity =
      saturating_product(cache.shape[1], args.page_table ? args.page_table->shape[1] : 1);
  const auto append_in = [&]<class Unit>(Unit) {
    AppendUnit<Unit> body{};
    body.from = {rows, packed};
    body.to = {cache, false};
    body.pages = {args.page_table, Divisor(cache.shape[1]), cache.shape[0],
                  slot_for(kBadAppendPage)};
    body.device_cache_lens = args.device_cache_lens;
    body.bad_length = slot_for(kBadCacheLength);
    body.capacity = lesser(capacity, kMaxLength);
    body.units = bytes / int64_t{sizeof(Unit)};
    body.heads = cache.shape[2];
    body.packed = packed;
    for (; body.first_request < batch; body.first_request += body.requests) {
      body.tokens_before[0] = body.tokens_before[body.requests];
      body.requests = static_cast<int>(lesser(batch - body.first_request, body.kRequests));
      for (int i = 0; i < body.requests; ++i) {
        const int request = body.first_request + i;
        const int64_t tokens =
            args.new_lens ? (*args.new_lens)[request] : rows.shape[packed ? 0 : 1];
        body.tokens_before[i + 1] = body.tokens_before[i] + tokens;
        if (!args.device_cache_lens)
          body.cache_lens[i] = static_cast<int32_t>(args.cache_lens[request]);
      }
      const int64_t tokens = body.tokens_before[body.requests] - body.tokens_before[0];
      for_each(queue, tokens * body.heads * body.units, body);
    }
  };
  if (is_in_chunks(rows) && is_in_chunks(cache)) return append_in(Chunk{});
  append_in(uint16_t{});
}

struct RotateElement {
  Rows x, out;
  Matrix cos, sin, positions;
  Fault* bad_position;
  DType dtype;
  int64_t length, heads, size, pairs, last_position;
  bool advance, interleaved;

  TILERY_DEVICE void operator()(int64_t i) const {
    const int64_t column = i % size;
    const int head = static_cast<int>(i / size % heads);
    const int token = static_cast<int>(i / size / heads % length);
    const int64_t request = i / size / heads / length;
    const int64_t first = positions.integer(request);
    const std::byte* row = x.at(request, token, head);
    float value = load_float(dtype, row, column);
    if (first < 0 || first > last_position) {
      raise(bad_position, first, request);
      value = kNaN;
    } else if (column < 2 * pairs) {
      const int64_t position = first + (advance ? token : 0);
      const int64_t pair = interleaved ? column / 2 : column % pairs;
      const int64_t partner = interleaved ? column ^ 1 : (column + pairs) % (2 * pairs);
      const float turned = load_float(dtype, row, partner) * sin.number(position, pair);
      value = value * cos.number(position, pair) + (partner > column ? -turned : turned);
    }
    store_float(dtype, out.at(request, token, head), column, value);
  }
};

struct MergeElement {
  static constexpr int kMostStates = 64;
  static constexpr int kStatesInArguments = 12;

  struct State {
    void* out;
    float* lse;
    RowFinder out_rows, lse_rows;

    static State of(const TensorView& values, const TensorView& logs) {
      return {const_cast<void*>(values.data),
              static_cast<float*>(const_cast<void*>(logs.data)),
              {values, logs.rank()},
              {logs, logs.rank()}};
    }

    TILERY_DEVICE float lse_of(int64_t row) const {
      const float value = lse[lse_rows(row)];
      return value == -kNothing ? kNothing : value;
    }
  };

  State merged;
  State first_states[kStatesInArguments];
  const State* later_states;
  int count;
  DType dtype;
  int64_t size;

  TILERY_DEVICE const State& state(int j) const {
    return j < kStatesInArguments ? first_states[j] : later_states[j - kStatesInArguments];
  }

  TILERY_DEVICE void operator()(int64_t i) const {
    const int64_t row = i / greater(size, 1);
    const int64_t column = i % greater(size, 1);
    float peak = kNothing;
    for (int j = 0; j < count; ++j) peak = fmaxf(peak, state(j).lse_of(row));
    float total = 0;
    float sum = 0;
    for (int j = 0; j < count; ++j) {
      const float own = state(j).lse_of(row);
      if (own == kNothing) continue;  // Its values may be anything.
      const float weight = expf(own - peak);
      total += weight;
      if (size > 0)
        sum = fmaf(weight, load_float(dtype, state(j).out, state(j).out_rows(row) + column), sum);
    }
    if (size > 0)
      store_float(dtype, merged.out, merged.out_rows(row) + column, total == 0 ? 0 : sum / total);
    if (column == 0) merged.lse[merged.lse_rows(row)] = peak + logf(total);
  }
};

}  // namespace

void append(const Queue& queue, const AppendKvArgs& args, int64_t batch) {
  append_side(queue, args, batch, args.k, args.k_cache);
  append_side(queue, args, batch, args.v, args.v_cache);
}

void rotate(const Queue& queue, const RotaryArgs& args) {
  const Dims& shape = args.x.shape;
  for_each(queue, element_count(shape),
           RotateElement{.x = {args.x, false},
                         .out = {args.out, false},
                         .cos = {args.cos},
                         .sin = {args.sin},
                         .positions = {args.positions},
                         .bad_position = slot_for(kBadPosition),
                         .dtype = args.x.dtype,
                         .length = shape[1],
                         .heads = shape[2],
                         .size = shape[3],
                         .pairs = args.cos.shape[1],
                         .last_position = args.cos.shape[0] - (args.advance ? shape[1] : 1),
                         .advance = args.advance,
                         .interleaved = args.interleaved});
}

void merge(const Queue& queue, std::span<const AttentionState> states, const MutableTensorView& out,
           const MutableTensorView& lse) {
  Checks("merge_attention")
      .in_range("on a GPU, the number of states", std::ssize(states), 1, MergeElement::kMostStates);
  using State = MergeElement::State;
  constexpr int kFirst = MergeElement::kStatesInArguments;
  std::array<State, MergeElement::kMostStates> all{};
  std::ranges::transform(states, all.begin(),
                         [](const AttentionState& own) { return State::of(own.out, own.lse); });
  const int64_t later_words = greater(std::ssize(states) - kFirst, 0) * sizeof(State) / 4;
  const Array<int32_t> later(queue, later_words);
  upload(queue, later.data(), later_words, [&](int64_t i) {
    int32_t word = 0;
    memcpy(&word, reinterpret_cast<const std::byte*>(all.data() + kFirst) + 4 * i, 4);
    return word;
  });
  MergeElement body{.merged = State::of(out, lse),
                    .first_states = {},
                    .later_states = reinterpret_cast<const State*>(later.data()),
                    .count = static_cast<int>(states.size()),
                    .dtype = out.dtype,
                    .size = out.shape.back()};
  std::copy_n(all.begin(), kFirst, body.first_states);
  for_each(queue, element_count(lse.shape) * greater(body.size, 1), body);
}

}  // namespace tilery::ops::attention::cuda

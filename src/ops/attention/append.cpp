// append_kv: checks every place that it will write, then copies or quantises.
#include <cmath>
#include <cstring>

#include "base/elements.hpp"
#include "base/memory.hpp"
#include "base/overlap.hpp"
#include "base/parallel.hpp"
#include "ops/attention/cuda/entries.hpp"
#include "ops/attention/kernels.hpp"
#include "ops/attention/problem.hpp"
#include "ops/attention/rotary.hpp"
#include "ops/attention/rows.hpp"

namespace tilery::ops::attention {
namespace {

constexpr Checks kAppendChecks("append_kv", Devices::cpu_or_gpu);

// New tokens that lie together in one page. A cache that is not paged has a page to each request.
struct Stretch {
  Place place;
  int64_t tokens;
  int64_t request;
  int64_t position;   // In the request.
  int64_t first_row;  // Counted from the request's start if k is padded, else from k's.
};

// K or V.
struct Side {
  TensorView rows;
  TensorView cache;
  std::optional<TensorView> scales;
  std::optional<TensorView> offsets{};
  std::optional<RotaryTables> rotary{};
};

// Where the rows of `part` begin in those of `whole`, if that is all that `part` is.
std::optional<int64_t> start_within(const TensorView& whole, const TensorView& part) {
  for (int axis = 0; axis + 1 < whole.rank(); ++axis) {
    if (whole.shape[axis] > 1 && whole.strides[axis] != part.strides[axis]) return std::nullopt;
  }
  const auto address = [](const TensorView& view) { return reinterpret_cast<intptr_t>(view.data); };
  const int64_t start = (address(part) - address(whole)) / size_of(whole.dtype);
  const bool inside = start >= 0 && start + part.shape.back() <= whole.shape.back();
  return inside ? std::optional(start) : std::nullopt;
}

// The same part of each row, both in the new rows and in the cache.
bool is_part_of(const Side& whole, const Side& part) {
  const std::optional<int64_t> start = start_within(whole.rows, part.rows);
  return start && start == start_within(whole.cache, part.cache);
}

bool is_same_view(const TensorView& a, const TensorView& b) {
  return a.data == b.data && a.strides == b.strides;
}

class Append {
 public:
  explicit Append(const AppendKvArgs& args)
      : args_(args),
        sides_{check_side("k", "k_cache", "k_scale", args.k, args.k_cache, args.k_scale),
               check_side("v", "v_cache", "v_scale", args.v, args.v_cache, args.v_scale)} {
    const int64_t value_size = args.v.shape.back();
    kAppendChecks.exactly("v", args.v, args.k.dtype, with_last(args.k.shape, value_size));
    kAppendChecks.exactly("v_cache", args.v_cache, args.k_cache.dtype,
                          with_last(args.k_cache.shape, value_size));
    check_sides_apart();
    check_offsets();
    check_batch();
    check_lengths();
    check_rotary();
    if (on_gpu()) return;
    find_stretches();
    if (!args.fixed_scales) return;
    for (const Stretch& stretch : stretches_) check_fixed_scales(stretch);
  }

  void run(const Context& context) const {
    if (on_gpu()) {
      return cuda::append(gpu::OpenQueue(kAppendChecks, args_.k.device, context.stream), args_,
                          batch());
    }
    constexpr int64_t kThreadElements = 1 << 17;
    const Workers workers(context.executor, element_count(args_.k.shape) / kThreadElements);
    const RowEntries& kernels = row_entries(kAppendChecks);
    // Each worker's place for a turned key, on its way into an int8 cache.
    const int64_t turned_bytes =
        args_.rotary_cos && args_.k_scale ? round_up(4 * args_.k.shape.back(), kLineBytes) : 0;
    std::vector<std::byte> turned(workers.count() * turned_bytes);
    workers.parallel_for(std::ssize(stretches_), [&](int64_t i, int worker) {
      write(kernels, sides_[0], stretches_[i], turned.data() + worker * turned_bytes);
      turn_queries(kernels, stretches_[i]);
      if (!v_is_in_k_) return write(kernels, sides_[1], stretches_[i], nullptr);
      if (!args_.fixed_scales) share_scales(stretches_[i]);
    });
  }

 private:
  Side check_side(const char* name, const char* cache_name, const char* scale_name,
                  const TensorView& rows, const TensorView& cache,
                  const std::optional<TensorView>& scales) const {
    const Checks& checks = kAppendChecks;
    checks.float_dtype(name, rows.dtype);
    check_token_rows(checks, name, rows);
    checks.rank(cache_name, cache, 4, "[batch or pages, length, heads, size]");
    checks.dense(cache_name, cache, 3);
    checks.dtype(cache_name, cache.dtype, {rows.dtype, DType::int8});
    checks.require(std::equal(rows.shape.end() - 2, rows.shape.end(), cache.shape.end() - 2), name,
                   " has shape ", rows.shape, " and ", cache_name, " has ", cache.shape,
                   ", but their heads and sizes must be the same");
    checks.writable(cache_name, cache,
                    {args_.k, args_.v, args_.page_table, args_.k_scale, args_.v_scale});
    checks.require(!on_gpu() || cache.dtype != DType::int8,
                   "filling an int8 cache has no GPU kernel");
    const Side side{rows, cache, scales_of(checks, scale_name, scales, cache)};
    if (!scales) return side;
    if (!args_.fixed_scales) {
      checks.require(scales->shape == leading_axes(cache.shape), scale_name, " has shape ",
                     scales->shape, ", but must be ", leading_axes(cache.shape),
                     " to take each row's scale; or pass fixed_scales");
      checks.writable(scale_name, *scales, {args_.k, args_.v, args_.page_table});
    }
    return side;
  }

  // K and V may be interleaved in one tensor. In latent attention V is even a part of K, which is
  // then written once, under one scale.
  void check_sides_apart() {
    const Checks& checks = kAppendChecks;
    const auto& [k, v] = sides_;
    checks.same_device("v_cache", v.cache.device, "k_cache", k.cache.device);
    if (element_count(args_.k.shape) == 0 && element_count(args_.v.shape) == 0) return;
    if (share_memory(k.cache, v.cache)) {
      v_is_in_k_ = is_part_of(k, v);
      checks.require(v_is_in_k_ || (!k.scales && is_part_of(v, k)),
                     "k_cache and v_cache are the same memory, but k and v are not; where v_cache "
                     "is a part of each row of k_cache, v must be the same part of k");
    }
    if (!k.scales || !v.scales || args_.fixed_scales || !share_memory(*k.scales, *v.scales)) return;
    const bool same_rows = k.rows.shape == v.rows.shape && start_within(k.rows, v.rows);
    checks.require(
        is_same_view(*k.scales, *v.scales) && (v_is_in_k_ || (same_rows && !args_.k_offset)),
        "k_scale and v_scale are the same memory, but k and v are not");
  }

  void check_offsets() {
    if (!args_.k_offset) return;
    const Checks& checks = kAppendChecks;
    const TensorView& offsets = *args_.k_offset;
    const Dims& cache = args_.k_cache.shape;
    checks.require(args_.k_scale.has_value(),
                   "k_offset is only for an int8 cache, but this one is ", args_.k_cache.dtype);
    checks.require(!v_is_in_k_, "k_offset would change the values too, since they lie in the keys");
    checks.dtype("k_offset", offsets.dtype, {DType::float32});
    const TensorView wide = checks.broadcast("k_offset", offsets, {cache[2], cache[3]});
    checks.dense("k_offset", wide, 1);
    checks.writable("k_cache", args_.k_cache, {offsets});
    checks.writable("v_cache", args_.v_cache, {offsets});
    for (const Side& side : sides_) {
      if (side.scales && !args_.fixed_scales) checks.writable("a scale", *side.scales, {offsets});
    }
    for (int64_t i = 0; i < element_count(offsets.shape); ++i) {
      const double offset = read_element(offsets, offset_of_row(offsets, offsets.rank(), i));
      checks.require(std::isfinite(offset), "k_offset holds ", offset, ", but must be finite");
    }
    sides_[0].offsets = wide;
  }

  void check_rotary() {
    const Checks& checks = kAppendChecks;
    if (!args_.rotary_cos && !args_.rotary_sin) {
      checks.require(!args_.q,
                     "q is only there to be turned, so it needs rotary_cos and rotary_sin");
      return;
    }
    if (!args_.rotary_cos || !args_.rotary_sin)
      checks.fail("give both rotary_cos and rotary_sin, or neither");
    checks.require(!on_gpu(), "rotary_cos has no GPU kernel");
    checks.require(!share_memory(args_.k_cache, args_.v_cache) || element_count(args_.k.shape) == 0,
                   "rotary_cos would change the values too, since they lie in the keys");
    const RotaryTables tables{*args_.rotary_cos, *args_.rotary_sin, args_.rotary_interleaved};
    tables.check(checks, args_.k);
    for (int64_t request = 0; request < batch(); ++request) {
      if (new_len(request) > 0)
        tables.check_positions(checks, cache_len(request), new_len(request));
    }
    for (const Side& side : sides_) {
      checks.writable("a cache", side.cache, {tables.cos, tables.sin});
      if (side.scales && !args_.fixed_scales)
        checks.writable("a scale", *side.scales, {tables.cos, tables.sin});
    }
    sides_[0].rotary = tables;
    if (!args_.q) return;
    const TensorView q = *args_.q;
    checks.dtype("q", q.dtype, {args_.k.dtype});
    const Dims& keys = args_.k.shape;
    checks.require(q.rank() == args_.k.rank() && q.shape.back() == keys.back() &&
                       std::equal(keys.begin(), keys.end() - 2, q.shape.begin()),
                   "q has shape ", q.shape, " and k has ", keys,
                   ", but they may differ only in their heads");
    checks.dense("q", q, q.rank() - 1);
    checks.writable("q", q,
                    {args_.k, args_.v, args_.k_cache, args_.v_cache, args_.page_table,
                     args_.k_scale, args_.v_scale, args_.k_offset, tables.cos, tables.sin});
  }

  bool on_gpu() const { return args_.k.device != kOnHost; }
  int64_t batch() const {
    return args_.device_cache_lens ? args_.device_cache_lens->shape[0]
                                   : std::ssize(args_.cache_lens);
  }
  int64_t cache_len(int64_t request) const {
    return args_.device_cache_lens ? 0 : args_.cache_lens[request];
  }
  bool packed() const { return args_.k.rank() == 3; }
  int64_t page_size() const { return args_.k_cache.shape[1]; }
  int64_t new_len(int64_t request) const {
    return args_.new_lens ? (*args_.new_lens)[request] : args_.k.shape[packed() ? 0 : 1];
  }
  Range new_tokens(int64_t request) const {
    return {cache_len(request), cache_len(request) + new_len(request)};
  }

  void check_batch() const {
    if (const std::optional<TensorView>& lengths = args_.device_cache_lens) {
      kAppendChecks.require(on_gpu(), "device_cache_lens is for tensors on a GPU");
      kAppendChecks.same_device("cache_lens", lengths->device, "k", args_.k.device);
      kAppendChecks.rank("cache_lens", *lengths, 1, "[batch]");
      kAppendChecks.dtype("cache_lens", lengths->dtype, {DType::int32, DType::int64});
    }
    const auto count = [&](std::string_view name, int64_t requests) {
      kAppendChecks.require(requests == batch(), "cache_lens has ", batch(), " requests, but ",
                            name, " has ", requests);
    };
    if (!packed()) count("k", args_.k.shape[0]);
    if (args_.new_lens) count("new_lens", std::ssize(*args_.new_lens));
    if (packed() && !args_.new_lens) count("a packed k without new_lens", 1);
    if (!args_.page_table) return count("k_cache", args_.k_cache.shape[0]);
    kAppendChecks.rank("page_table", *args_.page_table, 2, "[batch, max_pages]");
    kAppendChecks.dtype("page_table", args_.page_table->dtype, {DType::int32, DType::int64});
    count("page_table", args_.page_table->shape[0]);
  }

  void check_lengths() const {
    const Checks& checks = kAppendChecks;
    const int64_t capacity =
        saturating_product(page_size(), args_.page_table ? args_.page_table->shape[1] : 1);
    int64_t rows = 0;
    for (int64_t request = 0; request < batch(); ++request) {
      check_length(checks, "cache_lens", request, cache_len(request), capacity);
      check_length(checks, "new_lens", request, new_len(request),
                   packed() ? kMaxLength : args_.k.shape[1]);
      const Range tokens = new_tokens(request);
      checks.require(tokens.end <= capacity, "request ", request, " holds ", tokens.begin,
                     " tokens and gains ", tokens.size(), ", but has room for ", capacity);
      if (args_.page_table && !on_gpu())
        check_pages(checks, *args_.page_table, args_.k_cache, request, tokens);
      rows += tokens.size();
    }
    checks.require(!packed() || rows <= args_.k.shape[0], "k has ", args_.k.shape[0],
                   " rows, but new_lens adds up to ", rows);
  }

  void find_stretches() {
    int64_t most = 0;
    for (int64_t request = 0; request < batch(); ++request) {
      if (new_len(request) > 0) most += new_len(request) / page_size() + 2;
    }
    auto [first] = workspace_.carve<Stretch>({most});
    Stretch* end = first;
    int64_t row = 0;
    for (int64_t request = 0; request < batch(); ++request) {
      if (!packed()) row = 0;
      for (Range left = new_tokens(request); !left.empty();) {
        const int64_t slot = left.begin / page_size();
        const int64_t page =
            args_.page_table ? integer_at(*args_.page_table, request, slot) : request;
        const int64_t tokens = lesser(left.end, (slot + 1) * page_size()) - left.begin;
        *end++ = {{page, left.begin % page_size()}, tokens, request, left.begin, row};
        left.begin += tokens;
        row += tokens;
      }
    }
    stretches_ = {first, end};
    check_apart();
  }

  // Requests that share a prefix may share its last page, which one must copy before both append.
  void check_apart() {
    std::ranges::sort(stretches_, {}, [](const Stretch& stretch) {
      return std::tuple(stretch.place.page, stretch.place.token, stretch.request);
    });
    for (size_t i = 1; i < stretches_.size(); ++i) {
      const Stretch& a = stretches_[i - 1];
      const Stretch& b = stretches_[i];
      kAppendChecks.require(
          a.place.page != b.place.page || a.place.token + a.tokens <= b.place.token, "requests ",
          a.request, " and ", b.request, " would both write token ", b.place.token, " of page ",
          b.place.page);
    }
  }

  // Calls visit(K's scale, V's scale) for each row.
  template <class Visit>
  void for_each_scale(const Stretch& stretch, const Visit& visit) const {
    const auto& [k, v] = sides_;
    if (!k.scales || !v.scales) return;
    const Rows k_scales(*k.scales, false);
    const Rows v_scales(*v.scales, false);
    for (Place at = stretch.place; at.token < stretch.place.token + stretch.tokens; ++at.token) {
      for (int64_t head = 0; head < args_.k_cache.shape[2]; ++head) {
        visit(*k_scales.at<float>(at, head), *v_scales.at<float>(at, head));
      }
    }
  }

  void check_fixed_scales(const Stretch& stretch) const {
    const auto check = [](std::string_view name, double scale) {
      kAppendChecks.require(scale > 0 && std::isfinite(scale), name, " holds ", scale,
                            ", but a fixed scale must be positive and finite");
    };
    for_each_scale(stretch, [&](double k_scale, double v_scale) {
      check("k_scale", k_scale);
      check("v_scale", v_scale);
      kAppendChecks.require(!v_is_in_k_ || k_scale == v_scale, "k_scale holds ", k_scale,
                            " and v_scale ", v_scale,
                            ", but v_cache is a part of k_cache, so they must be the same");
    });
  }

  void share_scales(const Stretch& stretch) const {
    for_each_scale(stretch, [](float k_scale, float& v_scale) { v_scale = k_scale; });
  }

  void turn_queries(const RowEntries& kernels, const Stretch& stretch) const {
    const std::optional<RotaryTables>& tables = sides_[0].rotary;
    if (!args_.q || !tables) return;
    const Rows rows = Rows(*args_.q, packed()).from(packed() ? 0 : stretch.request);
    for (int64_t token = 0; token < stretch.tokens; ++token) {
      const Angles angles = tables->at(stretch.position + token);
      for (int64_t head = 0; head < args_.q->shape[args_.q->rank() - 2]; ++head) {
        void* row = rows.at<void>(stretch.first_row + token, head);
        kernels.rotate(args_.q->dtype, row, angles, row);
      }
    }
  }

  void write(const RowEntries& kernels, const Side& side, const Stretch& stretch,
             void* turned) const {
    const DType dtype = side.rows.dtype;
    const int64_t size = side.rows.shape.back();
    const Rows rows = Rows(side.rows, packed()).from(packed() ? 0 : stretch.request);
    const Rows cache(side.cache, false);
    const Rows scales = side.scales ? Rows(*side.scales, false) : Rows{};
    for (int64_t token = 0; token < stretch.tokens; ++token) {
      const Place place{stretch.place.page, stretch.place.token + token};
      for (int64_t head = 0; head < side.cache.shape[2]; ++head) {
        const void* row = rows.at<void>(stretch.first_row + token, head);
        if (side.rotary || !side.scales) {
          void* to = side.scales ? turned : cache.at<void>(place, head);
          std::memcpy(to, row, size * size_of(dtype));
          if (side.rotary)
            kernels.rotate(dtype, row, side.rotary->at(stretch.position + token), to);
          if (!side.scales) continue;
          row = turned;
        }
        float& scale = *scales.at<float>(place, head);
        const auto* offsets =
            side.offsets ? reinterpret_cast<const float*>(row_start(*side.offsets, head)) : nullptr;
        if (!args_.fixed_scales) scale = kernels.int8_scale(dtype, row, offsets, size);
        kernels.quantise(dtype, row, offsets, size, scale, cache.at<int8_t>(place, head));
      }
    }
  }

  const AppendKvArgs& args_;
  std::array<Side, 2> sides_;
  bool v_is_in_k_ = false;
  ThreadWorkspace workspace_;
  std::span<Stretch> stretches_;
};

}  // namespace
}  // namespace tilery::ops::attention

void tilery::append_kv(const AppendKvArgs& args, const Context& context) {
  ops::attention::Append(args).run(context);
}

#include "ops/attention/problem.hpp"

#include <cmath>

#include "base/elements.hpp"
#include "base/float_mode.hpp"
#include "ops/attention/prefix.hpp"

namespace tilery::ops::attention {
namespace {

constexpr int64_t kMaxQueries = int64_t{1} << 40;

void check_heads(int64_t q_heads, int64_t kv_heads, int64_t head_dim, int64_t value_dim) {
  kChecks.in_range("q_heads", q_heads, 1, kMaxHeads);
  kChecks.in_range("kv_heads", kv_heads, 1, kMaxHeads);
  kChecks.require(q_heads % kv_heads == 0, "there are ", q_heads, " query heads and ", kv_heads,
                  " KV heads, but the first must be a multiple of the second");
  kChecks.in_range("head_dim", head_dim, 1, kMaxHeadDim);
  kChecks.in_range("value_dim", value_dim, 1, kMaxHeadDim);
}

void check_masking(Causal causal, Window window) {
  kChecks.in_range("causal", static_cast<int64_t>(causal), 0, 2);
  kChecks.require(window.left >= -1 && window.right >= -1, "window is (", window.left, ", ",
                  window.right, "), but each side must be at least 0, or -1 for no limit");
}

void check_origin(int64_t request, int64_t origin, int64_t kv_len) {
  constexpr int64_t kMostDropped = int64_t{1} << 40;
  kChecks.require(origin >= -kMostDropped && origin <= kv_len, "kv_origins[", request, "] is ",
                  origin, ", but must be ", -kMostDropped, " to ", kv_len);
}

void check_prefix(int64_t keys, int64_t request, int64_t q_len, int64_t kv_len) {
  kChecks.require(keys <= kv_len || q_len == 0, "shared_prefix is ", keys, ", but kv_lens[",
                  request, "] is only ", kv_len);
}

}  // namespace

std::string_view name_of(Causal causal) {
  return causal == Causal::none ? "False" : causal == Causal::top_left ? "'top_left'" : "True";
}

Reach reach_of(Causal causal, Window window) {
  const auto keys = [](int64_t side) {
    return side < 0 ? 2 * kMaxLength : lesser(side, 2 * kMaxLength);
  };
  return {keys(window.left), causal == Causal::none ? keys(window.right) : 0,
          causal == Causal::top_left};
}

Band band_of(const Reach& reach, int64_t q_len, int64_t kv_len) {
  const int64_t diagonal = reach.diagonal(q_len, kv_len);
  return {.row_axis = kQuery,
          .column_axis = kKey,
          .low = diagonal - reach.left,
          .high = diagonal + reach.right};
}

void validate(const AttentionProblem& problem) {
  check_heads(problem.q_heads, problem.kv_heads, problem.head_dim, value_dim_of(problem));
  kChecks.float_dtype("dtype", problem.dtype);
  if (problem.cache_dtype && !is_narrow_cache(problem.dtype, *problem.cache_dtype))
    kChecks.dtype("cache_dtype", *problem.cache_dtype, {problem.dtype, DType::int8});
  check_masking(problem.causal, problem.window);
  kChecks.require(problem.upper_bounds || !problem.max_queries, "max_queries needs upper_bounds");
  kChecks.in_range("max_queries", problem.max_queries.value_or(0), 0, kMaxQueries);
  const int64_t batch = std::ssize(problem.q_lens);
  kChecks.require(std::ssize(problem.kv_lens) == batch, "q_lens has ", batch,
                  " requests, but kv_lens has ", problem.kv_lens.size());
  kChecks.require(problem.kv_starts.empty() || std::ssize(problem.kv_starts) == batch,
                  "q_lens has ", batch, " requests, but kv_starts has ", problem.kv_starts.size());
  kChecks.require(problem.kv_origins.empty() || std::ssize(problem.kv_origins) == batch,
                  "q_lens has ", batch, " requests, but kv_origins has ",
                  problem.kv_origins.size());
  kChecks.in_range("shared_prefix", problem.shared_prefix, 0, kMaxLength);
  for (int64_t request = 0; request < batch; ++request) {
    check_length(kChecks, "q_lens", request, problem.q_lens[request], kMaxLength);
    check_length(kChecks, "kv_lens", request, problem.kv_lens[request], kMaxLength);
    const int64_t kv_len = problem.kv_lens[request];
    check_length(kChecks, "kv_starts", request, kv_start_of(problem, request), kv_len);
    check_origin(request, kv_origin_of(problem, request), kv_len);
    check_prefix(problem.shared_prefix, request, problem.q_lens[request], kv_len);
  }
}

void check_token_rows(const Checks& checks, std::string_view name, const TensorView& tensor) {
  checks.rank(name, tensor, tensor.rank() == 3 ? 3 : 4,
              "[tokens, heads, size] or [batch, length, heads, size]");
  checks.dense(name, tensor, tensor.rank() - 1);
}

void check_length(const Checks& checks, std::string_view name, int64_t request, int64_t length,
                  int64_t most) {
  checks.require(length >= 0 && length <= lesser(most, kMaxLength), name, "[", request, "] is ",
                 length, ", but must be 0 to ", lesser(most, kMaxLength));
}

void check_pages(const Checks& checks, const TensorView& page_table, const TensorView& cache,
                 int64_t request, Range tokens) {
  if (tokens.empty()) return;
  const int64_t pages = cache.shape[0];
  const int64_t end = ceil_div(tokens.end, cache.shape[1]);
  for (int64_t slot = tokens.begin / cache.shape[1]; slot < end; ++slot) {
    const int64_t page = integer_at(page_table, request, slot);
    checks.require(page >= 0 && page < pages, "page_table[", request, "][", slot, "] is ", page,
                   ", but the cache holds ", pages, " pages (valid: 0 to ", pages - 1, ")");
  }
}

std::optional<TensorView> scales_of(const Checks& checks, std::string_view name,
                                    const std::optional<TensorView>& scales,
                                    const TensorView& cache) {
  if (cache.dtype != DType::int8) {
    checks.require(!scales, name, " is only for an int8 cache, but this one is ", cache.dtype);
    return std::nullopt;
  }
  if (!scales) checks.fail("the cache is int8, so it needs ", name);
  checks.dtype(name, scales->dtype, {DType::float32});
  return checks.broadcast(name, *scales, leading_axes(cache.shape));
}

Space space_of(const AttentionProblem& problem) {
  Space space{.axes = {{"request"}, {"head"}, {"query"}, {.name = "key", .reduced = true}},
              .regions = {}};
  const Reach reach = reach_of(problem.causal, problem.window);
  space.regions.resize(problem.q_lens.size());
  for (int64_t request = 0; request < std::ssize(problem.q_lens); ++request) {
    Region& region = space.regions[request];
    set_along(region.box, kRequest, {request, request + 1});
    set_along(region.box, kHead, {0, problem.q_heads});
    set_along(region.box, kQuery, {0, problem.q_lens[request]});
    set_along(region.box, kKey, {kv_start_of(problem, request), problem.kv_lens[request]});
    region.band = band_of(reach, problem.q_lens[request], problem.kv_lens[request]);
  }
  if (problem.shared_prefix > 0) move_prefix_to_own_region(problem, space);
  return space;
}

Checked::Checked(const AttentionArgs& args) : args_(args) {
  check_tensors();
  find_batch();
  check_lengths();
  check_masking(args.causal, args.window);
  check_mask();
  check_head_terms();
  check_cpu_options();
  k_scale_ = scales_of(kChecks, "k_scale", args.k_scale, args.k);
  v_scale_ = scales_of(kChecks, "v_scale", args.v_scale, args.v);
  scores_.reach = reach_of(args.causal, args.window);
  const DefaultFloatMode float_mode;  // Or the caller's could flush a tiny scale.
  scores_.read_numbers(args, scale(), kChecks);
}

bool Checked::has_device_lengths() const {
  const DeviceLengths& lengths = args_.device_lengths;
  return lengths.q_lens || lengths.kv_lens || lengths.kv_starts;
}

int64_t Checked::q_len(int64_t request) const {
  return args_.q_lens ? (*args_.q_lens)[request] : q_capacity();
}

int64_t Checked::kv_len(int64_t request) const {
  return args_.kv_lens ? (*args_.kv_lens)[request] : kv_capacity();
}

int64_t Checked::kv_capacity() const {
  return saturating_product(args_.k.shape[args_.k.rank() - 3],
                            args_.page_table ? args_.page_table->shape[1] : 1);
}

double Checked::scale() const {
  return args_.scale.value_or(1 / std::sqrt(static_cast<double>(args_.q.shape.back())));
}

Dims Checked::out_shape() const { return with_last(args_.q.shape, args_.v.shape.back()); }

Dims Checked::lse_shape() const { return leading_axes(args_.q.shape); }

void Checked::check_tensors() const {
  const auto& [q, k, v] = std::tie(args_.q, args_.k, args_.v);
  kChecks.float_dtype("q", q.dtype);
  check_token_rows(kChecks, "q", q);
  check_token_rows(kChecks, "k", k);
  check_token_rows(kChecks, "v", v);
  const bool quantised = k.dtype == DType::int8;
  const bool is_narrow = q.device == kOnHost && is_narrow_cache(q.dtype, k.dtype);
  kChecks.require(quantised || is_narrow || k.dtype == q.dtype, "k is ", k.dtype, ", but q is ",
                  q.dtype,
                  "; they must be the same, unless k and v are int8, or q is float32 on a CPU");
  kChecks.require(v.dtype == k.dtype, "v is ", v.dtype, ", but ", k.dtype == q.dtype ? "q" : "k",
                  " is ", k.dtype, "; they must be the same");
  kChecks.require(k.shape.back() == q.shape.back(), "q has head size ", q.shape.back(),
                  ", but k has ", k.shape.back());
  kChecks.require(
      std::equal(k.shape.begin(), k.shape.end() - 1, v.shape.begin(), v.shape.end() - 1),
      "k has shape ", k.shape, " and v has ", v.shape,
      ", but they may differ only in the last axis");
  check_heads(q_heads(), kv_heads(), q.shape.back(), v.shape.back());
  if (args_.page_table) {
    kChecks.rank("page_table", *args_.page_table, 2, "[batch, max_pages]");
    kChecks.dtype("page_table", args_.page_table->dtype, {DType::int32, DType::int64});
    kChecks.rank("k", k, 4, "[pages, page_size, heads, size] when there is a page_table");
  }
}

void Checked::find_batch() {
  std::string_view source;
  const auto count = [&](std::string_view name, int64_t requests) {
    kChecks.require(batch_ < 0 || requests == batch_, source, " has ", batch_, " requests, but ",
                    name, " has ", requests);
    batch_ = requests;
    source = name;
  };
  if (args_.q.rank() == 4) count("q", args_.q.shape[0]);
  if (args_.q_lens) count("q_lens", std::ssize(*args_.q_lens));
  if (args_.page_table) count("page_table", args_.page_table->shape[0]);
  if (!args_.page_table && args_.k.rank() == 4) count("k", args_.k.shape[0]);
  if (args_.kv_lens) count("kv_lens", std::ssize(*args_.kv_lens));
  if (args_.kv_starts) count("kv_starts", std::ssize(*args_.kv_starts));
  if (args_.kv_origins) count("kv_origins", std::ssize(*args_.kv_origins));
  const auto count_on_device = [&](std::string_view name, const std::optional<TensorView>& lengths,
                                   bool also_on_host) {
    if (!lengths) return;
    kChecks.require(!also_on_host && lengths->device != kOnHost, name,
                    " must be either a list or a tensor on a GPU");
    kChecks.same_device(name, lengths->device, "q", args_.q.device);
    kChecks.rank(name, *lengths, 1, "[batch]");
    kChecks.dtype(name, lengths->dtype, {DType::int32, DType::int64});
    count(name, lengths->shape[0]);
  };
  const DeviceLengths& on_device = args_.device_lengths;
  count_on_device("q_lens", on_device.q_lens, args_.q_lens.has_value());
  count_on_device("kv_lens", on_device.kv_lens, args_.kv_lens.has_value());
  count_on_device("kv_starts", on_device.kv_starts, args_.kv_starts.has_value());
  if (args_.q.rank() == 3 && !args_.q_lens && !on_device.q_lens)
    count("a packed q without q_lens", 1);
  if (args_.k.rank() == 3 && !args_.kv_lens && !on_device.kv_lens)
    count("a packed k without kv_lens", 1);
  kChecks.in_range("the number of requests", batch_, 0, 1 << 24);
}

void Checked::check_lengths() const {
  const bool q_packed = args_.q.rank() == 3;
  const bool kv_packed = args_.k.rank() == 3;
  int64_t queries = 0;
  int64_t keys = 0;
  for (int64_t request = 0; request < batch_; ++request) {
    check_length(kChecks, "q_lens", request, q_len(request),
                 q_packed ? kMaxLength : args_.q.shape[1]);
    check_length(kChecks, "kv_lens", request, kv_len(request),
                 kv_packed ? kMaxLength : kv_capacity());
    check_length(kChecks, "kv_starts", request, kv_start(request), kv_len(request));
    queries += q_len(request);
    keys += kv_len(request);
  }
  kChecks.require(!q_packed || args_.device_lengths.q_lens || queries == args_.q.shape[0], "q has ",
                  args_.q.shape[0], " rows, but q_lens adds up to ", queries);
  kChecks.require(!kv_packed || args_.device_lengths.kv_lens || keys == args_.k.shape[0], "k has ",
                  args_.k.shape[0], " rows, but kv_lens adds up to ", keys);
}

void Checked::check_mask() {
  if (!args_.mask) return;
  const TensorView& mask = *args_.mask;
  kChecks.dtype("mask", mask.dtype, {DType::boolean});
  kChecks.view("mask", mask);
  const bool q_packed = args_.q.rank() == 3;
  const bool kv_packed = args_.k.rank() == 3;
  Dims full{batch_, q_heads(), q_packed ? 0 : args_.q.shape[1],
            kv_packed || args_.page_table ? 0 : args_.k.shape[1]};
  for (int64_t request = 0; request < batch_; ++request) {
    full[kQuery] = greater(full[kQuery], q_len(request));
    full[kKey] = greater(full[kKey], kv_len(request));
  }
  // Positions count within a request. A mask may reach past the longest, unless it could then be
  // meant for the rows of a packed tensor: that is, unless all requests share it.
  const bool per_request =
      mask.rank() == kRank && mask.shape[0] == batch_ && (batch_ == 1 || mask.strides[0] != 0);
  const auto may_be_longer = [&](int axis, int64_t size) {
    if (axis == kQuery) return q_packed && per_request;
    if (axis != kKey || !args_.page_table) return axis == kKey && kv_packed && per_request;
    return per_request || batch_ == 1 || size <= kv_capacity();
  };
  const std::array<bool, kRank> packed_on_device{false, false,
                                                 q_packed && args_.device_lengths.q_lens,
                                                 kv_packed && args_.device_lengths.kv_lens};
  Point strides{};
  for (int own = 0; own < mask.rank(); ++own) {
    const int axis = own + kRank - mask.rank();
    const int64_t size = mask.shape[own];
    kChecks.require(axis >= 0 && (size == 1 || size == full[axis] ||
                                  (may_be_longer(axis, size) && size > full[axis])),
                    "mask has shape ", mask.shape, ", which does not broadcast to ", full,
                    ", that is [requests, heads, a request's queries, its keys]");
    kChecks.require(size == 1 || per_request || !packed_on_device[axis], "mask has shape ",
                    mask.shape, ", but with packed rows whose lengths are on the GPU it needs all ",
                    "four axes, and one entry of the first for each of the ", batch_, " requests");
    strides[axis] = size == 1 ? 0 : mask.strides[own];
  }
  scores_.mask = {static_cast<const uint8_t*>(mask.data), strides[kRequest], strides[kHead],
                  strides[kQuery], strides[kKey]};
}

void Checked::check_head_terms() {
  const auto check_values = [](std::string_view name, const TensorView& terms, double lowest) {
    kChecks.float_dtype(name, terms.dtype);
    if (terms.device != kOnHost) return;  // They address nothing, and a bad one shows as NaN.
    for (int64_t i = 0; i < element_count(terms.shape); ++i) {
      const double value = read_element(terms, offset_of_row(terms, terms.rank(), i));
      kChecks.require(value >= lowest && value < 1e20, name, " holds ", value,
                      ", but must hold finite numbers below 1e20 in size");
    }
  };
  if (args_.alibi_slopes) {
    slopes_ = kChecks.broadcast("alibi_slopes", *args_.alibi_slopes, {batch_, q_heads()});
    check_values("alibi_slopes", *args_.alibi_slopes, -1e20);
    scores_.slopes = {slopes_->data, slopes_->dtype, slopes_->strides[0], slopes_->strides[1]};
  }
  if (args_.sinks) {
    kChecks.exactly("sinks", *args_.sinks, args_.sinks->dtype, {q_heads()});
    check_values("sinks", *args_.sinks, -INFINITY);  // Which is a head with no sink.
    scores_.sinks = {args_.sinks->data, args_.sinks->dtype, 0, args_.sinks->strides[0]};
  }
}

void Checked::check_cpu_options() const {
  const std::string_view option = cpu_option_in(args_, args_.kv_origins.has_value());
  if (option.empty()) return;
  kChecks.require(device() == kOnHost, option, " has no GPU kernel");
  kChecks.in_range("shared_prefix", args_.shared_prefix, 0, kMaxLength);
  kChecks.require(args_.shared_prefix == 0 || args_.page_table,
                  "shared_prefix is about pages, so it needs a page_table");
  for (int64_t request = 0; request < batch_; ++request) {
    check_origin(request, kv_origin(request), kv_len(request));
    check_prefix(args_.shared_prefix, request, q_len(request), kv_len(request));
  }
}

void Checked::check_outputs() const {
  const auto check_apart = [&](std::string_view name, const TensorView& output) {
    kChecks.writable(name, output,
                     {args_.q, args_.k, args_.v, args_.page_table, args_.mask, args_.alibi_slopes,
                      args_.sinks, args_.k_scale, args_.v_scale});
    const DeviceLengths& on_device = args_.device_lengths;
    kChecks.writable(name, output, {on_device.q_lens, on_device.kv_lens, on_device.kv_starts});
    for (const auto& lengths : {args_.q_lens, args_.kv_lens, args_.kv_starts, args_.kv_origins}) {
      if (lengths) kChecks.spares(name, output, *lengths);
    }
  };
  kChecks.exactly("out", args_.out, args_.q.dtype, out_shape());
  kChecks.dense("out", args_.out, args_.out.rank() - 1);
  check_apart("out", args_.out);
  if (!args_.lse) return;
  kChecks.exactly("lse", *args_.lse, DType::float32, lse_shape());
  check_apart("lse", *args_.lse);
  kChecks.writable("lse", *args_.lse, {args_.out});
}

Range Checked::keys_read_by(int64_t request) const {
  if (q_len(request) == 0) return {};
  const Band band = band_of(scores_.reach, q_len(request), kv_len(request));
  return Range{kv_start(request), kv_len(request)}.intersect(
      {band.low, q_len(request) + band.high});
}

// Pages that no query sees are never read, and a server frees those behind a window.
void Checked::check_page_table() const {
  if (!args_.page_table) return;
  for (int64_t request = 0; request < batch_; ++request) {
    check_pages(kChecks, *args_.page_table, args_.k, request, keys_read_by(request));
  }
  if (args_.shared_prefix > 0) check_pages_are_shared(*this);
}

void Checked::check_planned(const AttentionProblem& planned) const {
  kChecks.as_planned("the number of requests", batch_, int64_t{std::ssize(planned.q_lens)});
  kChecks.as_planned("q_heads", q_heads(), planned.q_heads);
  kChecks.as_planned("kv_heads", kv_heads(), planned.kv_heads);
  kChecks.as_planned("head_dim", args_.q.shape.back(), planned.head_dim);
  kChecks.as_planned("value_dim", args_.v.shape.back(), value_dim_of(planned));
  kChecks.as_planned("dtype", args_.q.dtype, planned.dtype);
  kChecks.as_planned("cache_dtype", args_.k.dtype, planned.cache_dtype.value_or(args_.k.dtype));
  kChecks.as_planned("causal", name_of(args_.causal), name_of(planned.causal));
  kChecks.as_planned("window", Dims{args_.window.left, args_.window.right},
                     Dims{planned.window.left, planned.window.right});
  const auto truth = [](bool value) { return std::string_view(value ? "True" : "False"); };
  kChecks.as_planned("invariant", truth(args_.invariant), truth(planned.invariant));
  kChecks.as_planned("shared_prefix", args_.shared_prefix, planned.shared_prefix);
  kChecks.require(planned.upper_bounds || !has_device_lengths(),
                  "the lengths are on the GPU, so the plan must be made with upper_bounds");
  for (int64_t request = 0; request < batch_; ++request) {
    const auto same = [&](std::string_view name, int64_t found, int64_t wanted) {
      kChecks.require(planned.upper_bounds ? found <= wanted : found == wanted,
                      "the plan was made for ", name, "[", request,
                      planned.upper_bounds ? "] <= " : "] = ", wanted, ", but this call has ",
                      found);
    };
    if (!args_.device_lengths.q_lens) same("q_lens", q_len(request), planned.q_lens[request]);
    if (!args_.device_lengths.kv_lens) same("kv_lens", kv_len(request), planned.kv_lens[request]);
    if (planned.upper_bounds) continue;
    same("kv_starts", kv_start(request), kv_start_of(planned, request));
    same("kv_origins", kv_origin(request), kv_origin_of(planned, request));
  }
}

AttentionProblem Checked::problem() const {
  AttentionProblem posed{.q_lens = std::vector<int64_t>(batch()),
                         .kv_lens = std::vector<int64_t>(batch()),
                         .q_heads = q_heads(),
                         .kv_heads = kv_heads(),
                         .head_dim = args_.q.shape.back(),
                         .value_dim = args_.v.shape.back(),
                         .dtype = args_.q.dtype,
                         .causal = args_.causal,
                         .window = args_.window,
                         .upper_bounds = has_device_lengths(),
                         .cache_dtype = args_.k.dtype,
                         .invariant = args_.invariant,
                         .shared_prefix = args_.shared_prefix};
  if (args_.device_lengths.q_lens && args_.q.rank() == 3)
    posed.max_queries = lesser(args_.q.shape[0], kMaxQueries);
  for (int64_t request = 0; request < batch(); ++request) {
    posed.q_lens[request] = q_len(request);
    posed.kv_lens[request] = kv_len(request);
  }
  if (args_.kv_starts) posed.kv_starts.assign(args_.kv_starts->begin(), args_.kv_starts->end());
  if (args_.kv_origins) posed.kv_origins.assign(args_.kv_origins->begin(), args_.kv_origins->end());
  return posed;
}

}  // namespace tilery::ops::attention

tilery::AttentionProblem tilery::problem_of(const AttentionArgs& args) {
  AttentionProblem problem = ops::attention::resolve(args).problem();
  if (problem.cache_dtype != DType::int8) problem.cache_dtype.reset();
  return problem;
}

// Checks the lengths where they are, lays the requests out in a table, and starts the kernels.
#include "gpu/upload.cuh"
#include "ops/attention/cuda/entries.hpp"
#include "ops/attention/cuda/job.cuh"

namespace tilery::ops::attention::cuda {
namespace {

constexpr Rule kBadPage{"attention", "page_table", 2, "the cache has no such page"};
constexpr Rule kBadLengths[] = {
    {"attention", "q_lens", 1, "must be from 0 to what q holds"},
    {"attention", "kv_lens", 1, "must be from 0 to what k or the page table holds"},
    {"attention", "kv_starts", 1, "must be from 0 to the request's length"}};
constexpr Rule kTooMuch{
    "attention", "the number of requests that fit", 0,
    "there are more: the lengths add up past q's or k's rows, or the plan's bounds"};

constexpr int kListThreads = 128;

enum LengthIndex : uint8_t { kQLens, kKvLens, kKvStarts, kLengthKinds };

// Every row of the result, padding included.
struct AllRows {
  Rows out, lse;  // lse.data may be null.
  DType dtype;
  int value_dim;
  int heads;
  int64_t length;  // Of a padded q's token axis; 1 for a packed one.
  int64_t count;

  AllRows(const Job& job, int64_t rows, int64_t q_capacity)
      : out(job.out),
        lse(job.lse),
        dtype(job.dtype),
        value_dim(job.value_dim),
        heads(job.cuts.kv_heads * job.group.value()),
        length(job.q_packed ? 1 : q_capacity),
        count(rows) {}

  TILERY_DEVICE int64_t outer_of(int64_t row) const { return row / heads / length; }
  TILERY_DEVICE int query_of(int64_t row) const { return static_cast<int>(row / heads % length); }

  // Writes every `step`-th column from `first` on. The thread with column 0 also writes the lse.
  TILERY_DEVICE void fill(int64_t row, int first, int step, float value, float log) const {
    const auto head = static_cast<int>(row % heads);
    for (int column = first; column < value_dim; column += step) {
      store_float(dtype, out.at(outer_of(row), query_of(row), head), column, value);
    }
    if (lse.data != nullptr && first == 0) *lse.at<float>(outer_of(row), query_of(row), head) = log;
  }
};

struct ListJob {
  Matrix lengths[kLengthKinds];  // By default, the capacities and 0.
  Fault* bad_lengths[kLengthKinds];
  Fault* too_much;
  int64_t q_capacity;
  int64_t kv_capacity;
  Cuts cuts;
  Work most;
  int batch;
  Request* requests;
  Notes* notes;
  AllRows results;

  TILERY_DEVICE int32_t length(int kind, int request, int64_t usual, int64_t longest) const {
    const int64_t value = lengths[kind] ? lengths[kind].integer(request) : usual;
    if (value >= 0 && value <= longest) return static_cast<int32_t>(value);
    raise(bad_lengths[kind], value, request);
    set_flag(&notes->has_bad_length);
    return 0;
  }

  TILERY_DEVICE bool holds(const Work& work) const {
    return work.queries <= most.queries && work.keys <= most.keys &&
           work.prefill_blocks <= most.prefill_blocks && work.decode_blocks <= most.decode_blocks &&
           work.merged_rows <= most.merged_rows && work.states <= most.states;
  }
};

__global__ void __launch_bounds__(kListThreads) list_requests(const __grid_constant__ ListJob job) {
  auto* room = reinterpret_cast<Work*>(shared_memory());
  const int thread = thread_index();
  for (int i = thread; i < kWidestHead; i += kListThreads)
    job.notes->nan_row[i] = spoilt<uint16_t>();
  if (thread == 0) job.notes->has_bad_length = job.notes->has_result_to_redo = 0;
  __syncthreads();
  Work earlier;
  for (int first = 0; first < job.batch; first += kListThreads) {
    const int index = first + thread;
    Request request;
    if (index < job.batch) {
      request.q_len = job.length(kQLens, index, job.q_capacity, job.q_capacity);
      request.kv_len = job.length(kKvLens, index, job.kv_capacity, job.kv_capacity);
      request.kv_start = job.length(kKvStarts, index, 0, request.kv_len);
      request.chunk_keys = static_cast<int32_t>(job.cuts.chunk_keys(request.q_len, request.kv_len));
    }
    const Work after = earlier + scan_block(job.cuts.work_of(request.q_len, request.kv_len), room);
    request.before = thread > 0 ? earlier + room[thread - 1] : earlier;
    if (index < job.batch) job.requests[index] = request;
    if (job.holds(request.before) && !job.holds(after)) raise(job.too_much, index);
    earlier = earlier + room[kListThreads - 1];
  }
  // One bad length may move every later request's rows, so it spoils them all. Totals of 0 leave
  // the later kernels nothing to do.
  const bool sound = job.notes->has_bad_length == 0 && job.holds(earlier);
  if (thread == 0) job.requests[job.batch] = {.before = sound ? earlier : Work{}};
  if (sound) return;
  __syncthreads();
  set_flag(&job.notes->has_bad_length);
  for (int64_t row = thread; row < job.results.count; row += kListThreads) {
    job.results.fill(row, 0, 1, kNaN, kNaN);
  }
}

// Rows that belong to no request: a padded one's last, or the last of a packed tensor.
struct ClearPadding {
  static constexpr int kThreadsOfRow = 8;

  Job job;
  AllRows results;

  TILERY_DEVICE void operator()(int64_t i) const {
    const int64_t row = i / kThreadsOfRow;
    const int64_t outer = results.outer_of(row);
    const bool is_padding = job.q_packed ? outer >= total_of(job, &Work::queries)
                                         : results.query_of(row) >= job.requests[outer].q_len;
    if (!is_padding || job.notes->has_bad_length != 0) return;
    results.fill(row, static_cast<int>(i % kThreadsOfRow), kThreadsOfRow, 0, kNothing);
  }
};

void list(const Execution& execution, const Layout& layout, const AttentionArgs& args,
          const Checked& call, const AllRows& results) {
  const int64_t batch = call.batch();
  const DeviceLengths& on_device = args.device_lengths;
  ListJob job{.lengths = {on_device.q_lens, on_device.kv_lens, on_device.kv_starts},
              .bad_lengths = {},
              .too_much = slot_for(kTooMuch),
              .q_capacity = lesser(call.q_capacity(), kMaxLength / layout.cuts.group),
              .kv_capacity = lesser(call.kv_capacity(), kMaxLength),
              .cuts = layout.cuts,
              .most = layout.most,
              .batch = static_cast<int>(batch),
              .requests = execution.common<Request>(layout.requests),
              .notes = execution.common<Notes>(layout.notes),
              .results = results};
  if (args.q.rank() == 3) job.most.queries = lesser(job.most.queries, args.q.shape[0]);
  job.most.keys = args.k.rank() == 3 ? args.k.shape[0] : kInt64Max;

  auto* uploaded = execution.common<int32_t>(layout.lengths);
  std::array<std::span<const int64_t>, kLengthKinds> given;
  int64_t count = 0;
  int kind = 0;
  for (const auto& on_host : {args.q_lens, args.kv_lens, args.kv_starts}) {
    job.bad_lengths[kind] = slot_for(kBadLengths[kind]);
    if (on_host) {
      job.lengths[kind] = {TensorView(uploaded + count * batch, DType::int32, {batch})};
      given[count++] = *on_host;
    }
    ++kind;
  }
  upload(execution, uploaded, count * batch,
         [&](int64_t i) { return given[i / batch][i % batch]; });
  launch(execution, list_requests, {1, kListThreads, kListThreads * sizeof(Work)}, job);
}

Job job_for(const Execution& execution, const Layout& layout, const AttentionArgs& args,
            const Checked& call) {
  Job job;
  job.q_packed = args.q.rank() == 3;
  job.kv_packed = args.k.rank() == 3;
  job.q = {args.q, job.q_packed};
  job.k = {args.k, job.kv_packed};
  job.v = {args.v, job.kv_packed};
  job.out = {args.out, job.q_packed};
  if (args.lse) job.lse = {*args.lse, job.q_packed};
  if (call.k_scale() && call.v_scale()) {
    job.k_scale = {*call.k_scale(), job.kv_packed};
    job.v_scale = {*call.v_scale(), job.kv_packed};
  }
  job.pages = {args.page_table, Divisor(args.k.shape[1]), args.k.shape[0], slot_for(kBadPage)};
  job.requests = execution.common<Request>(layout.requests);
  job.states = execution.common<float>(layout.states);
  job.notes = execution.common<Notes>(layout.notes);
  job.cuts = layout.cuts;
  job.group = Divisor(layout.cuts.group);
  job.batch = static_cast<int>(call.batch());
  job.head_dim = static_cast<int>(args.q.shape.back());
  job.value_dim = static_cast<int>(args.v.shape.back());
  job.dtype = args.q.dtype;
  job.cache_dtype = args.k.dtype;
  job.scores = call.scores();
  return job;
}

// Whether a block of keys that is loaded may hold one that some row does not see.
bool loads_hidden_keys(const AttentionArgs& args, const Checked& call) {
  if (args.mask) return true;
  if (args.causal == Causal::none && args.window.left < 0 && args.window.right < 0) return false;
  for (int64_t request = 0; request < call.batch(); ++request) {
    if (call.q_len(request) > 1) return true;
  }
  return false;
}

}  // namespace

void attend(const Execution& execution, const Layout& layout, const Checked& call,
            bool on_tensor_cores) {
  const AttentionArgs& args = call.args();
  const int64_t rows = element_count(call.lse_shape());
  if (rows == 0) return;
  const Job job = job_for(execution, layout, args, call);
  const AllRows results(job, rows, call.q_capacity());
  list(execution, layout, args, call, results);
  if (args.device_lengths.q_lens || (args.q_lens && !job.q_packed)) {
    for_each(execution, rows * ClearPadding::kThreadsOfRow, ClearPadding{job, results});
  }
  if (!on_tensor_cores) return attend_by_rows(execution, job, layout.most);
  prefill(execution, job, layout.most);
  decode(execution, job, layout.most);
  if (loads_hidden_keys(args, call)) redo_by_rows(execution, job, layout.most);
}

}  // namespace tilery::ops::attention::cuda

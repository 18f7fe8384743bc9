// Builds maps by sorting and searching, so the result has one order only.
#include <numeric>

#include "gpu/numbers.cuh"
#include "gpu/sort.hpp"
#include "ops/sparse_conv3d/cuda/entries.hpp"
#include "ops/sparse_conv3d/map.hpp"

namespace tilery::ops::sparse_conv3d::cuda {
namespace {

using namespace gpu;

constexpr uint64_t kNoKey = ~uint64_t{0};
constexpr int kMapThreads = 256;

struct Cell {
  int64_t batch;
  int64_t at[3];
};

struct Numbering {
  Size3 shape;

  TILERY_DEVICE uint64_t key_of(const Cell& cell) const {
    auto key = static_cast<uint64_t>(cell.batch);
    TILERY_UNROLL
    for (int axis = 0; axis < 3; ++axis) key = key * shape[axis] + cell.at[axis];
    return key;
  }
};

TILERY_DEVICE Cell cell_at(const int32_t* indices, int64_t row) {
  const int32_t* voxel = indices + 4 * row;
  return {voxel[0], {voxel[1], voxel[2], voxel[3]}};
}

// From one side of a map to the other. A voxel of the coarse side touches the fine voxel
// coarse * stride - padding + tap * dilation.
struct Crossing {
  SparseGeometry geometry;
  bool to_fine;
  Numbering far_side;

  // -1 if there is none.
  TILERY_DEVICE int64_t along(int axis, int64_t from, int64_t tap) const {
    const int64_t reach = tap * geometry.dilation[axis] - geometry.padding[axis];
    const int64_t stride = geometry.stride[axis];
    int64_t to = to_fine ? from * stride + reach : from - reach;
    if (!to_fine && stride > 1) to = to >= 0 && to % stride == 0 ? to / stride : -1;
    return to >= 0 && to < far_side.shape[axis] ? to : -1;
  }

  TILERY_DEVICE uint64_t key_through(Cell cell, int tap) const {
    TILERY_UNROLL
    for (int axis = 2; axis >= 0; --axis) {
      const auto size = static_cast<int>(geometry.kernel_size[axis]);
      cell.at[axis] = along(axis, cell.at[axis], tap % size);
      if (cell.at[axis] < 0) return kNoKey;
      tap /= size;
    }
    return far_side.key_of(cell);
  }
};

// What the host waits for.
struct Tally {
  unsigned long long pairs;
  int32_t faulty;
  int32_t twins;    // The most rows at one voxel, less one.
  int32_t outputs;  // With kNoKey, if that is among the keys.
};

// A warp shares one atomic.
TILERY_DEVICE void count_pairs(Tally* tally, int pairs) {
  for (int step = 1; step < kWarp; step *= 2) pairs += __shfl_xor_sync(kAllLanes, pairs, step);
  if (lane_index() == 0 && pairs > 0)
    atomicAdd(&tally->pairs, static_cast<unsigned long long>(pairs));
}

struct ReadVoxel {
  Matrix given;
  bool flat;
  Numbering numbering;
  int64_t batches;
  int32_t* indices;
  uint64_t* keys;
  int32_t* rows;
  Tally* tally;

  TILERY_DEVICE void operator()(int64_t row) const {
    const int first = flat ? 0 : 1;
    Cell cell{given.integer(row, 0),
              {flat ? 0 : given.integer(row, 1), given.integer(row, first + 1),
               given.integer(row, first + 2)}};
    bool inside = cell.batch >= 0 && cell.batch < batches;
    TILERY_UNROLL
    for (int axis = 0; axis < 3; ++axis)
      inside &= cell.at[axis] >= 0 && cell.at[axis] < numbering.shape[axis];
    if (!inside) {
      atomicAdd(&tally->faulty, 1);
      cell = {};
    }
    indices[4 * row] = static_cast<int32_t>(cell.batch);
    TILERY_UNROLL
    for (int axis = 0; axis < 3; ++axis)
      indices[4 * row + axis + 1] = static_cast<int32_t>(cell.at[axis]);
    keys[row] = numbering.key_of(cell);
    rows[row] = static_cast<int32_t>(row);
  }
};

struct CopyIndex {
  Matrix given;
  int64_t columns;
  int32_t* dense;

  TILERY_DEVICE void operator()(int64_t i) const {
    dense[i] = static_cast<int32_t>(given.integer(i / columns, i % columns));
  }
};

struct FindTwins {
  const uint64_t* keys;
  Tally* tally;

  TILERY_DEVICE void operator()(int64_t i) const {
    if (keys[i] != keys[i + 1]) return;
    const int64_t first = first_where(int64_t{0}, i, [&](int64_t j) { return keys[j] == keys[i]; });
    atomicMax(&tally->twins, static_cast<int32_t>(i + 1 - first));
  }
};

struct ProposeJob {
  Crossing crossing;
  const int32_t* indices;
  int64_t count;
  int room;        // The most outputs that an input can feed.
  uint64_t* keys;  // [room][count], then one kNoKey.
  Tally* tally;
};

__global__ void __launch_bounds__(kMapThreads)
    propose_outputs(const __grid_constant__ ProposeJob job) {
  const int64_t row = int64_t{blockIdx.x} * kMapThreads + thread_index();
  int found = 0;
  if (row < job.count) {
    const Cell from = cell_at(job.indices, row);
    const Size3& kernel = job.crossing.geometry.kernel_size;
    Cell to = from;
    for (int d = 0; d < kernel[0]; ++d) {
      to.at[0] = job.crossing.along(0, from.at[0], d);
      for (int h = 0; h < kernel[1] && to.at[0] >= 0; ++h) {
        to.at[1] = job.crossing.along(1, from.at[1], h);
        for (int w = 0; w < kernel[2] && to.at[1] >= 0; ++w) {
          to.at[2] = job.crossing.along(2, from.at[2], w);
          if (to.at[2] >= 0) job.keys[found++ * job.count + row] = job.crossing.far_side.key_of(to);
        }
      }
    }
    for (int i = found; i < job.room; ++i) job.keys[i * job.count + row] = kNoKey;
  }
  if (row == 0) job.keys[job.room * job.count] = kNoKey;
  count_pairs(job.tally, found);
}

struct WriteOutput {
  const uint64_t* found;
  Numbering numbering;
  int32_t* indices;
  uint64_t* keys;
  int32_t* rows;

  TILERY_DEVICE void operator()(int64_t row) const {
    uint64_t key = keys[row] = found[row];
    rows[row] = static_cast<int32_t>(row);
    TILERY_UNROLL
    for (int axis = 2; axis >= 0; --axis) {
      indices[4 * row + axis + 1] = static_cast<int32_t>(key % numbering.shape[axis]);
      key /= numbering.shape[axis];
    }
    indices[4 * row] = static_cast<int32_t>(key);
  }
};

struct SearchJob {
  Crossing crossing;
  const int32_t* out_indices;
  const int32_t* out_rows;
  const uint64_t* in_keys;
  const int32_t* in_rows;
  int32_t inputs;
  int64_t outputs;
  int64_t taps;
  int64_t layers;
  int32_t* neighbours;
  Tally* tally;  // Null if the pairs are counted already.

  // How many of the rows at a voxel an output reads. map_submanifold.cpp gives spconv's rule.
  TILERY_DEVICE int64_t rows_read(int64_t position, int tap) const {
    const SparseGeometry& geometry = crossing.geometry;
    if (!geometry.submanifold) return layers;
    if ((tap > taps / 2) != geometry.transposed) return 1;
    return position > 0 && in_keys[position - 1] == in_keys[position] ? 0 : layers;
  }
};

// A thread takes one output's line of taps along w. Those have keys close together, so after the
// first, a search has only as many places to look as the keys differ by.
__global__ void __launch_bounds__(kMapThreads)
    find_neighbours(const __grid_constant__ SearchJob job) {
  const auto blocks = static_cast<uint32_t>((job.outputs - 1) / kMapThreads + 1);
  const int64_t position = int64_t{blockIdx.x % blocks} * kMapThreads + thread_index();
  const auto width = static_cast<int>(job.crossing.geometry.kernel_size[2]);
  const int first_tap = static_cast<int>(blockIdx.x / blocks) * width;
  int found = 0;
  if (position < job.outputs) {
    const Cell cell = cell_at(job.out_indices, job.out_rows[position]);
    uint64_t last_key = kNoKey;
    int32_t place = 0;
    for (int tap = first_tap; tap < first_tap + width; ++tap) {
      const uint64_t key = job.crossing.key_through(cell, tap);
      Range read;
      if (job.crossing.geometry.submanifold && tap == job.taps / 2) {
        read = {position, position + 1};
      } else if (key != kNoKey) {
        const auto apart = static_cast<int64_t>(key > last_key ? key - last_key : last_key - key);
        const int64_t reach =
            last_key == kNoKey ? job.inputs : lesser(apart, job.inputs) * job.layers;
        place = first_where(static_cast<int32_t>(greater(place - reach, 0)),
                            static_cast<int32_t>(lesser(place + reach, job.inputs)),
                            [&](int32_t i) { return job.in_keys[i] >= key; });
        last_key = key;
        read = {place, lesser(place + job.rows_read(position, tap), job.inputs)};
      }
      for (int64_t layer = 0; layer < job.layers; ++layer) {
        const int64_t at = read.begin + layer;
        const bool live = at < read.end && job.in_keys[at] == key;
        job.neighbours[(layer * job.taps + tap) * job.outputs + position] =
            live ? job.in_rows[at] : -1;
        found += live ? 1 : 0;
      }
    }
  }
  if (job.tally != nullptr) count_pairs(job.tally, found);
}

Voxels room_for(const Queue& queue, int64_t count) {
  constexpr Lifetime kKept = Lifetime::kept;
  return {{queue, 4 * count, kKept}, {queue, count, kKept}, {queue, count, kKept}};
}

void search(const Queue& queue, const MapData& data, Map& map, Tally* tally) {
  const int64_t outputs = data.out->count;
  const int64_t taps = volume_of(data.kernel);
  map.neighbours = {queue, neighbour_count(map.layers, taps, outputs), Lifetime::kept};
  launch(queue, find_neighbours,
         {ceil_div(outputs, kMapThreads) * (taps / data.kernel[2]), kMapThreads},
         SearchJob{{map.geometry, !map.geometry.transposed, {data.in->shape}},
                   map.out.indices.data(),
                   map.out.rows.data(),
                   map.in.keys.data(),
                   map.in.rows.data(),
                   static_cast<int32_t>(data.in->count),
                   outputs,
                   taps,
                   map.layers,
                   map.neighbours.data(),
                   tally});
}

class Builder {
 public:
  Builder(const Queue& queue, const TensorView& indices, const SparseGeometry& geometry,
          MapData& data)
      : queue_(queue),
        indices_(indices),
        data_(data),
        out_shape_(out_shape_of(geometry)),
        tally_(queue, 1) {
    map_->device = queue.device;
    map_->geometry = geometry;
    for (int axis = 0; geometry.submanifold && axis < 3; ++axis) {
      map_->geometry.padding[axis] = geometry.kernel_size[axis] / 2 * geometry.dilation[axis];
    }
    data.in = data.out = sizes(indices.shape[0], geometry.spatial_shape);
    data.gpu = map_;
  }

  void run() {
    for_each(queue_, 1, Fill<Tally>{tally_.data(), {}});
    sort_inputs();
    if (!map_->geometry.submanifold) return find_outputs();
    map_->out = map_->in;
    // Duplicates are rare, so the search does not wait to hear of them, but is done again.
    search(queue_, data_, *map_, tally_.data());
    if (read_tally().twins == 0) return;
    map_->inverse_layers = map_->layers;
    for_each(queue_, 1, Fill<unsigned long long>{&tally_.data()->pairs, 0});
    search(queue_, data_, *map_, tally_.data());
    read_tally();
  }

 private:
  static std::shared_ptr<VoxelSet> sizes(int64_t count, const Size3& shape) {
    auto set = std::make_shared<VoxelSet>();
    set->count = count;
    set->shape = shape;
    return set;
  }

  // How many grids can be numbered with room to spare for differences.
  int64_t batches() const {
    return (int64_t{1} << 62) / greater(volume_of(data_.in->shape), volume_of(out_shape_));
  }

  void sort_inputs() {
    const int64_t count = data_.in->count;
    kMapChecks.require(batches() > 0, "on a GPU, a grid may have at most 2^62 cells");
    map_->in = room_for(queue_, count);
    if (count == 0) return;
    const Array<uint64_t> keys(queue_, count);
    const Array<int32_t> rows(queue_, count);
    for_each(queue_, count,
             ReadVoxel{{indices_},
                       data_.flat,
                       {data_.in->shape},
                       batches(),
                       map_->in.indices.data(),
                       keys.data(),
                       rows.data(),
                       tally_.data()});
    sort_pairs(queue_, keys.data(), rows.data(), static_cast<int32_t>(count), 64,
               map_->in.keys.data(), map_->in.rows.data());
    for_each(queue_, count - 1, FindTwins{map_->in.keys.data(), tally_.data()});
  }

  int64_t most_outputs_of_input() const {
    const SparseGeometry& geometry = map_->geometry;
    int64_t most = 1;
    for (int axis = 0; axis < 3; ++axis) {
      const int64_t stride = geometry.transposed ? 1 : geometry.stride[axis];
      most *=
          ceil_div(geometry.kernel_size[axis], stride / std::gcd(stride, geometry.dilation[axis]));
    }
    return most;
  }

  void find_outputs() {
    const int64_t inputs = data_.in->count;
    const int64_t room = most_outputs_of_input();
    const int64_t proposals = inputs * room + 1;
    kMapChecks.in_range("on a GPU, the number of possible pairs", proposals, 0, kInt32Max);
    const Array<uint64_t> keys(queue_, proposals);
    const Array<uint64_t> sorted(queue_, proposals);
    launch(queue_, propose_outputs, {inputs / kMapThreads + 1, kMapThreads},
           ProposeJob{{map_->geometry, map_->geometry.transposed, {out_shape_}},
                      map_->in.indices.data(),
                      inputs,
                      static_cast<int>(room),
                      keys.data(),
                      tally_.data()});
    sort_keys(queue_, keys.data(), static_cast<int32_t>(proposals), 64, sorted.data());
    drop_repeats(queue_, sorted.data(), static_cast<int32_t>(proposals), keys.data(),
                 &tally_.data()->outputs);
    const int64_t outputs = read_tally().outputs - 1;
    data_.out = sizes(outputs, out_shape_);
    const Voxels& out = map_->out = room_for(queue_, outputs);
    for_each(queue_, outputs,
             WriteOutput{
                 keys.data(), {out_shape_}, out.indices.data(), out.keys.data(), out.rows.data()});
    search(queue_, data_, *map_, nullptr);
  }

  Tally read_tally() {
    Tally tally{};
    copy(queue_, &tally, tally_.data(), sizeof tally);
    wait(queue_);
    if (tally.faulty > 0 || (tally.twins > 0 && !map_->geometry.allow_duplicates)) explain_fault();
    map_->layers = tally.twins + 1;
    data_.pairs_before.assign(1, static_cast<int64_t>(tally.pairs));
    return tally;
  }

  // The CPU's checks name the row.
  [[noreturn]] void explain_fault() const {
    const int64_t count = data_.in->count;
    const int64_t columns = indices_.shape[1];
    const Array<int32_t> dense(queue_, count * columns);
    for_each(queue_, count * columns, CopyIndex{{indices_}, columns, dense.data()});
    std::vector<int32_t> values(count * columns);
    copy(queue_, values.data(), dense.data(), count * columns * 4);
    wait(queue_);
    sparse_map({values.data(), DType::int32, indices_.shape},
               {.spatial_shape = data_.in->shape,
                .kernel_size = {1, 1, 1},
                .submanifold = true,
                .allow_duplicates = map_->geometry.allow_duplicates});
    kMapChecks.fail("on a GPU, the batch must be below ", batches(), " with a grid this large");
  }

  const Queue& queue_;
  const TensorView& indices_;
  MapData& data_;
  Size3 out_shape_;
  Array<Tally> tally_;
  std::shared_ptr<Map> map_ = std::make_shared<Map>();
};

}  // namespace

void build_map(const OpenQueue& queue, const TensorView& indices, const SparseGeometry& geometry,
               MapData& map) {
  queue.use_kept_memory();
  Builder(queue, indices, geometry, map).run();
}

void invert_map(const OpenQueue& queue, MapData& map) {
  queue.use_kept_memory();
  auto inverse = std::make_shared<Map>(*map.gpu);
  std::swap(inverse->in, inverse->out);
  std::swap(inverse->layers, inverse->inverse_layers);
  inverse->geometry.transposed = !inverse->geometry.transposed;
  search(queue, map, *inverse, nullptr);
  map.gpu = inverse;
}

}  // namespace tilery::ops::sparse_conv3d::cuda

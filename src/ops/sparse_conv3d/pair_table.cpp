#include "ops/sparse_conv3d/pair_table.hpp"

#include <numeric>

#include "base/elements.hpp"
#include "ops/sparse_conv3d/cuda/entries.hpp"
#include "ops/sparse_conv3d/map.hpp"

namespace tilery::ops::sparse_conv3d {
namespace {

std::shared_ptr<const VoxelSet> plain_rows(int64_t count) {
  auto set = std::make_shared<VoxelSet>(VoxelSet{count, {}, {}, Storage<int32_t>(count)});
  std::iota(set->rows.data(), set->rows.data() + count, 0);
  return set;
}

// `words` are pairs as TapPairs::of reads them, in any order.
void add_sorted_tap(MapData& map, const std::vector<uint64_t>& words) {
  uint64_t* list =
      map.lists.emplace_back(std::make_shared<Storage<uint64_t>>(std::ssize(words)))->data();
  std::sort(list, std::ranges::copy(words, list).out);
  map.taps.push_back(TapPairs::of(list, std::ssize(words)));
}

// Calls visit(tap, layer, pair), where `layer` counts the tap's earlier pairs with that output.
template <class Visit>
void for_each_layered(const MapData& map, const Visit& visit) {
  for (int64_t tap = 0; tap < std::ssize(map.taps); ++tap) {
    const TapPairs& list = map.taps[tap];
    for (int64_t pair = 0, layer = 0; pair < list.count; ++pair) {
      layer = pair > 0 && list.output(pair) == list.output(pair - 1) ? layer + 1 : 0;
      visit(tap, layer, pair);
    }
  }
}

void send_to_gpu(const gpu::OpenQueue& queue, MapData& data) {
  auto map = std::make_shared<cuda::Map>();
  map->device = queue.device;
  for_each_layered(data, [&](int64_t, int64_t layer, int64_t) {
    map->layers = greater(map->layers, layer + 1);
  });
  const int64_t taps = std::ssize(data.taps);
  const int64_t outputs = data.out->count;
  std::vector<int32_t> neighbours(cuda::neighbour_count(map->layers, taps, outputs), -1);
  for_each_layered(data, [&](int64_t tap, int64_t layer, int64_t pair) {
    neighbours[(layer * taps + tap) * outputs + data.taps[tap].output(pair)] =
        data.taps[tap].input(pair);
  });
  const auto sent = [&](const int32_t* values, int64_t count) {
    const gpu::Array<int32_t> array(queue, count, gpu::Lifetime::kept);
    gpu::copy(queue, array.data(), values, 4 * count);
    return array;
  };
  queue.use_kept_memory();
  map->neighbours = sent(neighbours.data(), std::ssize(neighbours));
  map->out.rows = sent(data.out->rows.data(), outputs);
  gpu::wait(queue);
  data.gpu = std::move(map);
}

SparseMap finish_tabled_map(std::shared_ptr<MapData> map, int device, const Context& context) {
  map->kernel = {1, 1, std::ssize(map->taps)};
  map->repeats = map->tabled = true;
  count_pairs(*map);
  if (device != kOnHost) send_to_gpu(gpu::OpenQueue(kMapChecks, device, context.stream), *map);
  return SparseMap(std::move(map));
}

PairTable table_from_gpu(const gpu::OpenQueue& queue, const MapData& map) {
  const int64_t taps = volume_of(map.kernel);
  const int64_t outputs = map.out->count;
  std::vector<int32_t> neighbours(map.gpu->layers * taps * outputs);
  std::vector<int32_t> rows(outputs);
  queue.use_kept_memory();
  gpu::copy(queue, neighbours.data(), map.gpu->neighbours.data(), 4 * std::ssize(neighbours));
  gpu::copy(queue, rows.data(), map.gpu->out.rows.data(), 4 * outputs);
  gpu::wait(queue);
  PairTable table(taps, greater(map.in->count, map.inverted ? outputs : 0));
  for (int64_t i = 0; i < std::ssize(neighbours); ++i) {
    if (neighbours[i] >= 0) table.add(i / outputs % taps, neighbours[i], rows[i % outputs]);
  }
  return table;
}

}  // namespace

PairTable::PairTable(int64_t tap_count, int64_t most_pairs) : taps(tap_count), room(most_pairs) {
  kMapChecks.in_range("the number of taps times that of the voxels", saturating_product(taps, room),
                      0, kInt32Max);
  rows.resize(2 * taps * room, -1);
  counts.resize(taps);
}

void PairTable::add(int64_t tap, int64_t input, int64_t output) {
  const int64_t at = tap * room + counts[tap]++;
  rows[at] = static_cast<int32_t>(input);
  rows[taps * room + at] = static_cast<int32_t>(output);
}

PairTable table_of(const SparseMap& map, const Context& context) {
  const MapData& data = map.data();
  if (data.gpu && !data.tabled)
    return table_from_gpu(gpu::OpenQueue(kMapChecks, map.device(), context.stream), data);
  const int64_t longest = std::ranges::max(data.taps, {}, &TapPairs::count).count;
  PairTable table(std::ssize(data.taps), greater(data.in->count, longest));
  for (int64_t tap = 0; tap < table.taps; ++tap) {
    const TapPairs& list = data.taps[tap];
    for (int64_t pair = 0; pair < list.count; ++pair)
      table.add(tap, data.in->rows[list.input(pair)], data.out->rows[list.output(pair)]);
  }
  return table;
}

SparseMap map_of_table(const TensorView& table, int64_t inputs, int64_t outputs, int device,
                       const Context& context) {
  const Checks checks(kMapChecks.op());
  checks.rank("indice_pairs", table, 3, "[2, taps, pairs]");
  checks.exactly("indice_pairs", table, DType::int32, with_rows(table.shape, 2));
  checks.in_range("the number of taps", table.shape[1], 1, kMaxTaps);
  checks.in_range("the number of pairs of a tap", table.shape[2], 0, kInt32Max);
  checks.in_range("the number of inputs", inputs, 0, kInt32Max);
  checks.in_range("the number of outputs", outputs, 0, kInt32Max);
  auto map = std::make_shared<MapData>();
  map->in = plain_rows(inputs);
  map->out = plain_rows(outputs);
  for (int64_t tap = 0; tap < table.shape[1]; ++tap) {
    allow_interrupt();
    std::vector<uint64_t> words;
    for (int64_t pair = 0; pair < table.shape[2]; ++pair) {
      const int64_t input = integer_at(table, 0, tap, pair);
      const int64_t output = integer_at(table, 1, tap, pair);
      if (input == -1 && output == -1) continue;
      checks.require(Range{0, inputs}.contains(input) && Range{0, outputs}.contains(output),
                     "indice_pairs[:, ", tap, ", ", pair, "] joins rows ", input, " and ", output,
                     ", but there are ", inputs, " inputs and ", outputs, " outputs");
      words.push_back(input | output << 32);
    }
    add_sorted_tap(*map, words);
  }
  return finish_tabled_map(std::move(map), device, context);
}

SparseMap invert_tabled_map(const SparseMap& map, const Context& context) {
  auto inverse = std::make_shared<MapData>();
  inverse->in = map.data().out;
  inverse->out = map.data().in;
  for (const TapPairs& tap : map.data().taps) {
    allow_interrupt();
    std::vector<uint64_t> words(tap.count);
    for (int64_t pair = 0; pair < tap.count; ++pair)
      words[pair] = tap.output(pair) | int64_t{tap.input(pair)} << 32;
    add_sorted_tap(*inverse, words);
  }
  return finish_tabled_map(std::move(inverse), map.device(), context);
}

}  // namespace tilery::ops::sparse_conv3d

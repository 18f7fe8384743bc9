// Sorting and merging of records. Equal values keep their order.
#include <cmath>
#include <cstring>

#include "device/numbers.hpp"
#include "device/runs.hpp"

namespace tilery::cann {
namespace {

constexpr int64_t kRecordBytes = 8;
constexpr int64_t kIndexBytes = 4;

struct Record {
  double value;
  std::array<uint8_t, kRecordBytes> bytes{};
  int list = 0;
};

Record record_of(const Operand& type, const uint8_t* value, const uint8_t* index) {
  Record record{widen<double>(type, value, 1)[0]};
  std::memcpy(record.bytes.data(), value, std::min<int64_t>(type.size, kIndexBytes));
  std::memcpy(&record.bytes[kRecordBytes - kIndexBytes], index, kIndexBytes);
  return record;
}

void sort_records(std::span<Record> records) {
  std::ranges::stable_sort(records, [](const Record& a, const Record& b) {
    return a.value > b.value || (std::isnan(a.value) && !std::isnan(b.value));
  });
}

Bytes bytes_of(std::span<const Record> records) {
  Bytes bytes;
  for (const Record& record : records)
    bytes.insert(bytes.end(), record.bytes.begin(), record.bytes.end());
  return bytes;
}

}  // namespace

void sort(const Operand& dst, const Operand& values, const Operand& indices, int64_t count,
          int64_t group) {
  const Call call("Sort", PIPE_V);
  if (runs_of(call, {count}, values.size).empty()) return;
  for (const Operand* operand : {&dst, &values, &indices}) call.check_aligned(*operand);
  const uint8_t* value = call.read_ub(values, 0, count * values.size);
  const uint8_t* index = call.read_ub(indices, 0, count * kIndexBytes);
  std::vector<Record> records;
  for (int64_t i = 0; i < count; ++i) {
    records.push_back(record_of(values, value + i * values.size, index + i * kIndexBytes));
  }
  for (int64_t first = 0; first < count; first += group)
    sort_records(std::span(records).subspan(first, group));
  call.write_ub(dst, 0, bytes_of(records));
}

void split_records(const Operand& values, const Operand& indices, const Operand& records,
                   int64_t count) {
  const Call call("Extract", PIPE_V);
  if (runs_of(call, {count}, values.size).empty()) return;
  for (const Operand* operand : {&values, &indices, &records}) call.check_aligned(*operand);
  const uint8_t* record = call.read_ub(records, 0, count * kRecordBytes);
  Bytes value_bytes;
  Bytes index_bytes;
  for (int64_t i = 0; i < count; ++i, record += kRecordBytes) {
    value_bytes.insert(value_bytes.end(), record, record + values.size);
    index_bytes.insert(index_bytes.end(), record + kRecordBytes - kIndexBytes,
                       record + kRecordBytes);
  }
  call.write_ub(values, 0, value_bytes);
  call.write_ub(indices, 0, index_bytes);
}

void merge(const Operand& dst, const Merge& merge, uint32_t* taken) {
  const Call call("MrgSort", PIPE_V);
  call.check_aligned(dst);
  int64_t skipped_bytes = 0;  // Each repeat's lists follow all of those before.
  for (int32_t repeat = 0; repeat < merge.repeats; ++repeat) {
    std::vector<Record> records;
    for (int list = 0; list < merge.lists; ++list) {
      const uint8_t* record =
          call.read_ub(merge.sources[list], skipped_bytes, merge.lengths[list] * kRecordBytes);
      for (int i = 0; i < merge.lengths[list]; ++i, record += kRecordBytes) {
        records.push_back(record_of(dst, record, record + kRecordBytes - kIndexBytes));
        records.back().list = list;
      }
    }
    sort_records(records);
    std::array<uint32_t, 4> used{};
    size_t count = 0;
    for (bool has_stopped = false; count < records.size() && !has_stopped; ++count) {
      const int list = records[count].list;
      has_stopped = ++used[list] == merge.lengths[list] && merge.stops_when_one_ends;
    }
    call.write_ub(dst, skipped_bytes, bytes_of(std::span(records).first(count)));
    skipped_bytes += std::ssize(records) * kRecordBytes;
    if (merge.stops_when_one_ends) std::ranges::copy(used, taken);
  }
}

}  // namespace tilery::cann

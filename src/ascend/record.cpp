// Records as bytes. Like the device, every CPU that tilery builds for is little-endian.
#include <bit>
#include <cstring>

#include "ascend/rule.hpp"
#include "base/math.hpp"

namespace tilery::ascend {
namespace {

static_assert(std::endian::native == std::endian::little);

// What a field of this type holds after `value` is assigned to it.
int64_t wrapped(DType type, int64_t value) {
  switch (type) {
    case DType::uint8: return static_cast<uint8_t>(value);
    case DType::uint32: return static_cast<uint32_t>(value);
    case DType::int32: return static_cast<int32_t>(value);
    default: return value;
  }
}

}  // namespace

Layout& Layout::part(std::string_view name) {
  part_ = name;
  return *this;
}

Layout& Layout::add(DType type, std::initializer_list<std::string_view> names, int64_t count) {
  for (const std::string_view name : names) {
    places_.emplace(name, fields_.size());
    fields_.push_back({part_, name, type, count, round_up(bytes_, size_of(type))});
    bytes_ = fields_.back().offset + count * size_of(type);
  }
  return *this;
}

Layout& Layout::skip(int64_t bytes) {
  bytes_ += bytes;
  return *this;
}

const Field* Layout::find(std::string_view name) const {
  const auto place = places_.find(name);
  return place == places_.end() ? nullptr : &fields_[place->second];
}

Record::Record(std::string_view op) : rule_(&find_rule(op)), bytes_(rule_->layout.bytes()) {}

std::string_view Record::op() const { return rule_->op; }
std::span<const Field> Record::fields() const { return rule_->layout.fields(); }

const Field& Record::field(std::string_view name) const {
  const Field* found = rule_->layout.find(name);
  if (found == nullptr) fail(op(), ": the record has no field '", name, "'");
  return *found;
}

int64_t Record::place_of(const Field& field, int64_t index) const {
  require(index >= 0 && index < field.count, op(), ": ", field.name, " has ", field.count,
          " entries, so there is no entry ", index);
  return field.offset + index * size_of(field.type);
}

int64_t Record::get(std::string_view name, int64_t index) const {
  const Field& found = field(name);
  require(found.type != DType::float32, op(), ": ", name, " is a float; use get_float");
  int64_t value = 0;
  std::memcpy(&value, &bytes_[place_of(found, index)], size_of(found.type));
  return wrapped(found.type, value);
}

void Record::set(std::string_view name, int64_t value, int64_t index) {
  const Field& found = field(name);
  require(found.type != DType::float32, op(), ": ", name, " is a float; use set_float");
  require(wrapped(found.type, value) == value && (found.type != DType::uint64 || value >= 0), op(),
          ": ", name, " is ", value, ", which does not fit its ", found.type, " field");
  std::memcpy(&bytes_[place_of(found, index)], &value, size_of(found.type));
}

float Record::get_float(std::string_view name) const {
  require(field(name).type == DType::float32, op(), ": ", name, " is an integer; use get");
  float value = 0;
  std::memcpy(&value, &bytes_[field(name).offset], sizeof value);
  return value;
}

void Record::set_float(std::string_view name, float value) {
  require(field(name).type == DType::float32, op(), ": ", name, " is an integer; use set");
  std::memcpy(&bytes_[field(name).offset], &value, sizeof value);
}

Record decode(std::string_view op, std::span<const std::byte> bytes) {
  Record record(op);
  require(bytes.size() == record.bytes_.size(), op, ": the record has ", bytes.size(),
          " bytes, but this operator's has ", record.bytes_.size());
  record.bytes_.assign(bytes.begin(), bytes.end());
  return record;
}

void assign(Record& record, std::initializer_list<std::pair<std::string_view, int64_t>> values) {
  for (const auto& [name, value] : values)
    record.set(name, wrapped(record.field(name).type, value));
}

}  // namespace tilery::ascend

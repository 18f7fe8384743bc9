#include "tilery_cann/host/keys.hpp"

#include <algorithm>
#include <list>

#include "host/registry.hpp"

namespace tilery::cann {
namespace {

std::list<std::pair<std::string, KeyLayout>> layouts;

}  // namespace

KeyField::KeyField(int width, int mode, std::initializer_list<KeyValue> numbers) : bits(width) {
  const KeyValue* next = numbers.begin();
  if (mode != ASCENDC_TPL_UI_LIST && next != numbers.end()) {
    for (uint64_t ranges = (next++)->value; ranges > 0 && numbers.end() - next >= 2; --ranges) {
      for (uint64_t value = next[0].value; value <= next[1].value; ++value) values.push_back(value);
      next += 2;
    }
  }
  for (; next != numbers.end(); ++next) values.push_back(next->value);
}

const KeyLayout& declare_key(const char* op, std::initializer_list<KeyField> fields) {
  return layouts.emplace_back(op, fields).second;
}

uint64_t pack_key(const KeyLayout& layout, std::initializer_list<KeyValue> arguments) {
  constexpr uint64_t kInvalid = ~uint64_t{0};
  uint64_t key = 0;
  int shift = 0;
  for (size_t i = 0; i < std::min(layout.size(), arguments.size()); ++i) {
    const KeyField& field = layout[i];
    uint64_t stored = arguments.begin()[i].value;
    if (!field.values.empty()) {
      stored = std::ranges::find(field.values, stored) - field.values.begin();
      if (stored == field.values.size()) return kInvalid;
    }
    if (shift + field.bits > 64) return kInvalid;
    key |= stored << shift;
    shift += field.bits;
  }
  return key;
}

Json declared_keys() {
  Json keys = Json::array();
  for (const auto& [op, layout] : layouts) {
    Json fields = Json::array();
    for (const KeyField& field : layout) {
      fields.append(Json::object(
          {{"bits", field.bits}, {"is_type", field.is_type}, {"values", field.values}}));
    }
    keys.append(Json::object({{"op", op}, {"fields", fields}}));
  }
  return keys;
}

}  // namespace tilery::cann

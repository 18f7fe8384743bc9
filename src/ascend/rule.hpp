// What an operator supplies to have an Ascend tiling: src/ops/<op>/ascend/rule.cpp defines one
// Rule.
#pragma once

#include <unordered_map>

#include "ascend/problem.hpp"
#include "ascend/walk.hpp"
#include "operator_list.hpp"

namespace tilery::ascend {

// Lays fields out as a C compiler would, each aligned to its own size.
class Layout {
 public:
  Layout& part(std::string_view name);
  Layout& add(DType type, std::initializer_list<std::string_view> names, int64_t count = 1);
  Layout& skip(int64_t bytes);

  std::span<const Field> fields() const { return fields_; }
  const Field* find(std::string_view name) const;  // Null if there is none.
  int64_t bytes() const { return bytes_; }

 private:
  std::vector<Field> fields_;
  std::unordered_map<std::string_view, size_t> places_;
  std::string_view part_;
  int64_t bytes_ = 0;
};

struct detail::Rule {
  std::string_view op;
  Layout layout;
  // Fills in a zeroed record.
  void (*tile)(const Problem& problem, const Target& target, bool repair, Record& record);
  std::vector<TensorDesc> (*outputs)(const Problem& problem);
  void (*walk)(const Problem& problem, Walk& walk);
  std::vector<std::string> families;  // Those for which the vendor has built the kernel.
};

#define TILERY_DECLARE_RULE(op) detail::Rule op##_rule();
TILERY_EACH_ASCEND_RULE(TILERY_DECLARE_RULE)

const detail::Rule& find_rule(std::string_view op);
std::vector<std::string> rule_names();

// Sets fields as C assignments would, keeping the low bits of a value that does not fit.
void assign(Record& record, std::initializer_list<std::pair<std::string_view, int64_t>> values);

// Refuses a target that has none of the cores that the operator runs on.
int64_t require_cores(const Checks& checks, const Target& target, CoreKind kind);

}  // namespace tilery::ascend

// The public calls, each of which finds its operator's rule.
#include "ascend/rule.hpp"
#include "target/catalogue.hpp"

namespace tilery::ascend {

namespace {

const std::vector<detail::Rule>& rules() {
#define TILERY_MAKE_RULE(op) op##_rule(),
  static const std::vector<detail::Rule> all{TILERY_EACH_ASCEND_RULE(TILERY_MAKE_RULE)};
  return all;
}

void check_target(std::string_view op, const Target& target) {
  validate_target(target, Checks(op));
  require(target.kind == TargetKind::ascend, op, ": target '", target.name,
          "' is not an Ascend chip; `tilery targets` lists them");
}

}  // namespace

std::vector<std::string> rule_names() {
  std::vector<std::string> names;
  for (const detail::Rule& rule : rules()) names.emplace_back(rule.op);
  return names;
}

const detail::Rule& find_rule(std::string_view op) {
  for (const detail::Rule& rule : rules()) {
    if (rule.op == op) return rule;
  }
  fail("ascend: op is '", op, "', but must be ", one_of(rule_names()));
}

int64_t require_cores(const Checks& checks, const Target& target, CoreKind kind) {
  const bool cube = kind == CoreKind::matrix;
  const int64_t cores = cube ? target.cores : target.vector_cores;
  checks.require(cores >= 1, "target '", target.name, "' has 0 ", cube ? "cube" : "vector",
                 " cores, but no problem tiles on fewer than 1");
  return cores;
}

Record tiling(std::string_view op, const Problem& problem, const Target& target, bool repair) {
  Record record(op);
  check_target(op, target);
  find_rule(op).tile(problem, target, repair, record);
  return record;
}

std::vector<TensorDesc> outputs(std::string_view op, const Problem& problem) {
  return find_rule(op).outputs(problem);
}

Expansion expand(std::string_view op, const Problem& problem, const Target& target,
                 const Record& record) {
  const detail::Rule& rule = find_rule(op);
  require(record.op() == op, op, ": the record is one of ", record.op());
  check_target(op, target);
  Walk walk(target, record);
  const std::string_view family = family_of(target);
  if (!family.empty() && std::ranges::find(rule.families, family) == rule.families.end()) {
    walk.advise("the vendor has this kernel for ", one_of(rule.families), " only, but ",
                target.name, " is of the family ", family);
  }
  rule.walk(problem, walk);
  return std::move(walk).finish();
}

std::vector<Finding> check(std::string_view op, const Problem& problem, const Target& target,
                           const Record& record) {
  return expand(op, problem, target, record).findings;
}

}  // namespace tilery::ascend

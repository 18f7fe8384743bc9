// A plan may hold keys of its author's own. But a misspelt key is silently replaced by its default,
// and the plan that is then proved sound is not the one that was meant.
#include <set>

#include "base/spelling.hpp"
#include "bindings/python/operators.hpp"
#include "plan/geometry.hpp"

namespace tilery::python {
namespace {

constexpr Checks kChecks("check");
constexpr size_t kMostRemarks = 20;

using Names = std::vector<std::string>;

// A key whose value the meant key could never hold is the author's own, as in "blocks": 5.
bool could_be_for(const std::string& name, nb::handle value) {
  if (!value.is_valid()) return true;
  if (name == "block") return is_list(value);
  return !name.ends_with("_bytes") || !nb::isinstance<nb::str>(value);
}

class KeyReader {
 public:
  // `place` is how messages lead up to a key, as in "buffers[0].". One that recurs is named once.
  void read(const Fields& fields, const Names& known, const std::string& place, bool advise) {
    for (const std::string& key : fields.keys()) {
      if (std::ranges::find(known, key) != known.end()) continue;
      // Nothing that is judged depends on a kernel's name.
      if (place.empty() && (key == "kernel" || key == "other_kernels")) continue;
      const auto meant = std::ranges::find_if(known, [&](const std::string& name) {
        return !fields.has(name.c_str()) && is_misspelling(key, name) &&
               could_be_for(name, fields.find(key.c_str()));
      });
      if (meant != known.end()) {
        if (misspelt_.size() == kMostRemarks || !misspelt_.insert(key).second) continue;
        remarks.findings.push_back(
            {FindingKind::invalid,
             concat(place, key, " is not a key of a plan; write \"", *meant, "\"")});
      } else if (advise && unknown_.size() < kMostRemarks && unknown_.insert(key).second) {
        remarks.advice.push_back(concat(place, key, " is not a key of a plan, and was not judged"));
      }
    }
  }

  void read_items(const Fields& plan, const Fields& sample, const char* list) {
    const Names known = Fields(kChecks, sample.list(list)[0]).keys();
    int64_t index = 0;
    for (const nb::handle item : plan.list(list)) {
      const Fields fields(kChecks, item);
      const auto held =
          std::ranges::count_if(known, [&](const auto& name) { return fields.has(name.c_str()); });
      // There may be millions of tiles, nearly always with known keys alone.
      if (std::cmp_less(held, nb::len(item)))
        read(fields, known, concat(list, "[", index, "]."), true);
      ++index;
    }
  }

  KeyRemarks remarks;

 private:
  std::set<std::string> misspelt_;
  std::set<std::string> unknown_;
};

}  // namespace

KeyRemarks remark_on_keys(nb::handle dict) {
  // The known keys are those that we write ourselves.
  const nb::dict written = describe(
      {.target = {}, .space = dense_space({{}}, {}), .buffers = {Buffer{}}, .tiles = {Tile{}}},
      nb::dict());
  const Fields sample(kChecks, written);
  const Fields plan(kChecks, dict);
  KeyReader reader;
  reader.read(plan, sample.keys(), "", true);
  reader.read_items(plan, sample, "buffers");
  reader.read_items(plan, sample, "tiles");
  if (const std::string op = plan.text("op"); op != "custom") {
    // A problem also holds what only a planner or a replay reads, so the rest gets no advice.
    Fields problem = plan.nested("problem");
    Names asked;
    problem.log_lookups(&asked);
    find_operator(op).space(problem);
    problem.log_lookups(nullptr);
    reader.read(problem, asked, "problem.", false);
  }
  return std::move(reader.remarks);
}

}  // namespace tilery::python

#include "target/isa.hpp"

#include <atomic>
#include <cstdlib>

#include "base/text.hpp"

namespace tilery {
namespace {

// A build may lack the kernels for some of what this CPU can do.
Features usable_features() {
  Features features = 0;
  for (const Isa isa : supported_isas()) features |= facts_of(isa).features;
  return features;
}

std::atomic<Features>& chosen_features() {
  static std::atomic<Features> features = [] {
    const char* forced = std::getenv("TILERY_ISA");
    return forced != nullptr && *forced != '\0' ? facts_of(supported_isa_named(forced)).features
                                                : usable_features();
  }();
  return features;
}

}  // namespace

std::optional<Isa> isa_named(std::string_view name) {
  const auto* found = std::ranges::find(kIsas, name, &IsaFacts::name);
  return found != kIsas.end() ? std::optional(found->isa) : std::nullopt;
}

Isa best_isa_with(Features features) {
  Isa best = Isa::portable;
  for (const IsaFacts& facts : kIsas) {
    if (has_all(features, facts.features)) best = facts.isa;
  }
  return best;
}

std::vector<Isa> supported_isas() {
  std::vector<Isa> isas;
  for (const IsaFacts& facts : kIsas) {
    if (facts.built && has_all(cpu_features(), facts.features)) isas.push_back(facts.isa);
  }
  return isas;
}

Isa supported_isa_named(std::string_view name) {
  std::vector<std::string> names;
  for (const Isa isa : supported_isas()) {
    if (name_of(isa) == name) return isa;
    names.emplace_back(name_of(isa));
  }
  fail("TILERY_ISA is '", name, "', but this CPU runs ", one_of(names));
}

Features active_features() { return chosen_features(); }
Isa active_isa() { return best_isa_with(active_features()); }
void force_isa(Isa isa) { chosen_features() = facts_of(isa).features; }

}  // namespace tilery

#include "support.hpp"

std::vector<tilery::Isa> tilery::test::isas_under_test() {
  const auto runs = [](Isa isa) { return has_all(cpu_features(), facts_of(isa).features); };
  if (runs(Isa::avx512)) return {Isa::avxvnni, Isa::avx512vnni, Isa::avx512bf16};
  return runs(Isa::avx2) ? std::vector{Isa::avxvnni} : std::vector<Isa>{};
}

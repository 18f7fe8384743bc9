#include "support.hpp"

std::vector<tilery::Isa> tilery::test::isas_under_test() {
  if (!has_all(cpu_features(), facts_of(Isa::avx512).features)) return {};
  return {Isa::avx512vnni, Isa::avx512bf16};
}

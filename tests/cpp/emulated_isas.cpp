#include "support.hpp"

std::vector<tilery::Isa> tilery::test::isas_under_test() {
  if (supported_isas().back() < Isa::avx512) return {};
  return {Isa::avx512bf16};  // Which includes VNNI.
}

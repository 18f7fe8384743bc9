#include "support.hpp"

std::vector<tilery::Isa> tilery::test::isas_under_test() {
  return std::getenv("TILERY_ISA") != nullptr ? std::vector{active_isa()} : supported_isas();
}

#include "support.hpp"

std::vector<tilery::Isa> tilery::test::isas_under_test() { return {Isa::portable}; }

#include <cstdlib>
#include <sstream>

#include "support.hpp"

// For an emulated CPU, TILERY_TEST_ISAS names those to test. The last must be the best that it has.
std::vector<tilery::Isa> tilery::test::isas_under_test() {
  const char* named = std::getenv("TILERY_TEST_ISAS");
  if (named == nullptr || *named == '\0') return supported_isas();
  std::vector<Isa> isas;
  std::istringstream names(named);
  for (std::string name; names >> name;) isas.push_back(supported_isa_named(name));
  EXPECT_EQ(name_of(isas.back()), name_of(supported_isas().back()));
  return isas;
}

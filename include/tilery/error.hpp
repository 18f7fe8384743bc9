#pragma once

#include <stdexcept>

#define TILERY_API __attribute__((visibility("default")))

namespace tilery {

// Every refusal. The text names the operator, the value found and the rule it breaks.
class TILERY_API Error : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

}  // namespace tilery

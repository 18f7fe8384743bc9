// Builds messages from mixed values. Formatting is out of line, so a check costs its caller
// little more than a branch.
#pragma once

#include <concepts>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tilery/tensor.hpp"

namespace tilery {

void append(std::string& text, std::string_view value);
void append(std::string& text, double value);
void append(std::string& text, int64_t value);
void append(std::string& text, DType value);
void append(std::string& text, std::span<const int64_t> values);  // "[1, 2, 3]"

template <std::integral T>
void append(std::string& text, T value) {
  append(text, static_cast<int64_t>(value));
}

template <class... Parts>
[[gnu::cold]] std::string concat(const Parts&... parts) {
  std::string text;
  (append(text, parts), ...);
  return text;
}

// "a, b or c"
std::string one_of(const std::vector<std::string>& choices);

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) {
  throw Error(concat(parts...));
}

template <class... Parts>
void require(bool holds, const Parts&... parts) {
  if (!holds) fail(parts...);
}

}  // namespace tilery

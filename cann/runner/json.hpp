// Just enough JSON to answer Python.
#pragma once

#include <concepts>
#include <initializer_list>
#include <ranges>
#include <string>
#include <string_view>

namespace tilery::cann {

struct Json {
  using Member = std::pair<const char*, Json>;

  Json() = default;
  Json(bool value) : text(value ? "true" : "false") {}
  Json(std::integral auto value) : text(std::to_string(value)) {}
  Json(double value);
  Json(const char* value) : Json(std::string(value)) {}
  Json(const std::string& value);
  template <std::ranges::range Values>
  Json(const Values& values) : text("[]") {
    for (const auto& value : values) append(value);
  }

  static Json raw(std::string text);
  static Json array() { return raw("[]"); }
  static Json object(std::initializer_list<Member> members);

  // For an array.
  void append(const Json& element);

  std::string text = "null";
};

}  // namespace tilery::cann

#include "json.hpp"

#include <cmath>
#include <cstdio>

namespace tilery::cann {

Json::Json(double value) {
  char digits[32];
  std::snprintf(digits, sizeof digits, "%.17e", value);
  if (std::isnan(value)) {
    text = "NaN";
  } else {
    text = !std::isinf(value) ? digits : value > 0 ? "Infinity" : "-Infinity";
  }
}

Json::Json(const std::string& value) : text("\"") {
  for (const char letter : value) {
    char escaped[8] = {letter};
    if (letter == '"' || letter == '\\' || static_cast<unsigned char>(letter) < ' ') {
      std::snprintf(escaped, sizeof escaped, "\\u%04x", letter);
    }
    text += escaped;
  }
  text += '"';
}

Json Json::raw(std::string text) {
  Json json;
  json.text = std::move(text);
  return json;
}

Json Json::object(std::initializer_list<Member> members) {
  std::string text = "{";
  for (const auto& [name, value] : members) {
    if (text.size() > 1) text += ',';
    text.append(Json(name).text).append(":").append(value.text);
  }
  return raw(text + '}');
}

void Json::append(const Json& element) {
  text.pop_back();
  if (text.size() > 1) text += ',';
  text.append(element.text).append("]");
}

}  // namespace tilery::cann

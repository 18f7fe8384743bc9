#include "base/spelling.hpp"

#include <algorithm>

namespace tilery {
namespace {

std::string stem(std::string word) {
  if (word.starts_with("num")) word.erase(0, 3);
  for (const std::string_view ending : {"bytes", "count", "ment", "tion", "ed", "ies", "s"}) {
    if (word.size() > ending.size() + 2 && word.ends_with(ending)) {
      word.resize(word.size() - ending.size());
      break;
    }
  }
  if (word.ends_with('e') || word.ends_with('y')) word.pop_back();
  return word;
}

// One letter is added, dropped, changed, or swapped with the next. Another first letter makes
// another word ("clock", "block"), and so does a changed letter in a short one ("cast", "cost").
bool is_one_slip(std::string_view a, std::string_view b) {
  const size_t same = std::ranges::mismatch(a, b).in1 - a.begin();
  if (same == 0) return false;
  const bool is_long = b.size() > 4;
  a.remove_prefix(same);
  b.remove_prefix(same);
  if (a.size() > b.size()) return a.substr(1) == b;
  if (a.size() < b.size()) return a == b.substr(1);
  if (a.empty()) return true;
  const bool swapped = a.size() > 1 && a[0] == b[1] && a[1] == b[0] && a.substr(2) == b.substr(2);
  return swapped || (is_long && a.substr(1) == b.substr(1));
}

}  // namespace

std::string simplified(std::string_view name) {
  std::string simple;
  for (const char c : name) {
    if (std::string_view(" \t\r\n-_").find(c) != std::string_view::npos) continue;
    simple += c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  }
  return simple;
}

bool is_misspelling(std::string_view written, std::string_view name) {
  const std::string a = simplified(written.substr(written.starts_with("n_") ? 2 : 0));
  const std::string b = simplified(name);
  return is_one_slip(a, b) || stem(a) == stem(b);
}

}  // namespace tilery

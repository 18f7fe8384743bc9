#include "ascend/problem.hpp"

#include "base/math.hpp"

namespace tilery::ascend {
namespace {

// In the order of Value's alternatives.
constexpr std::array kValueKinds{"an integer",         "a number",          "a string",
                                 "a list of integers", "a list of strings", "a {dtype, shape}"};

// The strings are the rules' own words, so none needs escaping.
struct ToJson {
  std::string operator()(const auto& numbers) const { return concat(numbers); }
  std::string operator()(const std::string& text) const { return concat("\"", text, "\""); }
  std::string operator()(const std::vector<std::string>& texts) const {
    std::string json;
    for (const std::string& text : texts) json += concat(json.empty() ? "" : ", ", (*this)(text));
    return concat("[", json, "]");
  }
  std::string operator()(const TensorDesc& tensor) const {
    return concat(R"({"dtype": )", (*this)(tensor.dtype), R"(, "shape": )", tensor.shape, "}");
  }
};

}  // namespace

Reader::Reader(const Checks& checks, const Problem& problem,
               std::initializer_list<std::string_view> keys)
    : checks_(checks), problem_(problem) {
  for (const auto& [key, value] : problem) {
    if (std::find(keys.begin(), keys.end(), key) != keys.end()) continue;
    checks.fail("the problem has a key '", key, "', but keys must be ",
                one_of({keys.begin(), keys.end()}));
  }
}

template <class T>
std::optional<T> Reader::find(std::string_view key) const {
  const auto entry = problem_.find(key);
  if (entry == problem_.end()) return std::nullopt;
  const Value& value = entry->second;
  if (const T* exact = std::get_if<T>(&value)) return *exact;
  if constexpr (std::is_same_v<T, double>) {
    if (const int64_t* whole = std::get_if<int64_t>(&value)) return static_cast<double>(*whole);
  }
  checks_.fail(key, " is ", kValueKinds[value.index()], ", but must be ",
               kValueKinds[Value(T{}).index()]);
}

template std::optional<int64_t> Reader::find(std::string_view) const;
template std::optional<double> Reader::find(std::string_view) const;
template std::optional<std::string> Reader::find(std::string_view) const;
template std::optional<Integers> Reader::find(std::string_view) const;
template std::optional<std::vector<std::string>> Reader::find(std::string_view) const;
template std::optional<TensorDesc> Reader::find(std::string_view) const;

void Mender::in_range(std::string_view key, int64_t& value, int64_t low, int64_t high) {
  if (breaks(value >= low && value <= high, key, " is ", value, ", but must be ", low, " to ",
             high)) {
    change(key, value, clamp(value, low, high));
  }
}

void Mender::one_of(std::string_view key, std::string& value,
                    const std::vector<std::string>& allowed) {
  if (std::find(allowed.begin(), allowed.end(), value) != allowed.end()) return;
  breaks(false, key, " is '", value, "', but must be ", tilery::one_of(allowed));
  change(key, value, allowed.front());
}

void Mender::list(std::string_view key, Integers& values, size_t count, int64_t low, int64_t high,
                  bool or_more) {
  const bool right_length = values.size() == count || (or_more && values.size() > count);
  bool faulty = breaks(right_length, key, " has ", values.size(), " entries, but needs ", count);
  for (size_t i = 0; i < std::min(count, values.size()); ++i) {
    faulty |= breaks(values[i] >= low && values[i] <= high, key, "[", i, "] is ", values[i],
                     ", but must be ", low, " to ", high);
  }
  if (!faulty) return;
  Integers mended = values;
  mended.resize(count, values.empty() ? low : values.back());
  for (int64_t& value : mended) value = clamp(value, low, high);
  change(key, values, mended);
}

void Mender::finish() const {
  if (!found_fault()) return;
  std::string json;
  for (const auto& [key, value] : changes_) {
    json += concat(json.empty() ? "" : ", ", "\"", key,
                   "\": ", value ? std::visit(ToJson{}, *value) : "null");
  }
  checks_.fail(first_fault_, "; the nearest problem that tiles has {", json, "}");
}

}  // namespace tilery::ascend

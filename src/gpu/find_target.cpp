// Here, and not beside the catalogue, because a name may stand for one of this machine's GPUs.
#include <charconv>

#include "target/catalogue.hpp"
#include "tilery/gpu.hpp"

namespace tilery {
namespace {

std::optional<int> gpu_index_in(std::string_view name) {
  if (name == "cuda") return 0;
  if (!name.starts_with("cuda:")) return std::nullopt;
  int index = 0;
  const char* end = name.data() + name.size();
  const auto parsed = std::from_chars(name.data() + 5, end, index);
  return parsed.ec == std::errc{} && parsed.ptr == end ? std::optional(index) : std::nullopt;
}

}  // namespace

Target find_target(std::string_view name) {
  if (std::optional<Target> target = known_target(name)) return *std::move(target);
  if (const std::optional<int> index = gpu_index_in(name)) return gpu_target(*index);
  refuse_family(name);
  fail("target: '", name, "' is not in the catalogue; `tilery targets` lists the names");
}

}  // namespace tilery

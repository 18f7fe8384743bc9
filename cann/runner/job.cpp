#include "job.hpp"

#include <fstream>
#include <iomanip>
#include <sstream>

namespace tilery::cann {
namespace {

Chip chosen_chip;

}  // namespace

// Keys use all 64 bits, and strtoull takes negative numbers too.
int64_t Line::number(size_t i) const { return static_cast<int64_t>(std::stoull(words.at(i))); }

std::vector<int64_t> Line::numbers_from(size_t first) const {
  std::vector<int64_t> numbers;
  for (size_t i = first; i < words.size(); ++i) numbers.push_back(number(i));
  return numbers;
}

Job::Job(const char* path) {
  std::ifstream file(path);
  size_t count = 0;
  for (std::string name; file >> name >> count;) {
    Line line{std::vector<std::string>(count)};
    for (std::string& word : line.words) file >> std::quoted(word);
    lines_.emplace_back(name, std::move(line));
  }
}

std::vector<Line> Job::all(std::string_view name) const {
  std::vector<Line> found;
  for (const auto& [own_name, line] : lines_) {
    if (own_name == name) found.push_back(line);
  }
  return found;
}

int64_t Chip::library_workspace_bytes() const {
  if (arch == 2201 || arch == 3510) return 16 << 20;
  return arch == 5102 ? 1024 : 2 << 20;
}

void choose_chip(const Job& job) {
  chosen_chip = {.name = job.text("name"),
                 .family = job.text("family"),
                 .arch = job.number("arch"),
                 .cube_cores = job.number("cube_cores"),
                 .vector_cores = job.number("vector_cores"),
                 .ub_bytes = job.number("ub_bytes"),
                 .l1_bytes = job.number("l1_bytes"),
                 .l0a_bytes = job.number("l0a_bytes"),
                 .l0b_bytes = job.number("l0b_bytes"),
                 .l0c_bytes = job.number("l0c_bytes"),
                 .l2_bytes = job.number("shared_cache_bytes")};
}

const Chip& chip() { return chosen_chip; }

std::string read_file(const std::string& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return std::move(bytes).str();
}

void write_file(const std::string& path, const void* bytes, size_t size) {
  std::ofstream file(path, std::ios::binary);
  file.exceptions(std::ios::failbit | std::ios::badbit);
  file.write(static_cast<const char*>(bytes), static_cast<std::streamsize>(size)).flush();
}

}  // namespace tilery::cann

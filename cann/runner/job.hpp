// What Python asks of this process: lines of quoted words, each line named by its first.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tilery::cann {

struct Line {
  std::vector<std::string> words;

  int64_t number(size_t i) const;
  std::vector<int64_t> numbers_from(size_t first) const;
};

class Job {
 public:
  explicit Job(const char* path);

  std::vector<Line> all(std::string_view name) const;
  std::string text(std::string_view name) const { return all(name).at(0).words.at(0); }
  int64_t number(std::string_view name) const { return all(name).at(0).number(0); }

 private:
  std::vector<std::pair<std::string, Line>> lines_;
};

// The chip, with its memories as the vendor's platform query reports them.
struct Chip {
  std::string name;
  std::string family;
  int64_t arch = 0;
  int64_t cube_cores = 0;
  int64_t vector_cores = 0;
  int64_t ub_bytes = 0;
  int64_t l1_bytes = 0;
  int64_t l0a_bytes = 0;
  int64_t l0b_bytes = 0;
  int64_t l0c_bytes = 0;
  int64_t l2_bytes = 0;

  // What the query leaves out of the sizes of UB and L1.
  int64_t held_back_bytes() const { return arch == 2201 ? 256 : 0; }
  int64_t library_workspace_bytes() const;
};

void choose_chip(const Job& job);
const Chip& chip();

std::string read_file(const std::string& path);
void write_file(const std::string& path, const void* bytes, size_t size);

}  // namespace tilery::cann

// The last step: lays out the kernel's arguments, runs every block, and reports.
#include "tilery_cann/device/launch.hpp"

#include <dlfcn.h>

#include <cstring>
#include <fstream>
#include <utility>

#include "device/cache.hpp"
#include "device/scheduler.hpp"
#include "device/traffic.hpp"
#include "steps.hpp"

namespace tilery::cann {
namespace {

struct Tensor {
  Region* region;
  std::string result_file;
  bool may_have_gaps;
  std::vector<int64_t> shape;
};

std::vector<uint8_t*> arguments;
uint8_t* shapes = nullptr;  // For a kernel that reports the shapes that it has computed.
Region* workspace = nullptr;
Region* tiling = nullptr;
uint64_t tiling_key = 0;
std::optional<Site> refusing_branch;
bool is_key_accepted = false;

Region& add_table(const std::string& name, const void* values, int64_t bytes) {
  Region& table = add_region({.name = name, .bytes = bytes});
  std::memcpy(table.start, values, bytes);
  return table;
}

// A line holds: name, bytes, bits of an element, the file of its first values, the file for its
// results, whether it may have gaps, dimensions. Only outputs have the second file.
Tensor load_tensor(const Line& line) {
  const std::string& values = line.words.at(3);
  const std::string& results = line.words.at(4);
  Region& region = add_region({.name = line.words[0],
                               .role = results.empty() ? Role::input : Role::output,
                               .bytes = line.number(1),
                               .element_bits = line.number(2)});
  if (values.empty()) {
    std::memset(region.start, kPoison, region.bytes);
    region.written.resize(region.bytes);
  } else {
    std::ifstream(values, std::ios::binary)
        .read(reinterpret_cast<char*>(region.start), region.bytes);
  }
  return {&region, results, line.number(5) != 0, line.numbers_from(6)};
}

// A line holds: whether it is a list, then its tensors' numbers.
uint8_t* load_argument(const Line& line, const std::vector<Tensor>& tensors) {
  const std::vector<int64_t> members = line.numbers_from(1);
  if (members.empty()) return nullptr;
  if (line.number(0) == 0) return tensors.at(members[0]).region->start;
  std::vector<int64_t> words(1);
  for (const int64_t member : members) {
    const std::vector<int64_t>& shape = tensors.at(member).shape;
    words.push_back((int64_t{1} << 32) + std::ssize(shape));
    words.insert(words.end(), shape.begin(), shape.end());
  }
  words[0] = 8 * std::ssize(words);
  for (const int64_t member : members) {
    words.push_back(reinterpret_cast<intptr_t>(tensors[member].region->start));
  }
  const std::string name = "the table of " + tensors[members[0]].region->name;
  return add_table(name, words.data(), 8 * std::ssize(words)).start;
}

void add_workspace(int64_t bytes) {
  constexpr int64_t kMaxPoisonedBytes = 16 << 20;  // Most of a large workspace is never touched.
  workspace = &add_region({.name = "workspace", .role = Role::workspace, .bytes = bytes});
  const int64_t library =
      bytes >= chip().library_workspace_bytes() ? chip().library_workspace_bytes() : 0;
  std::memset(workspace->start + library, kPoison, std::min(bytes - library, kMaxPoisonedBytes));
}

// An operator may work in place, on an input that its caller passes as the output too.
bool is_done_in_place(const Tensor& output, const std::vector<Tensor>& tensors) {
  return !output.region->is_changed && std::ranges::any_of(tensors, [&](const Tensor& other) {
    return other.region->role == Role::input && other.region->is_changed &&
           other.shape == output.shape;
  });
}

void finish_output(const Tensor& output, const std::vector<Tensor>& tensors, bool checks_gaps) {
  Region& region = *output.region;
  if (region.is_combined) {
    for (size_t i = 0; i < region.written.size(); ++i) region.start[i] *= region.written[i];
  } else if (checks_gaps) {
    const bool is_harmless = output.may_have_gaps || is_done_in_place(output, tensors);
    check_coverage(region, is_harmless ? Kind::advice : Kind::gap);
  }
  write_file(output.result_file, region.start, region.bytes);
}

Json ledger_of(const Block& block) {
  Json ledger = Json::array();
  for (const LedgerLine& line : block.peak_ledger) {
    ledger.append(Json::object(
        {{"name", buffer_made_at(line.site)}, {"copies", line.copies}, {"bytes", line.bytes}}));
  }
  return ledger;
}

}  // namespace

bool key_is(uint64_t key) {
  is_key_accepted |= key == tiling_key;
  if (!refusing_branch) refusing_branch = here();
  return key == tiling_key;
}

uint8_t* system_workspace() { return workspace->start; }

uint8_t* user_workspace() { return workspace->start + chip().library_workspace_bytes(); }

void read_tiling(void* object, size_t size, const void* /*tiling*/) {
  const auto given = static_cast<size_t>(tiling->bytes);
  if (size > given) {
    note(Kind::advice, here(), "the kernel reads ", size,
         " bytes of tiling data, but the tiling "
         "function sets its size to ",
         given, "; the rest is taken as zeros");
  }
  std::memset(object, 0, size);
  std::memcpy(object, tiling->start, std::min(size, given));
}

void refuse(const char* what) {
  emit("out_of_scope", concat(line_of(here()), " uses ", what));
  abandon_block();
}

void fail_assertion(const char* condition) {
  note(Kind::invalid, here(), "the assertion fails: ", condition);
}

void check_list_index(uint64_t index, uint64_t count) {
  if (index >= count) stop(Kind::out_of_range, "tensor ", index, " is asked of a list of ", count);
}

void note_list_quirk(const char* call) {
  if (chip().arch != 2201) return;
  note(Kind::advice, here(), "on this chip a list's ", call,
       " looks only at the first tensor's record, and may differ from the true answer given here");
}

uint8_t* const* arguments_for(size_t count) {
  if (shapes != nullptr && count == arguments.size() + 1) {
    arguments.insert(arguments.end() - 2, std::exchange(shapes, nullptr));
  }
  if (count == arguments.size()) return arguments.data();
  stop(Kind::invalid, "the kernel takes ", count, " arguments, but its definition gives it ",
       arguments.size(), ": the inputs, the outputs, the workspace and the tiling data");
}

void launch(const Job& job, void* kernel_module) {
  settings = {job.number("auto_sync") != 0, job.number("allowance_bytes")};
  tiling_key = job.number("tiling_key");
  const std::vector<Line> tensor_lines = job.all("tensor");
  reserve_addresses(2 * tensor_lines.size() + 2 + kMaxLiveBlocks);
  emit("stage", "setting up of the tensors");
  std::vector<Tensor> tensors;
  for (const Line& line : tensor_lines) tensors.push_back(load_tensor(line));
  for (const Line& line : job.all("argument")) arguments.push_back(load_argument(line, tensors));
  for (const Line& line : job.all("shapes")) shapes = tensors.at(line.number(0)).region->start;
  add_workspace(job.number("workspace_bytes"));
  const std::string bytes = read_file(job.text("tiling"));
  tiling = &add_table("the tiling data", bytes.data(), std::ssize(bytes));
  arguments.insert(arguments.end(), {workspace->start, tiling->start});

  emit("stage", "kernel");
  const auto entry = reinterpret_cast<void (*)()>(dlsym(kernel_module, "tilery_launch"));
  std::vector<std::array<int64_t, 4>> loads(job.number("block_dim"));
  int64_t ub_peak = 0;
  Json ledger = Json::array();
  const auto retire = [&](const Block& block) {
    const Load& load = block.load;
    loads[block.index] = {load.bytes_in, load.bytes_out, load.vector_bytes, load.scalar_accesses};
    if (block.ub_peak > ub_peak) ledger = ledger_of(block);
    ub_peak = std::max(ub_peak, block.ub_peak);
  };
  const bool has_ended = run_blocks(std::ssize(loads), entry, retire);

  // A kernel may take a key in its `else`, so only one that did nothing has refused it.
  const bool is_key_refused =
      refusing_branch && !is_key_accepted && ub_peak == 0 &&
      std::ranges::none_of(tensors,
                           [](const Tensor& tensor) { return tensor.region->is_changed; }) &&
      std::ranges::any_of(tensors,
                          [](const Tensor& tensor) { return !tensor.region->written.empty(); });
  if (is_key_refused) {
    note(Kind::invalid, *refusing_branch, "no branch of the kernel accepts the key ", tiling_key);
  }
  check_between_blocks();
  check_shared_lines();
  Json written = Json::array();
  for (const Tensor& tensor : tensors) {
    if (tensor.region->role != Role::output) continue;
    finish_output(tensor, tensors, has_ended && !is_key_refused);
    written.append(written_ranges(*tensor.region));
  }
  emit(
      "result",
      Json::object(
          {{"has_ended", has_ended}, {"buffers", ledger}, {"loads", loads}, {"written", written}}));
}

}  // namespace tilery::cann

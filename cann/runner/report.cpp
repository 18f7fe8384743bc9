#include "report.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <map>
#include <set>
#include <system_error>

namespace tilery::cann {
namespace {

constexpr const char* kKindNames[] = {"advice",   "gap",        "overlap", "out_of_range",
                                      "overflow", "misaligned", "race",    "invalid"};

struct Note {
  size_t id;
  std::string message;
  std::set<int64_t> blocks;
};

int descriptor = -1;
int64_t current_block = -1;
std::map<Topic, Note> notes;

void emit_note(const Topic& topic, const Note& note) {
  emit("note", Json::object({{"id", note.id},
                             {"kind", kKindNames[static_cast<int>(topic.kind)]},
                             {"message", note.message},
                             {"blocks", note.blocks}}));
}

}  // namespace

void open_report(const std::string& path) {
  descriptor = open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC, 0600);
  if (descriptor < 0) throw std::system_error(errno, std::generic_category(), path);
}

int report_descriptor() { return descriptor; }

void emit(const char* name, const Json& value) {
  const std::string line = Json::object({{name, value}}).text + '\n';
  if (write(descriptor, line.data(), line.size()) != std::ssize(line)) {
    throw std::system_error(errno, std::generic_category(), "writing the report");
  }
}

void set_reporting_block(int64_t block) { current_block = block; }

int64_t reporting_block() { return current_block; }

bool note_again(const Topic& topic) {
  const auto found = notes.find(topic);
  if (found != notes.end() && current_block >= 0) found->second.blocks.insert(current_block);
  return found != notes.end();
}

void note_first(const Topic& topic, const std::string& message) {
  const auto added = notes.emplace(topic, Note{notes.size(), message, {}}).first;
  note_again(topic);
  emit_note(topic, added->second);
}

void finish_report() {
  for (const auto& [topic, note] : notes) emit_note(topic, note);
  emit("finished", true);
}

}  // namespace tilery::cann

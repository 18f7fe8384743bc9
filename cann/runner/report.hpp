// What this process tells Python: one JSON object a line, so that a crash loses nothing before it.
#pragma once

#include <cstdint>
#include <sstream>
#include <string>

#include "json.hpp"
#include "sites.hpp"

namespace tilery::cann {

enum class Kind : uint8_t {
  advice,
  gap,
  overlap,
  out_of_range,
  overflow,
  misaligned,
  race,
  invalid
};

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

// One fault of the source, however often it shows. Its first showing words the message.
struct Topic {
  const char* rule;  // A literal, compared by address.
  Site site{};
  int64_t detail = 0;
  Kind kind = Kind::advice;

  auto operator<=>(const Topic&) const = default;
};

void open_report(const std::string& path);
int report_descriptor();
void emit(const char* name, const Json& value);

// The block that notes are about, from now on; -1 for none.
void set_reporting_block(int64_t block);
int64_t reporting_block();

// Counts the reporting block in. False if the topic has no message yet.
bool note_again(const Topic& topic);
void note_first(const Topic& topic, const std::string& message);

// The first part, which must be a literal, tells this rule from others at the same site.
template <class... Parts>
void note(Kind kind, Site site, const char* first, const Parts&... rest) {
  const Topic topic{.rule = first, .site = site, .kind = kind};
  if (!note_again(topic)) note_first(topic, concat(line_of(site), ": ", first, rest...));
}

// Emits every note again, now with all of its blocks.
void finish_report();

}  // namespace tilery::cann

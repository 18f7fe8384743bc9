#include "tilery_cann/host/log.hpp"

#include "report.hpp"

namespace tilery::cann {
namespace {

void keep(const std::string& message) {
  constexpr int kMaxMessages = 32;
  static int kept = 0;
  if (kept++ < kMaxMessages) emit("log", concat(line_of(here()), ": ", message));
}

}  // namespace

void log_error(std::initializer_list<LogValue> who_format_and_arguments) {
  if (who_format_and_arguments.size() == 0) return;
  const LogValue* next = who_format_and_arguments.begin();
  if (who_format_and_arguments.size() > 1) ++next;
  const std::string& format = (next++)->text;
  std::string message;
  for (size_t i = 0; i < format.size(); ++i) {
    const size_t end = format[i] == '%' ? format.find_first_not_of("0123456789.-+#hlzj", i + 1) : i;
    if (end == i || end == std::string::npos) {
      message += format[i];
      continue;
    }
    const bool takes_one = format[end] != '%' && next != who_format_and_arguments.end();
    message += takes_one ? (next++)->text : "%";
    i = end;
  }
  keep(message);
}

void log_invalid(const char* what, std::initializer_list<LogValue> who_and_details) {
  std::string message = concat("invalid ", what);
  for (size_t i = 1; i < who_and_details.size(); ++i) {
    message.append(i == 1 ? " of " : i == 2 ? ": " : "; ").append(who_and_details.begin()[i].text);
  }
  keep(message);
}

}  // namespace tilery::cann

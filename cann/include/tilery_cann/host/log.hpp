// Logging and checks. Errors are kept, as the reason for a refusal; other levels are dropped.
#pragma once

#include <initializer_list>
#include <string>
#include <type_traits>

#include "tilery_cann/host/contexts.hpp"

namespace tilery::cann {

// An argument as text. Real formats often do not fit their arguments, so printf is not safe.
struct LogValue {
  LogValue(const char* value) : text(value != nullptr ? value : "(null)") {}
  LogValue(std::string value) : text(std::move(value)) {}
  template <class T, class = std::enable_if_t<!std::is_convertible_v<T, std::string>>>
  LogValue(T value) {
    if constexpr (std::is_enum_v<T>) text = std::to_string(static_cast<int64_t>(value));
    if constexpr (std::is_arithmetic_v<T>) text = std::to_string(value);
  }

  std::string text;
};

void log_error(std::initializer_list<LogValue> who_format_and_arguments);
void log_invalid(const char* what, std::initializer_list<LogValue> who_and_details);

}  // namespace tilery::cann

namespace Ops::Base {

inline const char* GetSafeStr(const char* text) { return text != nullptr ? text : "nil"; }
inline const char* GetSafeStr(const std::string& text) { return text.c_str(); }
inline const char* GetOpInfo(const char* who) { return GetSafeStr(who); }
inline const char* GetOpInfo(const std::string& who) { return who.c_str(); }
inline const char* GetOpInfo(const gert::ExtendedKernelContext* who) {
  return who != nullptr ? who->GetNodeName() : "nil";
}

}  // namespace Ops::Base

#define likely(x) __builtin_expect(!!(x), 1)
#define unlikely(x) __builtin_expect(!!(x), 0)

#define OP_LOGD(...) ((void)0)
#define OP_LOGI(...) ((void)0)
#define OP_LOGW(...) ((void)0)
#define OP_EVENT(...) ((void)0)
#define OP_LOGE(...) ::tilery::cann::log_error({__VA_ARGS__})
#define D_OP_LOGD(...) ((void)0)
#define D_OP_LOGI(...) ((void)0)
#define D_OP_LOGW(...) ((void)0)
#define D_OP_LOGE(...) ::tilery::cann::log_error({__VA_ARGS__})
#define OP_LOGE_WITHOUT_REPORT(...) ::tilery::cann::log_error({__VA_ARGS__})
#define REPORT_INNER_ERR_MSG(...) ::tilery::cann::log_error({__VA_ARGS__})

#define OP_CHECK_IF(condition, log, ...) \
  do {                                   \
    if (condition) {                     \
      log;                               \
      __VA_ARGS__;                       \
    }                                    \
  } while (0)

#define OP_CHECK_NULL_WITH_CONTEXT(context, pointer)         \
  if ((pointer) == nullptr) {                                \
    ::tilery::cann::log_error({"", "%s is null", #pointer}); \
    return ge::GRAPH_FAILED;                                 \
  }

#include "tilery_cann/host/log_invalid.hpp"

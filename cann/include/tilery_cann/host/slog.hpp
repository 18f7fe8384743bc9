// The low-level log, on which some projects build macros of their own. Its short global names
// are declared only for sources that ask for them.
#pragma once

#include "tilery_cann/host/log.hpp"

enum { OP = 63 };

#define DLOG_TYPE_DEBUG 0
#define DLOG_DEBUG 0
#define DLOG_INFO 1
#define DLOG_WARN 2
#define DLOG_ERROR 3
#define DLOG_EVENT 16

inline int32_t CheckLogLevel(int32_t /*module*/, int32_t level) { return level == DLOG_ERROR; }
inline int32_t AlogCheckDebugLevel(int32_t module, int32_t level) {
  return CheckLogLevel(module, level);
}

template <class... Arguments>
void DlogRecord(int32_t /*module*/, int32_t level, const Arguments&... format_and_arguments) {
  if (level == DLOG_ERROR) tilery::cann::log_error({"", format_and_arguments...});
}

template <class... Arguments>
int32_t AlogRecord(int32_t module, int32_t /*type*/, int32_t level, const Arguments&... rest) {
  DlogRecord(module, level, rest...);
  return 0;
}

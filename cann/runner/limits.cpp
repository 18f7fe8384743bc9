#include "limits.hpp"

#include <execinfo.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "report.hpp"

namespace tilery::cann {
namespace {

constexpr int kMaxFrames = 48;
constexpr int kCrashed = 3;

// The heap may be ruined by now, so this allocates nothing.
void report_signal(int signal) {
  void* frames[kMaxFrames];
  const int depth = backtrace(frames, kMaxFrames);
  char line[128 + 16 * kMaxFrames];
  int size = std::snprintf(line, sizeof line, R"({"crash":{"signal":%d,"block":%lld,"stack":[0)",
                           signal, static_cast<long long>(reporting_block()));
  for (int i = 0; i < depth; ++i) {
    // Frames 0 and 1 are the handler's, and 2 is the fault. The others lie just after a call.
    const long long offset = offset_in_module(frames[i]) - (i > 2 ? 1 : 0);
    if (offset >= 0) size += std::snprintf(line + size, sizeof line - size, ",%lld", offset);
  }
  size += std::snprintf(line + size, sizeof line - size, "]}}\n");
  _exit(write(report_descriptor(), line, size) == size ? kCrashed : kCrashed + 1);
}

void limit(decltype(RLIMIT_CORE) resource, rlim_t most) {
  const rlimit both{most, most};
  setrlimit(resource, &both);  // It fails only where a lower limit already holds.
}

}  // namespace

void confine(const Job& job) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);

  void* first_use[1];
  backtrace(first_use, 1);                     // Loads the unwinder while that is still safe.
  static char handler_stack[size_t{1} << 17];  // The fault may be a stack that is full.
  const stack_t stack{.ss_sp = handler_stack, .ss_flags = 0, .ss_size = sizeof handler_stack};
  sigaltstack(&stack, nullptr);
  struct sigaction action{};
  action.sa_handler = report_signal;
  action.sa_flags = SA_ONSTACK | SA_RESETHAND;
  for (const int signal : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGABRT, SIGPROF, SIGXFSZ}) {
    sigaction(signal, &action, nullptr);
  }

  const int64_t milliseconds = job.number("cpu_milliseconds");
  const itimerval timer{.it_interval = {},
                        .it_value = {milliseconds / 1000, milliseconds % 1000 * 1000}};
  setitimer(ITIMER_PROF, &timer, nullptr);
  limit(RLIMIT_CPU, milliseconds / 1000 + 3);  // For code that ignores the timer.
  limit(RLIMIT_DATA, job.number("memory_bytes"));
  limit(RLIMIT_FSIZE, job.number("file_bytes"));
  limit(RLIMIT_CORE, 0);
}

}  // namespace tilery::cann

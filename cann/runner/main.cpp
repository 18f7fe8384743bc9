// The child process of tilery.ascend.emulate.
#include "steps.hpp"

// NOLINTNEXTLINE(bugprone-exception-escape): uncaught, it keeps its stack for the report.
int main(int count, char** arguments) {
  if (count != 2) return 2;
  tilery::cann::run_job(arguments[1]);
}

#include "steps.hpp"

#include <unistd.h>

#include <cstdio>

#include "limits.hpp"
#include "report.hpp"

namespace tilery::cann {

void run_job(const char* path) {
  const Job job(path);
  open_report(job.text("report"));
  choose_chip(job);
  confine(job);
  std::setvbuf(stdout, nullptr, _IOLBF, 0);  // What the author prints survives a crash.

  void* module = load_module(job.text("module"));
  const std::string step = job.text("step");
  if (step == "describe") describe();
  if (step == "infer") infer(job);
  if (step == "tile") tile(job);
  if (step == "launch") launch(job, module);
  finish_report();
  std::fflush(stdout);
  _exit(0);  // The author's static objects may not outlive ours, and need no tidying.
}

}  // namespace tilery::cann

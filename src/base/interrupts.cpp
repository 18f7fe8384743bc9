#include "base/interrupts.hpp"

#include <ctime>
#include <utility>

namespace tilery {
namespace {

constexpr int64_t kQuestionGapNs = 100'000'000;

thread_local InterruptWatch* current_watch = nullptr;

// Good to a few milliseconds, and several times as fast as the exact clock.
int64_t coarse_now_ns() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

}  // namespace

InterruptWatch::Scope::Scope(InterruptWatch* watch) : outer_(std::exchange(current_watch, watch)) {}
InterruptWatch::Scope::~Scope() { current_watch = outer_; }

InterruptWatch* InterruptWatch::current() { return current_watch; }

bool InterruptWatch::has_fired() {
  if (fired_ || std::this_thread::get_id() != owner_) return fired_;
  const int64_t now = coarse_now_ns();
  if (now < next_question_ns_) return false;
  if (next_question_ns_ != 0) {
    has_asked_ = true;
    fired_ = should_stop_();
  }
  next_question_ns_ = now + kQuestionGapNs;
  return fired_;
}

void InterruptWatch::watch_while(FunctionRef<bool()> busy) {
  while (has_asked_ && busy() && !has_fired()) {
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

void allow_interrupt() {
  if (current_watch != nullptr && current_watch->has_fired()) throw Interrupted();
}

}  // namespace tilery

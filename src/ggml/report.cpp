#include "ggml/report.hpp"

#include <cstdio>
#include <set>

#include "ggml/host.hpp"

namespace tilery::ggml {
namespace {

std::string none_since(const std::string& reason) { return "took no weights, since " + reason; }

}  // namespace

// Never destroyed, since a program may run a model while it exits.
Report& Report::of_process() {
  static auto* const only = new Report;
  return *only;
}

void Report::note_offer(const Tensor& weight, bool is_taken) {
  const std::scoped_lock lock(mutex_);
  offers_[weight.name.data()] = {weight.type, host().bytes_of(&weight), is_taken};
  is_due_ = true;
}

void Report::note_first_choice(std::string name) {
  const std::scoped_lock lock(mutex_);
  first_choice_ = std::move(name);
}

void Report::note_run(bool takes_attention) {
  if (!is_due_.exchange(false)) return;
  const std::scoped_lock lock(mutex_);
  say(summary() + (takes_attention ? "; attention is tilery's" : ""));
  offers_.clear();
}

void Report::note_exit() {
  const std::scoped_lock lock(mutex_);
  if (last_line_.empty()) say(none_since("no model was loaded and run with the plug-in"));
}

void Report::say_none(const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  say(none_since(reason));
}

std::string Report::summary() const {
  if (offers_.empty()) {
    return none_since(first_choice_.empty()
                          ? "llama.cpp offered none, as it does with a GPU or with --no-repack"
                          : "ggml's " + first_choice_ + " kernels go first");
  }
  size_t all = 0;
  size_t taken = 0;
  std::set<std::string> other_types;
  for (const auto& [name, offer] : offers_) {
    all += offer.bytes;
    taken += offer.is_taken ? offer.bytes : 0;
    if (!offer.is_taken) other_types.insert(host().name_of(offer.type));
  }
  std::string others;
  for (const std::string& type : other_types) others += (others.empty() ? "" : ", ") + type;
  const std::string beside = first_choice_.empty() ? "" : " that " + first_choice_ + " left";
  if (taken == 0) return none_since("the matrices" + beside + " are " + others);
  return "took " + std::to_string(taken * 100 / all) + "% of the " +
         std::to_string((all + 999'999) / 1'000'000) + " MB of matrices on the CPU" + beside +
         (others.empty() ? "" : "; the rest are " + others);
}

// A benchmark loads one model many times.
void Report::say(const std::string& line) {
  if (line != last_line_) std::fprintf(stderr, "tilery: %s\n", line.c_str());
  last_line_ = line;
}

}  // namespace tilery::ggml

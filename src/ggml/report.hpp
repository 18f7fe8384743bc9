// The line on stderr that says which share of a model's weights tilery took, or why it took none.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <string>

#include "ggml/abi.hpp"

namespace tilery::ggml {

class Report {
 public:
  static Report& of_process();

  // llama.cpp asks about each matrix as it loads a model, and may do so more than once.
  void note_offer(const Tensor& weight, bool is_taken);

  // A buffer type of ggml's that is asked before ours.
  void note_first_choice(std::string name);

  // A model is whole when it first runs. Says nothing if none was offered since the last call.
  void note_run(bool takes_attention);

  void note_exit();
  void say_none(const std::string& reason);

 private:
  struct Offer {
    Type type;
    size_t bytes;
    bool is_taken;
  };

  std::string summary() const;
  void say(const std::string& line);

  std::mutex mutex_;
  std::atomic<bool> is_due_ = true;
  std::map<std::string, Offer> offers_;
  std::string first_choice_;
  std::string last_line_;
};

}  // namespace tilery::ggml

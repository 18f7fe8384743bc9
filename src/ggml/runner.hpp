// What the nodes of one back end share: threads, plans and memory.
#pragma once

#include <map>
#include <memory>

#include "ggml/team.hpp"
#include "tilery/tilery.hpp"

namespace tilery::ggml {

// Memory that only grows, and whose contents are not kept.
class Room {
 public:
  template <class T>
  T* reserve(int64_t count) {
    const size_t lines = (count * sizeof(T) + sizeof(Line) - 1) / sizeof(Line);
    if (lines > size_) {
      lines_.reset();
      size_ = 0;
      lines_ = std::make_unique_for_overwrite<Line[]>(lines);
      size_ = lines;
    }
    return reinterpret_cast<T*>(lines_.get());
  }

 private:
  struct alignas(64) Line {
    std::array<std::byte, 64> bytes;
  };

  std::unique_ptr<Line[]> lines_;
  size_t size_ = 0;
};

class Runner {
 public:
  // All that tells two problems apart, the operator first.
  using Key = std::array<int64_t, 9>;

  Team& team() { return team_; }

  // make_plan(target) is called only for a new key.
  template <class Args, class MakePlan>
  void run(const Args& args, const Key& key, const MakePlan& make_plan) {
    // Each token brings a new length of keys.
    constexpr size_t kMostPlans = 256;
    if (plans_.size() >= kMostPlans || target_.cores != team_.concurrency()) plans_.clear();
    target_.cores = target_.vector_cores = team_.concurrency();
    auto found = plans_.find(key);
    if (found == plans_.end()) found = plans_.emplace(key, make_plan(target_)).first;
    const int64_t bytes = found->second.workspace_bytes();
    const std::span workspace(workspace_.reserve<std::byte>(bytes), static_cast<size_t>(bytes));
    tilery::run(found->second, args, {workspace, &team_});
  }

 private:
  Team team_;
  Target target_ = host_target();
  std::map<Key, Plan> plans_;
  Room workspace_;
};

}  // namespace tilery::ggml

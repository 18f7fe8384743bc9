// Uninitialised, cache-line-aligned storage.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <tuple>

#include "base/math.hpp"
#include "tilery/error.hpp"

namespace tilery {

// A refusal like any other, except that C has a status for it.
struct OutOfMemory : Error {
  using Error::Error;
};

// Throws OutOfMemory if the memory is not to be had.
void* allocate_aligned(int64_t bytes);
void free_aligned(void* data, int64_t bytes) noexcept;

// A fresh large buffer costs more in page faults than in writing, unless its pages are huge.
void advise_huge_pages(void* data, int64_t bytes);

// Unlike std::vector, it leaves its elements unwritten, and so their pages untouched.
template <class T>
class Storage {
 public:
  Storage() = default;
  explicit Storage(int64_t size)
      : data_(static_cast<T*>(allocate_aligned(saturating_product(size, sizeof(T)))), Free{size}) {}

  int64_t size() const { return data_.get_deleter().size; }
  T* data() { return data_.get(); }
  const T* data() const { return data_.get(); }
  T& operator[](int64_t i) { return data()[i]; }
  const T& operator[](int64_t i) const { return data()[i]; }

 private:
  struct Free {
    int64_t size;
    void operator()(T* data) const { free_aligned(data, size * int64_t{sizeof(T)}); }
  };
  std::unique_ptr<T, Free> data_{nullptr, Free{0}};
};

// A loan of the memory that each thread keeps between calls. A lent pool may start a second call on
// a thread that is waiting in the first; that one then allocates its own.
class ThreadWorkspace {
 public:
  static constexpr int64_t kKeptBytes = 64 << 20;  // Pages past these go back after each call.

  ThreadWorkspace();
  ~ThreadWorkspace();
  ThreadWorkspace(const ThreadWorkspace&) = delete;
  ThreadWorkspace& operator=(const ThreadWorkspace&) = delete;

  // Ends the life of whatever this loan gave before.
  std::span<std::byte> take(int64_t bytes);

  // The same, as arrays of these lengths, each starting on a cache line.
  template <class... T>
  std::tuple<T*...> carve(const std::array<int64_t, sizeof...(T)>& lengths) {
    std::array<int64_t, sizeof...(T) + 1> starts{};
    const std::array<int64_t, sizeof...(T)> sizes{sizeof(T)...};
    for (size_t i = 0; i < sizes.size(); ++i) {
      const int64_t end = saturating_add(starts[i], saturating_product(lengths[i], sizes[i]));
      starts[i + 1] = round_down(saturating_add(end, kLineBytes), kLineBytes);
    }
    std::byte* first = take(starts.back()).data();
    return [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
      return std::tuple(reinterpret_cast<T*>(first + starts[kIndex])...);
    }(std::index_sequence_for<T...>{});
  }

 private:
  Storage<std::byte> memory_;
  int64_t most_taken_ = 0;
};

}  // namespace tilery

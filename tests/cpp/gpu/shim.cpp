#include "shim.hpp"

#include <semaphore.h>

#include <barrier>
#include <deque>
#include <list>
#include <thread>
#include <vector>

#include "base/text.hpp"
#include "fragments.hpp"

namespace tilery::shim {
namespace {

constexpr int kWarp = 32;
constexpr int kMostThreads = 256;
// Neighbouring blocks run side by side, so that ThreadSanitizer can see a race between them.
constexpr int kMultiprocessors = 2;

struct Warp {
  std::barrier<> barrier{kWarp};
  // In turns, so that one barrier serves each exchange.
  Offer offers[2][kWarp]{};
};

struct Multiprocessor {
  Multiprocessor(int threads, int shared_bytes)
      : barrier(threads), warps(threads / kWarp), shared(shared_bytes, std::byte{0xff}) {}

  std::barrier<> barrier;
  std::deque<Warp> warps;
  std::vector<std::byte> shared;  // Of exactly the size asked for, and NaN to begin with.
};

struct Copy {
  void* to;
  const void* from;
  int group;
};

struct Thread {
  Multiprocessor* home = nullptr;
  int exchanges = 0;
  int commits = 0;
  std::list<Copy> copies;
};

thread_local Thread self;

// Starting a thread takes a sanitizer a millisecond, so they are kept.
class Crew {
 public:
  ~Crew() {
    work_ = nullptr;
    for (Member& member : members_) member.start.release();
  }

  void run(int count, FunctionRef<void(int)> work) {
    work_ = &work;
    for (int index = static_cast<int>(members_.size()); index < count; ++index) {
      Member& member = members_.emplace_back();
      member.thread = std::jthread([this, &member, index] {
        for (member.start.acquire(); work_ != nullptr; member.start.acquire()) {
          (*work_)(index);
          member.done.release();
        }
      });
    }
    for (int index = 0; index < count; ++index) members_[index].start.release();
    for (int index = 0; index < count; ++index) members_[index].done.acquire();
  }

 private:
  // libstdc++ 12's own semaphores can miss a release.
  class Semaphore {
   public:
    Semaphore() { sem_init(&value_, 0, 0); }
    void release() { sem_post(&value_); }
    void acquire() {
      while (sem_wait(&value_) != 0) continue;
    }

   private:
    sem_t value_{};
  };

  struct Member {
    Semaphore start;
    Semaphore done;
    std::jthread thread;
  };

  const FunctionRef<void(int)>* work_ = nullptr;
  std::deque<Member> members_;
};

void require_chunk(const void* at) {
  require(reinterpret_cast<uintptr_t>(at) % 16 == 0, "shim: a 16-byte access is not aligned");
}

double element_of(DType dtype, const uint32_t* cells, int index) {
  return read_element({cells, dtype, {}}, index);
}

}  // namespace

const Offer* exchange(const Offer& own) {
  Warp& warp = self.home->warps[threadIdx.x / kWarp];
  Offer* offers = warp.offers[self.exchanges++ % 2];
  offers[threadIdx.x % kWarp] = own;
  warp.barrier.arrive_and_wait();
  return offers;
}

void sync_block() { self.home->barrier.arrive_and_wait(); }
void sync_warp() { self.home->warps[threadIdx.x / kWarp].barrier.arrive_and_wait(); }

void wait_for_copies(int pending) {
  for (; !self.copies.empty() && self.copies.front().group < self.commits - pending;
       self.copies.pop_front()) {
    const Copy& copy = self.copies.front();
    if (copy.from != nullptr) {
      std::memcpy(copy.to, copy.from, 16);
    } else {
      std::memset(copy.to, 0, 16);
    }
  }
}

void load_matrices(uint32_t (&to)[4], const void* row, bool transposed) {
  require_chunk(row);
  Offer own{};
  std::memcpy(own.cells, row, 16);
  const Offer* rows = exchange(own);
  uint16_t elements[8];
  for (int i = 0; i < 8; ++i) {
    const Element at = loaded_element(static_cast<int>(threadIdx.x) % kWarp, i, transposed);
    elements[i] = static_cast<uint16_t>(rows[at.row].cells[at.column / 2] >> at.column % 2 * 16);
  }
  std::memcpy(to, elements, sizeof to);
}

// It works only on its own arrays and on offers, so a sanitizer would only slow it.
[[gnu::no_sanitize("address", "thread", "alignment")]]
void mma(DType dtype, void* sums, const Offer& operands) {
  const Offer* offers = exchange(operands);
  const int per_cell = dtype == DType::int8 ? 4 : 2;
  for (int index = 0; index < 4; ++index) {
    const Element at = sum_element(static_cast<int>(threadIdx.x) % kWarp, index);
    double left[32]{};
    double right[32]{};
    for (int lane = 0; lane < kWarp; ++lane) {
      // A lane's elements all lie in two rows, or in one.
      for (int i = 0; lane / 4 == at.row % 8 && i < 4 * per_cell; ++i) {
        const Element held = left_element(lane, i, per_cell);
        if (held.row == at.row) left[held.column] = element_of(dtype, offers[lane].cells, i);
      }
      for (int i = 0; lane / 4 == at.column && i < 2 * per_cell; ++i) {
        right[right_element(lane, i, per_cell).column] =
            element_of(dtype, offers[lane].cells + 4, i);
      }
    }
    double dot = 0;
    for (int i = 0; i < 8 * per_cell; ++i) dot += left[i] * right[i];
    if (dtype == DType::int8) {
      static_cast<uint32_t*>(sums)[index] += static_cast<int32_t>(dot);
    } else {
      static_cast<float*>(sums)[index] += static_cast<float>(dot);
    }
  }
}

uint32_t round_to(DType dtype, float value) {
  uint16_t bits = 0;
  write_element({&bits, dtype, {}}, 0, value);
  return bits;
}

void run_grid(int blocks, int threads, int shared_bytes, FunctionRef<void()> kernel) {
  require(threads % kWarp == 0 && threads <= kMostThreads, "shim: a block has ", threads,
          " threads");
  const int64_t room = gpu_target().bytes_of("shared");
  require(shared_bytes <= room, "shim: a block asks for ", shared_bytes, " bytes of ", room);
  const int busy = std::min(blocks, kMultiprocessors);
  std::deque<Multiprocessor> homes;
  for (int i = 0; i < busy; ++i) homes.emplace_back(threads, shared_bytes);
  static Crew crew;
  crew.run(busy * threads, [&](int index) {
    threadIdx.x = index % threads;
    blockDim.x = threads;
    gridDim.x = blocks;
    for (int block = index / threads; block < blocks; block += busy) {
      self = {.home = &homes[index / threads], .copies = {}};
      blockIdx.x = block;
      kernel();
      require(self.copies.empty(), "shim: a thread ended with a copy in flight");
      sync_block();
    }
  });
}

}  // namespace tilery::shim

namespace tilery::gpu {

using shim::self;

std::byte* shared_memory() { return self.home->shared.data(); }

void copy_async(void* to, const void* base, int64_t offset, bool live) {
  const void* from = live ? static_cast<const std::byte*>(base) + offset : nullptr;
  shim::require_chunk(to);
  shim::require_chunk(from);
  std::memset(to, 0xff, 16);
  self.copies.push_back({to, from, self.commits});
}

void commit_copies() { ++self.commits; }

uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t choice) {
  require((choice & 0x8888) == 0, "shim: prmt was asked for a sign");
  const uint64_t bytes = uint64_t{high} << 32 | low;
  uint32_t picked = 0;
  for (int i = 0; i < 4; ++i) picked |= (bytes >> (choice >> 4 * i & 7) * 8 & 0xff) << 8 * i;
  return picked;
}

float widen(Float16 value) {
  return static_cast<float>(read_element({&value, DType::float16, {}}, 0));
}

}  // namespace tilery::gpu

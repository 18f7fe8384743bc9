#include "ggml/weights.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <deque>
#include <fstream>
#include <mutex>
#include <sstream>

#include "ggml/host.hpp"

namespace tilery::ggml {
namespace {

uintptr_t page_below(uintptr_t address) { return address - address % getpagesize(); }

// The pages of a mapped file would stay resident beside their packed copy. Dropping them loses
// nothing if the mapping is shared, and they stay in the page cache for the next start.
void drop_if_mapped(const void* first, size_t bytes) {
  const auto begin = reinterpret_cast<uintptr_t>(first);
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    uintptr_t low = 0;
    uintptr_t high = 0;
    char dash = 0;
    std::string rights;
    std::istringstream(line) >> std::hex >> low >> dash >> high >> rights;
    if (begin >= high) continue;
    if (low <= begin && begin + bytes <= high && rights == "r--s") {
      const uintptr_t before = begin - page_below(begin);
      madvise(const_cast<char*>(static_cast<const char*>(first)) - before, before + bytes,
              MADV_DONTNEED);
    }
    return;
  }
}

class Weight {
 public:
  explicit Weight(const Tensor& tensor) : tensor_(tensor) {}

  static Weight& of(const Tensor& tensor) { return *static_cast<Weight*>(owner_of(tensor).extra); }

  const LutWeights* packed() const { return packed_ ? &*packed_ : nullptr; }
  const Tensor& tensor() const { return tensor_; }

  // False if ggml must keep these bytes. A file may hold a scale that is not finite.
  bool pack(const void* blocks) {
    if (has_bytes_ || !can_pack(tensor_)) return false;
    try {
      packed_ =
          lut_from_gguf({blocks, DType::uint8, shape_in_bytes()}, host().name_of(tensor_.type));
    } catch (const std::exception&) {
      return false;
    }
    drop_if_mapped(blocks, host().bytes_of(&tensor_));
    return true;
  }

  // Several contexts may run one model at once.
  void restore() {
    const std::scoped_lock lock(mutex_);
    if (has_bytes_) return;
    const auto first = reinterpret_cast<uintptr_t>(tensor_.data);
    const uintptr_t before = first - page_below(first);
    if (mprotect(tensor_.data - before, before + host().bytes_of(&tensor_),
                 PROT_READ | PROT_WRITE) != 0)
      throw std::bad_alloc();
    if (packed_)
      lut_to_gguf(*packed_, host().name_of(tensor_.type),
                  {tensor_.data, DType::uint8, shape_in_bytes()});
    has_bytes_ = true;
  }

  // Before a write to some of its bytes.
  void unpack() {
    restore();
    packed_.reset();
  }

 private:
  Dims shape_in_bytes() const {
    const auto& shape = tensor_.shape;
    const int64_t row = tensor_.byte_strides[1];
    return shape[2] > 1 ? Dims{shape[2], shape[1], row} : Dims{shape[1], row};
  }

  const Tensor& tensor_;
  std::optional<LutWeights> packed_;
  std::mutex mutex_;
  bool has_bytes_ = false;
};

struct Reservation {
  void* first;
  size_t bytes;
  std::deque<Weight> weights{};
};

// A buffer's type and its owner's pointer follow its table, whose length depends on the version.
void** type_member_of(Buffer* buffer) {
  auto** member = reinterpret_cast<void**>(reinterpret_cast<BufferTable*>(buffer) + 1);
  while (*member != host().type_of(buffer)) ++member;
  return member;
}

Reservation& reservation_of(Buffer* buffer) {
  return *static_cast<Reservation*>(type_member_of(buffer)[1]);
}

void fill(Buffer* /*buffer*/, Tensor* tensor, uint8_t value, size_t offset, size_t bytes) {
  Weight::of(*tensor).unpack();
  std::memset(tensor->data + offset, value, bytes);
}

constexpr BufferTable kBufferTable{
    .free =
        [](Buffer* buffer) {
          const std::unique_ptr<Reservation> own(&reservation_of(buffer));
          munmap(own->first, own->bytes);
        },
    .base = [](Buffer* buffer) { return reservation_of(buffer).first; },
    .add_tensor =
        [](Buffer* buffer, Tensor* tensor) {
          if (tensor->viewed == nullptr)
            tensor->extra = &reservation_of(buffer).weights.emplace_back(*tensor);
          return kSuccess;
        },
    .fill = fill,
    .write =
        [](Buffer*, Tensor* tensor, const void* from, size_t offset, size_t bytes) {
          const bool is_whole = tensor->viewed == nullptr && bytes == host().bytes_of(tensor);
          if (is_whole && Weight::of(*tensor).pack(from)) return;
          Weight::of(*tensor).unpack();
          std::memcpy(tensor->data + offset, from, bytes);
        },
    .read =
        [](Buffer*, const Tensor* tensor, void* to, size_t offset, size_t bytes) {
          Weight::of(*tensor).restore();
          std::memcpy(to, tensor->data + offset, bytes);
        },
    .write_2d = nullptr,
    .read_2d = nullptr,
    .copy = nullptr,
    .clear =
        [](Buffer* buffer, uint8_t value) {
          for (Weight& weight : reservation_of(buffer).weights) {
            weight.unpack();
            std::memset(weight.tensor().data, value, host().bytes_of(&weight.tensor()));
          }
        }};

// The addresses cannot be read, so that a kernel which slips past us stops, and gives no wrong
// numbers.
Buffer* new_buffer(BufferType* type, size_t bytes) {
  void* first = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (first == MAP_FAILED) return nullptr;
  Buffer* buffer = host().wrap_memory(first, bytes);
  void** members = type_member_of(buffer);
  members[0] = type;
  members[1] = new Reservation{first, bytes};
  *reinterpret_cast<BufferTable*>(buffer) = kBufferTable;
  return buffer;
}

// The CPU's buffer type fills four entries of its table, which shows where this version has them:
// a name, an allocator, an alignment and, last, whether it is plain memory. Its device comes next.
std::array<void*, 24> make_buffer_type() {
  const auto* plain = reinterpret_cast<void* const*>(host().cpu_buffer_type());
  const auto filled_after = [&](size_t entry) {
    while (plain[++entry] == nullptr) {
    }
    return entry;
  };
  const size_t alignment = filled_after(1);
  std::array<void*, 24> own{reinterpret_cast<void*>(+[](BufferType*) { return "TILERY"; }),
                            reinterpret_cast<void*>(new_buffer)};
  own.at(alignment) = plain[alignment];
  own.at(filled_after(alignment) + 1) = host().find_device(kCpuDevice);
  return own;
}

}  // namespace

BufferType* weights_buffer_type() {
  static std::array only = make_buffer_type();
  return reinterpret_cast<BufferType*>(only.data());
}

bool is_in_weights_buffer(const Tensor& tensor) {
  Buffer* buffer = owner_of(tensor).buffer;
  return buffer != nullptr && host().type_of(buffer) == weights_buffer_type();
}

bool can_pack(const Tensor& weight) {
  const std::vector<std::string_view> types = lut_gguf_types();
  return weight.shape[3] == 1 && host().bytes_of(&weight) > 0 &&
         std::ranges::find(types, host().name_of(weight.type)) != types.end();
}

const LutWeights* packed_weights(const Tensor& tensor) {
  return tensor.viewed == nullptr && is_in_weights_buffer(tensor) ? Weight::of(tensor).packed()
                                                                  : nullptr;
}

void restore_bytes(const Tensor& tensor) {
  if (is_in_weights_buffer(tensor)) Weight::of(tensor).restore();
}

}  // namespace tilery::ggml

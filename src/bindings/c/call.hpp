// The border between C and C++: arguments come in checked, and no exception goes out.
#pragma once

#include "base/checks.hpp"
#include "base/parallel.hpp"
#include "tilery/plan.hpp"
#include "tilery/tilery.h"

struct TileryTarget {
  tilery::Target value;
};

struct TileryPlan {
  tilery::Plan value;
};

struct TileryTiling {
  tilery::Tiling value;
};

struct TileryFindings {
  std::vector<tilery::Finding> value;
};

namespace tilery::c {

int64_t code_of(DType dtype);
int64_t code_of_device(int device);

// Reads the arguments of one C call. Nothing allocates unless it fails, or returns a Target.
class Call : public Checks {
 public:
  explicit Call(std::string_view op) : Checks(op, Devices::cpu_or_gpu) {}

  template <class T>
  T& at(std::string_view name, T* pointer) const {
    if (pointer == nullptr) fail(name, " is null");
    return *pointer;
  }

  // These two copy a struct that the caller may know from an earlier release, or a later one.
  template <class Struct>
  Struct read(std::string_view name, const Struct* from) const {
    Struct own{};
    read_struct(name, from, &own, sizeof own);
    return own;
  }
  template <class Struct>
  void write(Struct* info, const Struct& own) const {
    write_struct(info, &own, sizeof own);
  }

  template <class T>
  std::span<const T> list(std::string_view name, const T* first, int64_t count) const {
    check_list(name, first == nullptr, count);
    return {first, static_cast<size_t>(count)};
  }

  std::string_view text(std::string_view name, const char* text) const { return &at(name, text); }
  // An index into one of a handle's lists.
  template <class List>
  auto& item(const List& list, int64_t index) const {
    in_range("index", index, 0, std::ssize(list) - 1);
    return *std::next(list.begin(), index);
  }

  DType dtype_of(std::string_view name, int64_t code) const;
  int device_of(std::string_view name, int64_t code) const;
  MutableTensorView tensor(std::string_view name, const TileryTensor* tensor) const;
  std::optional<MutableTensorView> optional(std::string_view name,
                                            const TileryTensor* tensor) const;

 private:
  size_t size_of_struct(std::string_view name, const void* theirs) const;
  void read_struct(std::string_view name, const void* from, void* own, size_t own_size) const;
  void write_struct(void* to, const void* own, size_t own_size) const;
  void check_list(std::string_view name, bool is_null, int64_t count) const;
};

// For the names that are views of literals, and so end in a zero.
// NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage)
inline const char* literal(std::string_view name) { return name.empty() ? "" : name.data(); }

// A tensor's dtype and shape, with no data.
TileryTensor form_of(DType dtype, const Dims& shape);

inline Target target_or_host(const TileryTarget* target) {
  return target != nullptr ? target->value : host_target();
}

// Turns whatever `body` throws into a status and this thread's last error.
TileryStatus guarded(std::string_view op, FunctionRef<void(const Call&)> body) noexcept;

// The same, for a call whose result becomes a new handle.
template <class Handle, class Make>
TileryStatus create(std::string_view op, Handle** handle, const Make& make) {
  return guarded(op, [&](const Call& call) {
    call.at("the place for the result", handle) = nullptr;
    *handle = new Handle{make(call)};
  });
}

}  // namespace tilery::c

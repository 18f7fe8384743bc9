// Tiling structs that are declared with macros, and so know their own fields.
#pragma once

#include <algorithm>
#include <type_traits>

#include "tilery_cann/host/registry.hpp"
#include "tilery_cann/records.hpp"

namespace optiling {

class TilingDef {
 public:
  struct Member {
    const char* name;
    char kind;       // 'i', 'u', 'f' or 'b' for a number; 's' for a nested TilingDef.
    size_t size;     // Of one element.
    size_t count;    // 0 for a scalar.
    ptrdiff_t home;  // Where the object keeps it, from the object's own address.
    size_t offset;   // Where it lies in the bytes.
  };

  explicit TilingDef(const char* name);
  TilingDef(const TilingDef& other);
  TilingDef& operator=(const TilingDef& other);
  ~TilingDef();

  // With a buffer from SetDataPtr, this saves the fields there too: every tiling ends by asking it.
  size_t GetDataSize() const;
  void SetDataPtr(void* buffer) { buffer_ = buffer; }
  void SaveToBuffer(void* buffer, size_t room) const;

  size_t padded_size() const { return (end_ + 7) / 8 * 8; }
  const TilingDef& nested(const Member& member) const;

  const char* class_name_;
  std::vector<Member> members_;

 protected:
  template <class T>
  bool tilery_add(const char* name, const T* home, size_t count) {
    if constexpr (std::is_base_of_v<TilingDef, T>) {
      return add(name, 's', home->padded_size(), 0, static_cast<const TilingDef*>(home));
    }
    const char integer = std::is_same_v<T, bool> ? 'b' : std::is_signed_v<T> ? 'i' : 'u';
    return add(name, std::is_floating_point_v<T> ? 'f' : integer, sizeof(T), count, home);
  }

  template <class T, class Value>
  static void tilery_set(const char* name, T& field, Value value) {
    field = static_cast<T>(value);
    if constexpr (std::is_integral_v<T> && std::is_integral_v<Value>) {
      if (static_cast<Value>(field) != value) note_narrowed(name, value, field);
    }
  }

 private:
  bool add(const char* name, char kind, size_t size, size_t count, const void* home);
  void write(char* bytes) const;
  static void note_narrowed(const char* name, long double given, long double kept);

  void* buffer_ = nullptr;
  size_t end_ = 0;
};

}  // namespace optiling

namespace tilery::cann {

bool add_tiling_class(const char* op, const optiling::TilingDef& example);

}  // namespace tilery::cann

#define BEGIN_TILING_DATA_DEF(Name)           \
  class Name : public ::optiling::TilingDef { \
   public:                                    \
    Name() : TilingDef(#Name) {}

#define TILING_DATA_FIELD_DEF(type, name)              \
  type name##_{};                                      \
  bool name##_added_ = tilery_add(#name, &name##_, 0); \
  type get_##name() const { return name##_; }          \
  template <class Value = type>                        \
  void set_##name(Value tilery_value) {                \
    tilery_set(#name, name##_, tilery_value);          \
  }

#define TILING_DATA_FIELD_DEF_ARR(type, count, name)      \
  mutable type name##_[count] = {};                       \
  bool name##_added_ = tilery_add(#name, name##_, count); \
  type* get_##name() const { return name##_; }            \
  void set_##name(const type* tilery_values) { std::copy_n(tilery_values, count, name##_); }

#define TILING_DATA_FIELD_DEF_STRUCT(Type, name) \
  Type name;                                     \
  bool name##_added_ = tilery_add(#name, &name, 0);

#define END_TILING_DATA_DEF \
  }                         \
  ;

#define REGISTER_TILING_DATA_CLASS(op, Name)              \
  [[maybe_unused]] static const bool TILERY_CANN_UNIQUE = \
      ::tilery::cann::add_tiling_class(#op, Name());

namespace optiling {

#define TILERY_CANN_MACRO_FIELD(name) TILING_DATA_FIELD_DEF(int32_t, name)
BEGIN_TILING_DATA_DEF(TCubeTiling)
TILERY_CANN_EACH_CUBE_FIELD(TILERY_CANN_MACRO_FIELD)
END_TILING_DATA_DEF

}  // namespace optiling

namespace matmul_tiling {

enum class MatrixTraverse { NOSET = 0, FIRSTM = 1, FIRSTN = 2 };

}  // namespace matmul_tiling

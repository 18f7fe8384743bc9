// Tiling keys that are made of a kernel's template arguments.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <vector>

namespace tilery::cann {

struct KeyValue {
  template <class T>
  KeyValue(T any) : value(static_cast<uint64_t>(any)) {}

  uint64_t value;
};

// One template parameter's bits in the key.
struct KeyField {
  explicit KeyField(int width, bool names_type = false) : bits(width), is_type(names_type) {}
  KeyField(int width, int mode, std::initializer_list<KeyValue> numbers);

  int bits;
  bool is_type = false;          // The kernel gets the C++ type of this dtype.
  std::vector<uint64_t> values;  // If there are any, the key holds a position among them.
};

using KeyLayout = std::vector<KeyField>;

const KeyLayout& declare_key(const char* op, std::initializer_list<KeyField> fields);
uint64_t pack_key(const KeyLayout& layout, std::initializer_list<KeyValue> arguments);

}  // namespace tilery::cann

#define ASCENDC_TPL_1_BW 1
#define ASCENDC_TPL_2_BW 2
#define ASCENDC_TPL_4_BW 4
#define ASCENDC_TPL_8_BW 8
#define ASCENDC_TPL_UI_RANGE 0
#define ASCENDC_TPL_UI_LIST 1
#define ASCENDC_TPL_UI_MIX 2

#define ASCENDC_TPL_BOOL_DECL(...) ::tilery::cann::KeyField(1)
#define ASCENDC_TPL_DTYPE_DECL(...) ::tilery::cann::KeyField(8)
#define ASCENDC_TPL_DATATYPE_DECL(...) ::tilery::cann::KeyField(8, true)
#define ASCENDC_TPL_FORMAT_DECL(...) ::tilery::cann::KeyField(8)
#define ASCENDC_TPL_KERNEL_TYPE_DECL(...) ::tilery::cann::KeyField(8)
#define ASCENDC_TPL_UINT_DECL(name, bits, mode, ...) \
  ::tilery::cann::KeyField(bits, mode, {__VA_ARGS__})

#define ASCENDC_TPL_ARGS_DECL(op, ...) \
  static const auto& tilery_key_layout = ::tilery::cann::declare_key(#op, {__VA_ARGS__});
#define ASCENDC_TPL_SEL(...)
#define GET_TPL_TILING_KEY(...) ::tilery::cann::pack_key(tilery_key_layout, {__VA_ARGS__})
#define ASCENDC_TPL_SEL_PARAM(context, ...) (context)->SetTilingKey(GET_TPL_TILING_KEY(__VA_ARGS__))

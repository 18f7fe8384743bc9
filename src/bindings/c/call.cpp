#include "bindings/c/call.hpp"

#include <cstring>

#include "base/elements.hpp"
#include "base/memory.hpp"
#include "version.hpp"

namespace tilery::c {
namespace {

static_assert(TILERY_BOOL == 1 + static_cast<int>(DType::boolean) &&
              TILERY_FLOAT64 == 1 + static_cast<int>(DType::float64));
static_assert(TILERY_MAX_RANK == Dims::kMaxRank);
static_assert(TILERY_MAX_RANK == kMaxAxes);

// Far more than any struct will need, so that a size which was never set is seldom believed.
constexpr size_t kMaxStructBytes = 4096;
constexpr int64_t kMaxGpuIndex = 0xffff;

bool is_dtype(int64_t code) { return code >= TILERY_BOOL && code <= TILERY_FLOAT64; }
DType dtype_with(int64_t code) { return static_cast<DType>(code - TILERY_BOOL); }

thread_local const char* last_error = "";

TileryStatus note_failure(TileryStatus status, std::string_view op, const char* text) noexcept {
  thread_local std::string kept;
  try {
    kept = op.empty() ? text : concat(op, ": ", text);
    last_error = kept.c_str();
  } catch (const std::bad_alloc&) {
    last_error = "memory: there is none left, even for the text of an error";
  }
  return status;
}

}  // namespace

int64_t code_of(DType dtype) { return TILERY_BOOL + static_cast<int64_t>(dtype); }
int64_t code_of_device(int device) { return device == kOnHost ? TILERY_CPU : TILERY_CUDA(device); }

TileryTensor form_of(DType dtype, const Dims& shape) {
  TileryTensor form{};
  form.dtype = code_of(dtype);
  form.rank = shape.size();
  std::ranges::copy(shape, form.shape);
  return form;
}

DType Call::dtype_of(std::string_view name, int64_t code) const {
  require(is_dtype(code), name, " has dtype ", code,
          ", but must have one of TILERY_BOOL to TILERY_FLOAT64");
  return dtype_with(code);
}

int Call::device_of(std::string_view name, int64_t code) const {
  if (code == TILERY_CPU) return kOnHost;
  require(code >= TILERY_CUDA(0) && code <= TILERY_CUDA(kMaxGpuIndex), name, " has device ", code,
          ", but must have TILERY_CPU or TILERY_CUDA(index)");
  return static_cast<int>(code - TILERY_CUDA(0));
}

MutableTensorView Call::tensor(std::string_view name, const TileryTensor* tensor) const {
  const TileryTensor& given = at(name, tensor);
  require(given.rank >= 0 && given.rank <= TILERY_MAX_RANK, name, " has rank ", given.rank,
          ", but must have 0 to ", TILERY_MAX_RANK);
  MutableTensorView view(given.data, dtype_of(name, given.dtype),
                         Dims(std::span(given.shape, given.rank)));
  if (given.strides != nullptr) view.strides = Dims(std::span(given.strides, given.rank));
  view.device = device_of(name, given.device);
  if (view.data == nullptr && element_count(view.shape) == 0) {
    // Its rows, which hold nothing, are still stepped through; and that is undefined from null.
    static int64_t nothing = 0;
    view.data = &nothing;
    for (int axis = 0; axis < view.rank(); ++axis) view.strides[axis] = 0;
  }
  return view;
}

std::optional<MutableTensorView> Call::optional(std::string_view name,
                                                const TileryTensor* tensor) const {
  if (tensor == nullptr) return std::nullopt;
  return this->tensor(name, tensor);
}

// Every member is a whole number of words, so no struct has padding for a later member to lie in.
size_t Call::size_of_struct(std::string_view name, const void* theirs) const {
  const size_t size = at(name, static_cast<const size_t*>(theirs));
  require(size >= sizeof size && size <= kMaxStructBytes && size % sizeof size == 0, name,
          " has struct_size ", size, "; set it to the struct's sizeof");
  return size;
}

void Call::read_struct(std::string_view name, const void* from, void* own, size_t own_size) const {
  const size_t size = size_of_struct(name, from);
  const size_t known = std::min(size, own_size);
  const auto* bytes = static_cast<const char*>(from);
  require(std::all_of(bytes + known, bytes + size, [](char byte) { return byte == 0; }), name,
          " sets a member that is newer than this library, which is version ", tilery_version());
  std::memcpy(own, from, known);
}

void Call::write_struct(void* to, const void* own, size_t own_size) const {
  const size_t size = size_of_struct("info", to);
  std::memset(to, 0, size);
  std::memcpy(to, own, std::min(size, own_size));
  std::memcpy(to, &size, sizeof size);
}

void Call::check_list(std::string_view name, bool is_null, int64_t count) const {
  require(count >= 0 && count <= kInt32Max, name, " has ", count,
          " entries, but must have 0 to 2^31 - 1");
  require(!is_null || count == 0, name, " is null");
}

TileryStatus guarded(std::string_view op, FunctionRef<void(const Call&)> body) noexcept {
  try {
    body(Call(op));
    return TILERY_OK;
  } catch (const OutOfMemory& error) {
    return note_failure(TILERY_OUT_OF_MEMORY, {}, error.what());
  } catch (const Error& error) {
    return note_failure(TILERY_REFUSED, {}, error.what());
  } catch (const std::bad_alloc&) {
    return note_failure(TILERY_OUT_OF_MEMORY, op, "cannot allocate the memory that it needs");
  } catch (const std::exception& error) {
    return note_failure(TILERY_UNEXPECTED, op, error.what());
  } catch (...) {
    return note_failure(TILERY_UNEXPECTED, op, "an exception of an unknown type was thrown");
  }
}

}  // namespace tilery::c

const char* tilery_last_error() { return tilery::c::last_error; }
const char* tilery_version() { return TILERY_VERSION; }

int64_t tilery_dtype_size(int64_t dtype) {
  return tilery::c::is_dtype(dtype) ? size_of(tilery::c::dtype_with(dtype)) : 0;
}

const char* tilery_dtype_name(int64_t dtype) {
  using namespace tilery::c;
  return is_dtype(dtype) ? literal(name_of(dtype_with(dtype))) : nullptr;
}

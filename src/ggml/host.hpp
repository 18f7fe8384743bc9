// The ggml that this process has loaded: its public functions, and the numbers that it gives
// things.
#pragma once

#include <string>
#include <string_view>

#include "ggml/abi.hpp"

namespace tilery::ggml {

struct Host {
  // Throws an Error that says why this ggml cannot be served.
  explicit Host(void* library);

  // GGUF's name for a type, such as "Q4_K".
  std::string name_of(Type type) const;

  const char* (*type_name)(Type);
  size_t (*bytes_of)(const Tensor*);
  int (*node_count)(Graph*);
  Tensor* (*node)(Graph*, int index);
  Device* (*find_device)(int type);
  Registry* (*registry_of)(Device*);
  BufferType* (*cpu_buffer_type)();
  const char* (*buffer_type_name)(BufferType*);
  Buffer* (*wrap_memory)(void* first, size_t bytes);
  BufferType* (*type_of)(Buffer*);
  TensorPool* (*new_pool)(PoolOptions);
  void (*free_pool)(TensorPool*);
  Tensor* (*new_custom_node)(TensorPool*, Type, int64_t, int64_t, int64_t, int64_t, Tensor** inputs,
                             int input_count, CustomOp, int threads, void* user);

  Op leaf;
  Op copy;
  Op matmul;
  Op expert_matmul;
  Op attention;
  std::array<Op, 4> views;
};

// The first call must give the library.
const Host& host(void* library = nullptr);

template <class SomeTensor>
SomeTensor& owner_of(SomeTensor& tensor) {
  return tensor.viewed != nullptr ? *tensor.viewed : tensor;
}

// Whether a later ggml has given an operator no input beyond the first `count`, which we know.
bool has_only_inputs(const Tensor& node, size_t count);

}  // namespace tilery::ggml

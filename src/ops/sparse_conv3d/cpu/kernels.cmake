tilery_add_kernel(${CMAKE_CURRENT_LIST_DIR}/map_kernels.cpp)
tilery_add_kernel(${CMAKE_CURRENT_LIST_DIR}/conv_kernels.cpp avx512bf16 neonbf16)
tilery_add_kernel(${CMAKE_CURRENT_LIST_DIR}/weight_grad_kernels.cpp)

tilery_add_kernel(${CMAKE_CURRENT_LIST_DIR}/kernels.cpp avx512bf16 neonbf16)
tilery_add_kernel(${CMAKE_CURRENT_LIST_DIR}/row_kernels.cpp)

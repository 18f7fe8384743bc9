tilery_add_kernel(${CMAKE_CURRENT_LIST_DIR}/kernels.cpp)
tilery_add_kernel(${CMAKE_CURRENT_LIST_DIR}/grad_kernels.cpp)

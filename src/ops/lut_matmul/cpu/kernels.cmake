tilery_add_kernel(${CMAKE_CURRENT_LIST_DIR}/kernels.cpp avx512vnni neondot neoni8mm)
tilery_add_kernel(${CMAKE_CURRENT_LIST_DIR}/linear_kernels.cpp avx512vnni neondot neoni8mm)
tilery_add_kernel(${CMAKE_CURRENT_LIST_DIR}/fit_kernels.cpp)

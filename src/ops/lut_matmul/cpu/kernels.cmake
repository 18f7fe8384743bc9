tilery_add_kernel(${CMAKE_CURRENT_LIST_DIR}/kernels.cpp avxvnni avx512vnni neondot neoni8mm)
tilery_add_kernel(${CMAKE_CURRENT_LIST_DIR}/linear_kernels.cpp avxvnni avx512vnni neondot neoni8mm)
tilery_add_kernel(${CMAKE_CURRENT_LIST_DIR}/fit_kernels.cpp)
tilery_add_kernel(${CMAKE_CURRENT_LIST_DIR}/../experts/cpu/kernels.cpp)

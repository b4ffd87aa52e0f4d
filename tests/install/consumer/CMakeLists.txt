# A user's project, which test_install.sh builds against an installed prefix.
cmake_minimum_required(VERSION 3.17)
project(consumer C)

find_package(umarena ${WANTED_VERSION} REQUIRED)
find_package(umarena REQUIRED) # as a second dependency would

add_executable(plain ../../interface/uses_header.c)
target_link_libraries(plain umarena::umarena)
add_executable(redirected ../../redirect/family.c)
target_link_libraries(redirected umarena::malloc)

if(CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
  add_executable(with_kernel ../../redirect/both_sides.cu)
  target_link_libraries(with_kernel umarena::malloc)
  add_executable(kernel_malloc EXCLUDE_FROM_ALL ../../../examples/kernel_malloc.cu)
  target_link_libraries(kernel_malloc umarena::kernel_malloc)
endif()

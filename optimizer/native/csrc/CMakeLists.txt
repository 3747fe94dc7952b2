cmake_minimum_required(VERSION 3.20)
project(fusewright_ops LANGUAGES CXX)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

add_library(fusewright_ops MODULE
  library.cc
  kernels/dispatch.cc
  kernels/patches.cc
  kernels/plain.cc
  kernels/product.cc
  ops/conv.cc
  ops/epilogue_pass.cc
  ops/layer.cc
  ops/matmul.cc
  ops/pooling.cc
  ops/quantize.cc
  ops/window.cc
  runtime/node.cc
)
target_include_directories(fusewright_ops PRIVATE .)
target_compile_features(fusewright_ops PRIVATE cxx_std_17)
set_target_properties(fusewright_ops PROPERTIES
  SUFFIX .so CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)

# A contracted multiply-add rounds once, not twice, so instruction sets would differ in the last bit.
target_compile_options(fusewright_ops PRIVATE
  -ffp-contract=off -fno-trapping-math -Wall -Wextra -Wshadow -Werror)

# The library travels to other machines, so only a file that dispatch guards gets wider flags.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  target_sources(fusewright_ops PRIVATE kernels/avx2.cc kernels/avx2_packing.cc)
  set_source_files_properties(kernels/avx2.cc PROPERTIES COMPILE_OPTIONS -mavx2)
  target_compile_definitions(fusewright_ops PRIVATE FUSEWRIGHT_X86)
endif()

if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  # nodelete: the runtime's threads hold our scratch buffers for longer than a session lives.
  target_link_options(fusewright_ops PRIVATE -static-libstdc++ -static-libgcc
    LINKER:--gc-sections
    LINKER:-z,nodelete LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
endif()

install(TARGETS fusewright_ops LIBRARY DESTINATION optimizer/native)

# Checks the kernels alone, without ONNX Runtime or Python. .ci/check-kernels builds and runs it.
cmake_minimum_required(VERSION 3.18)
project(kernel_check CXX)

set(KERNELS ${CMAKE_CURRENT_SOURCE_DIR}/../../../../optimizer/native/csrc/kernels
  CACHE PATH "The kernels to check")
option(EMULATE_X86 "Build the x86 instruction sets with SIMDe, in place of the host's own" OFF)

if(EMULATE_X86)
  set(CMAKE_SYSTEM_PROCESSOR unknown)  # So the kernels add no set, and no flags for one.
endif()
add_subdirectory(${KERNELS} kernels)

if(EMULATE_X86)
  set(sources avx2.cc avx2_packing.cc avx_vnni.cc avx512_vnni.cc)
  list(APPEND sources language/avx2.cc language/avx_vnni.cc language/avx512_vnni.cc)
  list(TRANSFORM sources PREPEND ${KERNELS}/)
  target_sources(fusewright_kernels PRIVATE ${sources})
  target_compile_definitions(fusewright_kernels PRIVATE
    FUSEWRIGHT_AVX2 FUSEWRIGHT_AVX_VNNI FUSEWRIGHT_AVX512_VNNI)
  # Its headers take the place of the compiler's.
  target_include_directories(fusewright_kernels BEFORE PRIVATE emulation)
  # Vectors wider than the host's are passed in memory, but only within one file.
  target_compile_options(fusewright_kernels PRIVATE -Wno-psabi)
endif()

find_package(Threads REQUIRED)
add_executable(kernel_check
  attention.cc depthwise.cc epilogues.cc guarded.cc harness.cc layer.cc main.cc pooling.cc
  products.cc recipe.cc recurrence.cc rows.cc winograd.cc)
target_sources(kernel_check PRIVATE block_layers.cc cached_attention.cc)
target_link_libraries(kernel_check PRIVATE fusewright_kernels Threads::Threads)

# The whole library, on a stand-in for the runtime. It is only of use under the sanitizers.
file(GLOB library CONFIGURE_DEPENDS
  ${KERNELS}/../library.cc ${KERNELS}/../ops/*.cc ${KERNELS}/../runtime/*.cc)
add_executable(op_fuzz EXCLUDE_FROM_ALL fuzz/cases.cc fuzz/host.cc fuzz/main.cc ${library})
target_link_libraries(op_fuzz PRIVATE fusewright_kernels Threads::Threads)

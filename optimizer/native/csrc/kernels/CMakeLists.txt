# The kernels know nothing of ONNX Runtime, so their tests build them alone, for any architecture.
include(CheckCXXSourceCompiles)

add_library(fusewright_kernels STATIC
  attention.cc attention_head.cc byte_depthwise.cc byte_winograd.cc depthwise.cc dispatch.cc
  elementwise.cc packed.cc packing.cc patches.cc plain.cc pooling.cc product.cc
  quantize.cc recurrence.cc rounded_product.cc schedule.cc scratch.cc winograd.cc
  language/block_layer.cc language/block_matrix.cc language/cached_attention.cc language/plain.cc)
target_include_directories(fusewright_kernels PUBLIC ..)
target_compile_features(fusewright_kernels PUBLIC cxx_std_17)
set_target_properties(fusewright_kernels PROPERTIES
  POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)

# A contracted multiply-add rounds once, not twice, so instruction sets would differ in the last bit.
target_compile_options(fusewright_kernels PUBLIC
  -ffp-contract=off -fno-trapping-math -fno-math-errno -Wall -Wextra -Wshadow -Werror)

# The library travels to other machines, so only a file that dispatch guards gets wider flags.
# The set is left out unless the compiler knows the flags, and the assembler the instruction.
function(add_instruction_set name instruction)
  string(TOUPPER FUSEWRIGHT_${name} macro)
  list(JOIN ARGN " " CMAKE_REQUIRED_FLAGS)
  check_cxx_source_compiles("int main() { __asm__(\"${instruction}\"); }" ${macro})
  if(${macro})
    target_sources(fusewright_kernels PRIVATE ${name}.cc language/${name}.cc)
    set_source_files_properties(${name}.cc language/${name}.cc PROPERTIES COMPILE_OPTIONS "${ARGN}")
    target_compile_definitions(fusewright_kernels PRIVATE ${macro})
  endif()
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  add_instruction_set(avx2 "vpmaddubsw %ymm0, %ymm0, %ymm0" -mavx2 -mfma)
  if(FUSEWRIGHT_AVX2)
    target_sources(fusewright_kernels PRIVATE avx2_packing.cc)
    # GCC would otherwise spill a blockwise tile's sums, which costs it an eighth.
    set_property(SOURCE language/avx2.cc APPEND PROPERTY COMPILE_OPTIONS
      $<$<CXX_COMPILER_ID:GNU>:-fno-tree-coalesce-vars>)
    add_instruction_set(avx_vnni "{vex} vpdpbusd %ymm0, %ymm0, %ymm0" -mavx2 -mfma -mavxvnni)
    add_instruction_set(avx512_vnni "vpdpbusd %zmm0, %zmm0, %zmm0"
      -mavx512bw -mavx512dq -mavx512vl -mavx512vnni -mfma)
  endif()
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|ARM64|arm64)$")
  add_instruction_set(neon "smlal v0.4s, v0.4h, v0.h[0]")
  if(FUSEWRIGHT_NEON)
    add_instruction_set(neon_dot "sdot v0.4s, v0.16b, v0.4b[0]" -march=armv8.2-a+dotprod)
  endif()
endif()

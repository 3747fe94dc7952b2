cmake_minimum_required(VERSION 3.20)
project(fusewright_ops LANGUAGES CXX)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

add_subdirectory(kernels)

file(GLOB sources CONFIGURE_DEPENDS library.cc old_glibc.cc ops/*.cc runtime/*.cc)
add_library(fusewright_ops MODULE ${sources})
target_link_libraries(fusewright_ops PRIVATE fusewright_kernels)
set_target_properties(fusewright_ops PROPERTIES
  SUFFIX .so CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)

if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  # nodelete: the runtime's threads hold our scratch buffers for longer than a session lives.
  target_link_options(fusewright_ops PRIVATE -static-libstdc++ -static-libgcc
    LINKER:--gc-sections
    LINKER:-z,nodelete LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
endif()

install(TARGETS fusewright_ops LIBRARY DESTINATION fusewright/optimizer/native)

if(FUSEWRIGHT_PLATFORMS)
  include(platforms.cmake)
endif()

# libckpt for add_subdirectory() and FetchContent: libckpt::libckpt (shared) and libckpt::static.
# The command, the other bindings, the tests and installing are meson's.
cmake_minimum_required(VERSION 3.19)
project(libckpt LANGUAGES C)

include(lib/cmake/dependencies.cmake)
include(lib/cmake/prefix.cmake)
include(lib/cmake/sources.cmake)

find_path(libckpt_jansson_INCLUDE_DIR jansson.h)
find_path(libckpt_zlib_INCLUDE_DIR zlib.h)
find_path(libckpt_curl_INCLUDE_DIR curl/urlapi.h) # which came with 7.62
mark_as_advanced(libckpt_jansson_INCLUDE_DIR libckpt_zlib_INCLUDE_DIR libckpt_curl_INCLUDE_DIR)
string(COMPARE NOTEQUAL "${libckpt_curl_INCLUDE_DIR}" libckpt_curl_INCLUDE_DIR-NOTFOUND has_curl)
option(CKPT_S3 "s3:// (needs the headers of libcurl, which is loaded on first use)" ${has_curl})

set(needed jansson zlib)
if(CKPT_S3)
  list(APPEND needed curl)
endif()
set(includes "")
foreach(name ${needed})
  if(NOT libckpt_${name}_INCLUDE_DIR)
    message(FATAL_ERROR "libckpt needs the headers of ${name}: install its development package, "
                        "or add its prefix to CMAKE_PREFIX_PATH")
  endif()
  list(APPEND includes "${libckpt_${name}_INCLUDE_DIR}")
endforeach()

set(lib "${PROJECT_SOURCE_DIR}/lib")
set(prefix_header "${PROJECT_BINARY_DIR}/internal_prefix.h")
_libckpt_list_sources("${lib}" ${CKPT_S3} sources)
_libckpt_write_prefix_header("${lib}" "${prefix_header}")
_libckpt_find_libraries(libraries drop_unused)

add_library(ckpt-objects OBJECT ${sources})
target_include_directories(ckpt-objects BEFORE PRIVATE include lib)
target_include_directories(ckpt-objects SYSTEM PRIVATE ${includes})
target_compile_definitions(ckpt-objects PRIVATE _GNU_SOURCE _FILE_OFFSET_BITS=64)
# A trainer's -Ofast would lose the NaNs that tell of a diverged run. Without the first
# flag, clang warns of the second.
target_compile_options(ckpt-objects PRIVATE
  -ffp-contract=off -fno-fast-math -pthread -ffunction-sections -fdata-sections
  "-include${prefix_header}")
set_target_properties(ckpt-objects PROPERTIES
  C_STANDARD 11
  C_EXTENSIONS OFF
  C_VISIBILITY_PRESET hidden
  POSITION_INDEPENDENT_CODE ON
  UNITY_BUILD OFF)

add_library(ckpt-static STATIC $<TARGET_OBJECTS:ckpt-objects>)
target_link_options(ckpt-static INTERFACE ${drop_unused})

add_library(ckpt-shared SHARED $<TARGET_OBJECTS:ckpt-objects>)
file(STRINGS lib/meson.build abi_version REGEX "^abi_version = ")
string(REGEX MATCH "([0-9]+)[0-9.]+" abi_version "${abi_version}")
set_target_properties(ckpt-shared PROPERTIES VERSION ${abi_version} SOVERSION ${CMAKE_MATCH_1})
target_link_options(ckpt-shared PRIVATE -fno-fast-math)
if(NOT APPLE)
  target_link_options(ckpt-shared PRIVATE "LINKER:--version-script=${lib}/libckpt.map")
  set_target_properties(ckpt-shared PROPERTIES LINK_DEPENDS "${lib}/libckpt.map")
endif()

foreach(target ckpt-static ckpt-shared)
  target_include_directories(${target} INTERFACE include bindings/cpp)
  target_link_libraries(${target} PRIVATE ${libraries})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ckpt)
endforeach()
add_library(libckpt::static ALIAS ckpt-static)
add_library(libckpt::libckpt ALIAS ckpt-shared)

# A parent builds only what it links.
if(NOT CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
  set_target_properties(ckpt-objects ckpt-static ckpt-shared PROPERTIES EXCLUDE_FROM_ALL ON)
endif()

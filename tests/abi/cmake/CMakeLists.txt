# A user's project, which finds an installed libckpt of version VERSION.
cmake_minimum_required(VERSION 3.19)
project(consumer C)

foreach(unsuitable 999 0.9 0.0.1...0.0.2 0.0.1...<${VERSION})
  find_package(libckpt ${unsuitable} QUIET)
  if(libckpt_FOUND)
    message(FATAL_ERROR "libckpt ${libckpt_VERSION} passes for ${unsuitable}")
  endif()
endforeach()
find_package(libckpt 1 REQUIRED)
find_package(libckpt 0.9...<2 REQUIRED)
find_package(libckpt ${VERSION} EXACT REQUIRED)

add_executable(shared ../consumer.c)
target_link_libraries(shared libckpt::libckpt)
add_executable(static ../consumer.c)
target_link_libraries(static libckpt::static)

/**
 * @file libckpt.hpp
 * @brief libckpt for C++17: handles that free themselves, and exceptions.
 *
 * Each function does what the function of libckpt.h that it names does, and takes that header's
 * constants. For the rest of the C API, use ckpt::call() with ckpt::Handle::get().
 */
#ifndef LIBCKPT_HPP
#define LIBCKPT_HPP

#include <libckpt/dict.hpp>
#include <libckpt/handle.hpp>
#include <libckpt/reader.hpp>
#include <libckpt/run.hpp>
#include <libckpt/sweep.hpp>

#endif

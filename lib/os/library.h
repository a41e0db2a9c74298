/* Loading a shared library. It is inline, so that a build that loads none needs no libdl. */
#pragma once

#include <dlfcn.h>

/* The file of a library, from string literals for its name and its ABI's version. */
#ifdef __APPLE__
#define OS_LIBRARY_FILE(name, version) ("lib" name "." version ".dylib")
#else
#define OS_LIBRARY_FILE(name, version) ("lib" name ".so." version)
#endif

/* NULL on failure. A library stays loaded, and adds no names to the program's. */
static inline void *os_library_open(const char *file)
{
    return dlopen(file, RTLD_NOW | RTLD_LOCAL);
}

/* NULL if it has no such symbol. */
static inline void *os_library_find(void *library, const char *symbol)
{
    return dlsym(library, symbol);
}

/* Why the thread's last call of these failed; NULL if none has. */
static inline const char *os_library_failure(void)
{
    return dlerror();
}

/* Saving, loading and verifying whole files. */
#pragma once

#include "call.h"

/* save_file, load_file, save, load, verify, safe_open and restore */
extern const luaL_Reg lk_file_functions[];

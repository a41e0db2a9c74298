/* The config.json of a Hugging Face model. */
#pragma once

#include "base/text.h"

#define MODEL_CONFIG_NAME "config.json"

/*
 * Adds the config in `bytes` to `edited`, with `dtype` (F64, F32, F16 or BF16) in each "dtype" and
 * "torch_dtype", at any depth, that names one of those four. Every other byte stays as it is.
 */
void model_config_set_dtype(const char *bytes, size_t length, ckpt_dtype dtype,
                            struct text *edited);

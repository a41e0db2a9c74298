/* The stores that come with the library. */
#pragma once

#include "libckpt/store.h"

extern const ckpt_store folder_store; /* file:// */

/* s3://. In a build without that feature, each verb fails and says so. */
extern const ckpt_store s3_store;

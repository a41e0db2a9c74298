/* s3:// in a build without that feature. */
#include "base/error.h"
#include "store/builtin.h"

static ckpt_status refuse(void *context, const ckpt_store_request *request, ckpt_error *err)
{
    (void)context;
    return error_set(err, CKPT_INVALID,
                     "%s: this libckpt was built without S3; build it with -Ds3=enabled (for "
                     "CMake and libckpt.c, CKPT_S3), which needs the headers of libcurl",
                     request->url);
}

const ckpt_store s3_store = {sizeof s3_store, .put = refuse, .get = refuse, .list = refuse,
                             .remove = refuse};

void ckpt_s3_set_keys(ckpt_s3_keys_fn give, void *context)
{
    (void)give;
    (void)context;
}

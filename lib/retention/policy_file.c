/* Reading a policy from a file. */
#include "retention/policy_file.h"

#include "base/alloc.h"
#include "io/local.h"
#include "os/file.h"
#include "policy/rules.h"

#define POLICY_MAX_BYTES (1u << 20)

ckpt_status ckpt_policy_load(const char *path, ckpt_policy **policy, ckpt_error *err)
{
    REQUIRE(policy);
    *policy = NULL;
    REQUIRE_PATH(path);
    char *bytes;
    size_t length;
    TRY(os_read_whole(path, POLICY_MAX_BYTES, &bytes, &length, err));
    ckpt_status status = rules_parse(bytes, length, path, policy, err);
    mem_free(bytes);
    return status;
}

ckpt_status policy_file_load_stored(const char *path, ckpt_policy **policy, ckpt_error *err)
{
    ckpt_status status = ckpt_policy_load(path, policy, err);
    return status == CKPT_INVALID ? error_reclassify(err, CKPT_DAMAGED) : status;
}

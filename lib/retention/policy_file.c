/* Reading a policy from a file. */
#include "retention/policy_file.h"

#include "base/alloc.h"
#include "io/local.h"
#include "os/file.h"
#include "policy/rules.h"

#define POLICY_MAX_BYTES (1u << 20)

static ckpt_status load(const char *path, ckpt_policy **policy, ckpt_error *err)
{
    char *bytes;
    size_t length;
    *policy = NULL;
    TRY(os_read_whole(path, POLICY_MAX_BYTES, &bytes, &length, err));
    ckpt_status status = rules_parse(bytes, length, path, policy, err);
    mem_free(bytes);
    return status;
}

ckpt_status ckpt_policy_load(const char *path, ckpt_policy **policy, ckpt_error *err)
{
    REQUIRE(policy);
    *policy = NULL;
    REQUIRE_PATH(path);
    return load(path, policy, err);
}

ckpt_status policy_file_load_stored(const char *path, ckpt_policy **policy, ckpt_error *err)
{
    ckpt_status status = load(path, policy, err);
    return status == CKPT_INVALID ? error_reclassify(err, CKPT_DAMAGED) : status;
}

/* A restore's rules from a file. */
#include "base/alloc.h"
#include "format/restore_rules.h"
#include "io/local.h"
#include "os/file.h"

/* Room for remaps of the largest vocabularies. */
#define RULES_MAX_BYTES (64u << 20)

ckpt_status ckpt_restore_rules_load(const char *path, ckpt_restore_rules **rules, ckpt_error *err)
{
    REQUIRE(rules);
    *rules = NULL;
    REQUIRE_PATH(path);
    char *text;
    size_t length;
    TRY(os_read_whole(path, RULES_MAX_BYTES, &text, &length, err));
    ckpt_status status = restore_rules_parse(text, length, path, rules, err);
    mem_free(text);
    return status;
}

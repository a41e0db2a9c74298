/* The former rules that a run has on disk: one file for each change that let go of any. */
#include "retention/former.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/crc32.h"
#include "io/plain.h"
#include "os/folder.h"
#include "retention/policy_file.h"

/* A name goes on with STEP-CRC.json, so that two changes at one step do not share a file. */
#define FORMER_KIND "former-"

static bool is_ours(const char *name)
{
    return name[0] >= '0' && name[0] <= '9' && text_ends_with(name, ".json");
}

ckpt_status former_add(struct former *former, const ckpt_policy *earlier, const ckpt_policy *now,
                       int64_t before, ckpt_error *err)
{
    TRY(MEM_RESERVE(former->at, former->capacity, former->count + 1, err));
    struct former_rules *rules = &former->at[former->count];
    rules->before = before;
    TRY(former_rules_of(earlier, now, &rules->rules, err));
    former->count += rules->rules != NULL;
    return CKPT_OK;
}

static ckpt_status load_one(const struct workplace *workplace, const char *name,
                            const ckpt_policy *now, struct former *former, ckpt_error *err)
{
    struct path path;
    ckpt_policy *earlier;
    TRY(workplace_path(&path, workplace, FORMER_KIND, name, err));
    ckpt_status status = policy_file_load_stored(path.text, &earlier, err);
    if (status != CKPT_OK)
        return status == CKPT_NOT_FOUND ? CKPT_OK : status; /* a prune has just removed it */
    status = former_add(former, earlier, now, strtoll(name, NULL, 10), err);
    ckpt_policy_free(earlier);
    return status;
}

ckpt_status former_load(const ckpt_run *run, const ckpt_policy *now, struct former *former,
                        ckpt_error *err)
{
    struct workplace workplace = run_workplace(run);
    struct strings names = {0};
    *former = (struct former){0};
    ckpt_status status = workplace_list(&workplace, FORMER_KIND, &names, err);
    for (size_t i = 0; status == CKPT_OK && i < names.count; i++)
        if (is_ours(names.at[i]))
            status = load_one(&workplace, names.at[i], now, former, err);
    strings_clear(&names);
    if (status != CKPT_OK)
        former_clear(former);
    return status;
}

void former_clear(struct former *former)
{
    for (size_t i = 0; i < former->count; i++)
        ckpt_policy_free(former->at[i].rules);
    mem_free(former->at);
    *former = (struct former){0};
}

static ckpt_status write_text(const ckpt_run *run, const char *text, int64_t before,
                              const char *scratch, const struct io *io, ckpt_error *err)
{
    struct path path;
    size_t length = strlen(text);
    TRY(path_format(&path, err, "%s/" RUN_PRIVATE "/" FORMER_KIND "%" PRId64 "-%08" PRIx32 ".json",
                    run->path, before, crc32_update(0, text, length)));
    struct io durable = *io;
    durable.options.flags &= ~(uint32_t)CKPT_NO_SYNC; /* the new policy must not outlive it */
    return plain_replace(path.text, scratch, text, length, &durable, err);
}

ckpt_status former_store(const ckpt_run *run, const ckpt_policy *earlier, const ckpt_policy *now,
                         int64_t before, const char *scratch, const struct io *io, ckpt_error *err)
{
    ckpt_policy *dropped;
    TRY(former_rules_of(earlier, now, &dropped, err));
    if (!dropped)
        return CKPT_OK;
    char *text = NULL;
    ckpt_status status = rules_to_text(dropped, &text, err);
    if (status == CKPT_OK)
        status = write_text(run, text, before, scratch, io, err);
    mem_free(text);
    ckpt_policy_free(dropped);
    return status;
}

/* Unsynced, since one that a power cut brings back only keeps more. */
ckpt_status former_forget(const ckpt_run *run, ckpt_error *err)
{
    struct workplace workplace = run_workplace(run);
    struct strings names = {0};
    ckpt_status status = workplace_list(&workplace, FORMER_KIND, &names, err);
    for (size_t i = 0; status == CKPT_OK && i < names.count; i++) {
        struct path path;
        status = workplace_path(&path, &workplace, FORMER_KIND, names.at[i], err);
        if (status == CKPT_OK && is_ours(names.at[i]))
            status = os_remove_file(path.text, err);
    }
    strings_clear(&names);
    return status;
}

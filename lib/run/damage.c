/* The damage that a run handle has met while reading, which a scan cannot see. */
#include "run/damage.h"

#include <stdatomic.h>
#include <string.h>

#include "base/alloc.h"
#include "os/process.h"

/* One link of a list that only grows, at its head. */
struct damage {
    struct damage *next;
    struct os_id id;
    int64_t step;
    _Atomic bool repaired;
};

bool damage_is_known(const ckpt_run *run, const ckpt_checkpoint *checkpoint)
{
    for (const struct damage *damage = run->damage; damage; damage = damage->next) {
        if (!damage->repaired && strcmp(damage->id.text, checkpoint->info.id) == 0)
            return true;
    }
    return false;
}

bool damage_is_known_at(const ckpt_run *run, int64_t step)
{
    const struct damage *damage = run->damage;
    while (damage && damage->step != step)
        damage = damage->next;
    return damage != NULL;
}

ckpt_status damage_record(ckpt_run *run, const ckpt_checkpoint *checkpoint, ckpt_error *err)
{
    if (!checkpoint->info.local && checkpoint->tier)
        return checkpoint->tier->calls->record_damage(checkpoint, err);
    /* What a scan can see, it sees again for as long as it is so. */
    if (checkpoint->info.condition != CKPT_OK || damage_is_known(run, checkpoint))
        return CKPT_OK;
    struct damage *damage = mem_zeroed(1, sizeof(*damage));
    if (!damage)
        return error_no_memory(err);
    memcpy(damage->id.text, checkpoint->manifest.id, sizeof(damage->id.text));
    damage->step = checkpoint->info.step;
    damage->next = run->damage;
    while (!atomic_compare_exchange_weak(&run->damage, &damage->next, damage))
        continue;
    return CKPT_OK;
}

void damage_forget(ckpt_run *run, const char *id)
{
    for (struct damage *damage = run->damage; damage; damage = damage->next)
        if (strcmp(damage->id.text, id) == 0)
            damage->repaired = true;
}

void damage_clear(ckpt_run *run)
{
    for (struct damage *damage = run->damage, *next = NULL; damage; damage = next) {
        next = damage->next;
        mem_free(damage);
    }
}

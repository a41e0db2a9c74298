/* The damage that a run handle has met while reading, which a scan cannot see. */
#include <stdatomic.h>
#include <string.h>

#include "base/alloc.h"
#include "os/process.h"
#include "run/run.h"

/* One link of a list that only grows, at its head. */
struct damage_note {
    struct damage_note *next;
    struct os_id id;
    int64_t step;
};

bool run_knows_damage(const ckpt_run *run, const ckpt_checkpoint *checkpoint)
{
    for (const struct damage_note *note = run->damage; note; note = note->next) {
        if (strcmp(note->id.text, checkpoint->info.id) == 0)
            return true;
    }
    return false;
}

bool run_knew_damage_at(const ckpt_run *run, int64_t step)
{
    const struct damage_note *note = run->damage;
    while (note && note->step != step)
        note = note->next;
    return note != NULL;
}

ckpt_status run_note_damage(ckpt_run *run, const ckpt_checkpoint *checkpoint, ckpt_error *err)
{
    /* What a scan can see, it sees again for as long as it is so. */
    if (checkpoint->info.condition != CKPT_OK || run_knows_damage(run, checkpoint))
        return CKPT_OK;
    struct damage_note *note = mem_alloc(sizeof(*note));
    if (!note)
        return error_no_memory(err);
    memcpy(note->id.text, checkpoint->manifest.id, sizeof(note->id.text));
    note->step = checkpoint->info.step;
    note->next = run->damage;
    while (!atomic_compare_exchange_weak(&run->damage, &note->next, note))
        continue;
    return CKPT_OK;
}

void run_forget_damage(ckpt_run *run)
{
    for (struct damage_note *note = run->damage, *next = NULL; note; note = next) {
        next = note->next;
        mem_free(note);
    }
}

/* The entries of a head: finding, adding and retiring them. */
#include "format/run/head.h"

#include <string.h>

#include "base/alloc.h"

static void entries_clear(struct head_entries *entries)
{
    for (size_t i = 0; i < entries->count; i++)
        manifest_clear(&entries->at[i].facts);
    mem_free(entries->at);
}

void head_clear(struct head *head)
{
    entries_clear(&head->live);
    entries_clear(&head->retired);
    json_decref(head->policy);
    json_decref(head->former);
    json_decref(head->original);
    mem_free(head->url);
    *head = (struct head){0};
}

bool head_is_id(const char *text)
{
    size_t digits = strspn(text, "0123456789abcdef");
    return digits == sizeof(struct head_id) - 1 && !text[digits];
}

static struct head_entry *find_among(const struct head_entries *entries, const char *id)
{
    for (size_t i = entries->count; i-- > 0;)
        if (strcmp(entries->at[i].facts.id, id) == 0)
            return &entries->at[i];
    return NULL;
}

struct head_entry *head_find(const struct head *head, const char *id)
{
    struct head_entry *live = find_among(&head->live, id);
    return live ? live : find_among(&head->retired, id);
}

/* The position of the first live entry from `step` up. */
static size_t position_of(const struct head *head, int64_t step)
{
    size_t low = 0, high = head->live.count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (head->live.at[middle].facts.step < step)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct head_entry *head_at_step(const struct head *head, int64_t step)
{
    size_t position = position_of(head, step);
    return position < head->live.count && head->live.at[position].facts.step == step
               ? &head->live.at[position]
               : NULL;
}

struct head_entry *head_find_save(const struct head *head, const struct manifest *save)
{
    struct head_entry *live = head_at_step(head, save->step);
    return live && strcmp(live->facts.id, save->id) == 0 ? live
                                                         : find_among(&head->retired, save->id);
}

ckpt_status head_add(struct head *head, struct head_entry entry, const struct manifest *facts,
                     ckpt_error *err)
{
    struct head_entries *entries = entry.fate == HEAD_LIVE ? &head->live : &head->retired;
    size_t position = entry.fate == HEAD_LIVE ? position_of(head, facts->step) : entries->count;
    TRY(MEM_RESERVE(entries->at, entries->capacity, entries->count + 1, err));
    struct head_entry *added = &entries->at[position];
    memmove(added + 1, added, (entries->count++ - position) * sizeof *added);
    *added = entry;
    added->facts = (struct manifest){0};
    return manifest_copy_facts(&added->facts, facts, err);
}

static void take_out(struct head_entries *entries, size_t position)
{
    memmove(&entries->at[position], &entries->at[position + 1],
            (--entries->count - position) * sizeof *entries->at);
}

ckpt_status head_retire(struct head *head, size_t position, enum head_fate fate, ckpt_error *err)
{
    TRY(MEM_RESERVE(head->retired.at, head->retired.capacity, head->retired.count + 1, err));
    struct head_entry *entry = &head->retired.at[head->retired.count++];
    *entry = head->live.at[position];
    take_out(&head->live, position);
    entry->fate = fate;
    entry->flags &= HEAD_PLAIN | HEAD_STRIPPED;
    entry->flags |= head_fate_keeps_data(fate) ? 0 : HEAD_DELETING;
    entry->training_bytes = 0;
    return CKPT_OK;
}

void head_forget(struct head *head, size_t position)
{
    manifest_clear(&head->retired.at[position].facts);
    take_out(&head->retired, position);
}

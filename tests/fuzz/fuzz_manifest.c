/* A manifest that parses can be rewritten, as by a score or a strip, and means the same. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "format/run/manifest.h"
#include "fuzz.h"

static void add_entry(struct manifest *manifest, const char *name, uint32_t role,
                      struct file_record record)
{
    struct manifest_entry *entry;
    CHECK_OK(manifest_add_entry(manifest, name, role, record.tensors, &entry, &err));
    CHECK_OK(file_records_add(&entry->files, &record, &err));
}

void fuzz_start(void)
{
    struct manifest manifest = {"0123456789abcdef0123456789abcdef", .step = 20, .time = 1.75e9};
    CHECK_OK(manifest_set_metric(&manifest, "loss", 0.1, &err));
    CHECK_OK(manifest_set_metric(&manifest, "norm", NAN, &err));
    add_entry(&manifest, "model", CKPT_ITEM_WEIGHTS,
              (struct file_record){"m.ckptz", 9, 1, .tensors = true});
    add_entry(&manifest, "adam", CKPT_ITEM_TRAINING,
              (struct file_record){"a.ckptz", 8, 2, .tensors = true});
    add_entry(&manifest, "a/b", CKPT_ITEM_WEIGHTS,
              (struct file_record){"a/b", 7, 3, .tensors = false});
    for (int stripped = 0; stripped < 2; stripped++) {
        char *text;
        CHECK_OK(manifest_to_text(&manifest, &text, &err));
        seed(text);
        manifest_clear(&manifest);
        CHECK_OK(manifest_parse(text, strlen(text), "seed", &manifest, &err));
        manifest_remove_entry(&manifest, 1);
        mem_free(text);
    }
    manifest_clear(&manifest);
}

static void compare_entries(const struct manifest_entry *a, const struct manifest_entry *b)
{
    CHECK(same_text(a->name, b->name) && a->role == b->role && a->is_item == b->is_item);
    CHECK(a->files.count > 0 && a->files.count == b->files.count);
    for (size_t i = 0; i < a->files.count; i++) {
        const struct file_record *x = &a->files.at[i], *y = &b->files.at[i];
        CHECK(same_text(x->name, y->name) && x->size == y->size);
        CHECK(x->crc == y->crc && x->tensors == y->tensors);
        /* A prune unlinks these. */
        char *wrapped = mem_format("/%s/", x->name);
        CHECK(wrapped && !strstr(wrapped, "/../") && !strstr(wrapped, "//"));
        CHECK(!same_text(x->name, MANIFEST_NAME));
        mem_free(wrapped);
    }
}

/* Clear `b`. */
static void rewrite(const struct manifest *a, struct manifest *b)
{
    char *text;
    CHECK_OK(manifest_to_text(a, &text, &err));
    CHECK_OK(manifest_parse(text, strlen(text), "again", b, &err));
    mem_free(text);
    CHECK(same_text(a->id, b->id) && a->step == b->step && a->step >= 0);
    CHECK(a->time == b->time && a->pinned == b->pinned);
    CHECK(a->metric_count == b->metric_count && a->entry_count == b->entry_count);
    for (size_t i = 0; i < a->metric_count; i++)
        CHECK(same_text(a->metric_names[i], b->metric_names[i]) &&
              same_number(a->metric_values[i], b->metric_values[i]));
    for (size_t i = 0; i < a->entry_count; i++)
        compare_entries(&a->entries[i], &b->entries[i]);
    for (void *at = json_object_iter(a->original); at; at = json_object_iter_next(a->original, at))
        CHECK(json_object_get(b->original, json_object_iter_key(at)));
}

void fuzz_one(const char *bytes, size_t size)
{
    struct manifest manifest, scored, stripped;
    char *repaired = copy_of(bytes, size, 0);
    repair_checksum(repaired, size, "{\n  \"checksum\": \"");
    if (accepted(manifest_parse(repaired, size, "fuzz", &manifest, &err))) {
        CHECK_OK(manifest_set_metric(&manifest, "late", 0.25, &err));
        rewrite(&manifest, &scored);
        if (scored.entry_count && scored.entries[0].is_item) {
            manifest_remove_entry(&scored, 0);
            rewrite(&scored, &stripped);
            CHECK(manifest_was_stripped(&stripped, manifest.entries[0].name));
            manifest_clear(&stripped);
        }
        manifest_clear(&scored);
        manifest_clear(&manifest);
    }
    free(repaired);
}

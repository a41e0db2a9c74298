/* A restore by any rules changes only the targets that it reports. Globs agree with fnmatch. */
#include <fnmatch.h>
#include <string.h>

#include "base/checked.h"
#include "format/restore_rules.h"
#include "fuzz.h"
#include "transform/pattern.h"

static ckpt_dict *stored, *targets;
static ckpt_reader *reader;

void fuzz_start(void)
{
    static char *file;
    stored = ckpt_dict_new();
    targets = ckpt_dict_new();
    static const char *const shared[] = {"h.0.w", "h.1.w", "h.10/b", "\xC3\xA9.w"};
    for (size_t i = 0; i < COUNT_OF(shared); i++) {
        add_sample(stored, shared[i], CKPT_F32, 2, 2);
        add_sample(targets, shared[i], i ? CKPT_F32 : CKPT_F64, 2, 2);
    }
    add_sample(stored, "wte", CKPT_F32, 3, 2);
    add_sample(targets, "wte", CKPT_F32, 4, 2);
    add_sample(stored, "old.w", CKPT_I16, 3, 3);
    add_sample(targets, "base.new.w", CKPT_I16, 3, 3);
    size_t size;
    file = serialized(stored, 0, &size);
    CHECK_OK(ckpt_reader_open_memory(file, size, NULL, OPTIONS(0), &reader, &err));

    /* People write these: the library has no writer for them. */
    seed("{\"rename\":{\"old\":\"base.new\",\"h.*.[v-x]\":\"h.*.w\"},\"resize\":[\"wte\"]}");
    seed("{\"remap\":{\"wte\":[2,0,-1,1]},\"strict\":false,\"base_prefix\":\"base\"}");
    seed("{\"skip\":\"h.?.\",\"only\":[\"h\",\"[!w]*\"],\"cast\":false,\"shrink\":true}");
    seed("{\"rename\":{\"old.\":\"wte.\",\"a*[0-9].?\":\"ab7.c/d\"},\"strict\":false}");
}

/* Leaves out what fnmatch reads in its own way: named classes, open ones, and wide characters. */
static bool is_comparable(const char *text)
{
    static const char *const marks[] = {"[:", "[.", "[=", "[]", "[!]", "[^]"};
    for (size_t i = 0; i < COUNT_OF(marks); i++)
        if (strstr(text, marks[i]))
            return false;
    for (const char *at = text; *at; at++)
        if (*at & 0x80 || (*at == '[' && !strchr(at, ']')) || at - text > 30)
            return false;
    return true;
}

static bool matches_a_prefix(const char *pattern, const char *name)
{
    bool open = !*pattern || is_separator(pattern[strlen(pattern) - 1]);
    char prefix[32] = {0};
    for (size_t length = 0; length <= strlen(name); length++) {
        memcpy(prefix, name, length);
        if ((open || !name[length] || is_separator(name[length])) &&
            (same_text(pattern, prefix) || fnmatch(pattern, prefix, FNM_NOESCAPE) == 0))
            return true;
    }
    return false;
}

static void match(const char *pattern, const char *name)
{
    struct patterns set = {0};
    CHECK_OK(patterns_add(&set, pattern, NULL, &err));
    struct hit hit = patterns_match(&set, name);
    CHECK(hit.length <= strlen(name));
    for (size_t i = 0; i < hit.star_count; i++)
        CHECK(hit.stars[i].begin <= hit.stars[i].end && hit.stars[i].end <= hit.length);
    if (is_comparable(pattern) && is_comparable(name))
        CHECK((hit.pattern != NULL) == matches_a_prefix(pattern, name));
    patterns_clear(&set);
}

static bool is_blank(const ckpt_tensor *tensor)
{
    const char *bytes = tensor->data;
    return !bytes[0] && memcmp(bytes, bytes + 1, tensor->bytes - 1) == 0;
}

static bool is_stored(const ckpt_tensor *tensor)
{
    for (size_t i = 0; i < ckpt_dict_count(stored); i++)
        if (same_tensor(tensor, ckpt_dict_at(stored, i)))
            return true;
    return false;
}

static int had(const ckpt_report *report, int32_t outcome, const ckpt_tensor *target)
{
    return ckpt_dict_find(ckpt_report_tensors(report, outcome), target->name) != NULL;
}

static void restore(const ckpt_restore_rules *rules)
{
    for (size_t i = 0; i < ckpt_dict_count(targets); i++)
        memset(ckpt_dict_at(targets, i)->data, 0, ckpt_dict_at(targets, i)->bytes);
    ckpt_report *report;
    bool restored = accepted(ckpt_reader_restore(reader, targets, rules, &report, &err));
    CHECK(!report || ckpt_report_table(report));
    for (size_t i = 0; i < ckpt_dict_count(targets); i++) {
        const ckpt_tensor *target = ckpt_dict_at(targets, i);
        int loaded = restored && had(report, CKPT_OUTCOME_LOADED, target);
        CHECK(!restored || loaded + had(report, CKPT_OUTCOME_MISSING, target) +
                                   had(report, CKPT_OUTCOME_SKIPPED, target) ==
                               1);
        if (!loaded)
            CHECK(is_blank(target));
        else if (!had(report, CKPT_OUTCOME_RESIZED, target) &&
                 !had(report, CKPT_OUTCOME_CAST, target))
            CHECK(is_stored(target));
    }
    ckpt_report_free(report);
}

void fuzz_one(const char *bytes, size_t size)
{
    ckpt_restore_rules *rules;
    if (!accepted(restore_rules_parse(bytes, size, "fuzz", &rules, &err)))
        return;
    /* Any two strings serve as a pattern and a name. */
    for (const char *const *pair = rules->rename; pair && *pair; pair += 2)
        match(pair[0], pair[1]);
    restore(rules);
    ckpt_restore_rules_free(rules);
}

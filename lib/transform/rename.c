/* Replacing the leading parts of stored names. */
#include "transform/rename.h"

#include <string.h>

#include "base/alloc.h"
#include "tensor/arena.h"
#include "tensor/import.h"

static size_t count_stars(const char *text)
{
    size_t count = 0;
    for (; *text; text++)
        count += *text == '*';
    return count;
}

static ckpt_status check_pair(const struct patterns *set, const char *from, const char *to,
                              ckpt_error *err)
{
    if (!to)
        return error_set(err, CKPT_INVALID, "rename: \"%s\" lacks its replacement", from);
    if (!text_is_valid(from) || !text_is_valid(to))
        return error_set(err, CKPT_INVALID, "rename: a pattern or its replacement is not UTF-8");
    size_t stars = count_stars(to);
    if (stars && (stars != count_stars(from) || stars > PATTERN_STARS))
        return error_set(err, CKPT_INVALID,
                         "rename: \"%s\" must have no * or one for each in \"%s\", and at most %d",
                         to, from, PATTERN_STARS);
    const struct pattern *earlier = patterns_find(set, from);
    if (earlier && strcmp(earlier->value, to) != 0)
        return error_set(err, CKPT_INVALID, "rename: \"%s\" becomes both \"%s\" and \"%s\"", from,
                         (const char *)earlier->value, to);
    return CKPT_OK;
}

ckpt_status rename_compile(struct patterns *set, const char *const *pairs, ckpt_error *err)
{
    for (; pairs && pairs[0]; pairs += 2) {
        TRY(check_pair(set, pairs[0], pairs[1], err));
        TRY(patterns_add(set, pairs[0], pairs[1], err));
    }
    return CKPT_OK;
}

/* Whether a name can follow `prefix` directly. */
static bool needs_no_separator(const char *prefix)
{
    return !*prefix || is_separator(prefix[strlen(prefix) - 1]);
}

static void write_new_name(struct text *out, const char *name, const struct hit *hit)
{
    const char *from = hit->pattern->text;
    const char *to = hit->pattern->value;
    const struct star *star = hit->stars;
    for (const char *at = to; *at; at++) {
        if (*at == '*' && star < hit->stars + hit->star_count) {
            text_add_bytes(out, name + star->begin, star->end - star->begin);
            star++;
        } else {
            text_add_bytes(out, at, 1);
        }
    }
    const char *rest = name + hit->length;
    if (!*from && !needs_no_separator(to))
        text_add(out, ".");
    text_add(out, rest + (!needs_no_separator(from) && needs_no_separator(to) && *rest));
}

static ckpt_status rename_one(struct patterns *set, const char *name, struct strings *names,
                              ckpt_error *err)
{
    struct hit hit = patterns_match(set, name);
    if (!hit.pattern)
        return strings_add(names, name, err);
    if (hit.equal)
        return error_set(err, CKPT_INVALID,
                         "rename: \"%s\" and \"%s\" match \"%s\" equally well; make one more "
                         "specific",
                         hit.pattern->text, hit.equal->text, name);
    struct text text = {0};
    char *renamed;
    write_new_name(&text, name, &hit);
    TRY(text_finish(&text, &renamed, err));
    ckpt_status status =
        *renamed && strcmp(renamed, METADATA_NAME) != 0
            ? strings_add(names, renamed, err)
            : error_set(err, CKPT_INVALID, "rename: \"%s\" cannot be called \"%s\"", name, renamed);
    mem_free(renamed);
    return status;
}

ckpt_status rename_all(struct patterns *set, const ckpt_dict *stored, struct strings *names,
                       ckpt_error *err)
{
    for (size_t i = 0; i < ckpt_dict_count(stored); i++)
        TRY(rename_one(set, ckpt_dict_at(stored, i)->name, names, err));
    return CKPT_OK;
}

struct rebasing {
    char *prefix; /* with its separator */
    const ckpt_dict *targets;
    bool adding;
    struct names modules; /* the targets' first components below the prefix */
    struct arena arena;
    struct strings names;
};

static bool any_starts_with(const ckpt_dict *dict, const char *prefix)
{
    for (size_t i = 0; i < ckpt_dict_count(dict); i++)
        if (text_starts_with(ckpt_dict_at(dict, i)->name, prefix))
            return true;
    return false;
}

static const char *first_component(struct arena *arena, const char *name)
{
    size_t length = strcspn(name, "./");
    char *copy = arena_copy(arena, name, length + 1);
    if (copy)
        copy[length] = '\0';
    return copy;
}

static ckpt_status list_modules(struct rebasing *job, ckpt_error *err)
{
    TRY(names_reserve(&job->modules, ckpt_dict_count(job->targets), err));
    for (size_t i = 0; i < ckpt_dict_count(job->targets); i++) {
        const char *name = ckpt_dict_at(job->targets, i)->name;
        if (!text_starts_with(name, job->prefix))
            continue;
        const char *module = first_component(&job->arena, name + strlen(job->prefix));
        if (!module)
            return error_no_memory(err);
        names_set(&job->modules, module, i);
    }
    return CKPT_OK;
}

static ckpt_status rebase_one(struct rebasing *job, const char *name, ckpt_error *err)
{
    if (ckpt_dict_find(job->targets, name) || job->adding == text_starts_with(name, job->prefix))
        return strings_add(&job->names, name, err);
    if (!job->adding)
        return strings_add(&job->names, name + strlen(job->prefix), err);
    const char *module = first_component(&job->arena, name);
    if (module && names_find(&job->modules, module) == NAME_ABSENT)
        return strings_add(&job->names, name, err);
    char *longer = module ? mem_format("%s%s", job->prefix, name) : NULL;
    ckpt_status status = longer ? strings_add(&job->names, longer, err) : error_no_memory(err);
    mem_free(longer);
    return status;
}

static size_t count_targets(const struct strings *names, const ckpt_dict *targets)
{
    size_t count = 0;
    for (size_t i = 0; i < names->count; i++)
        count += ckpt_dict_find(targets, names->at[i]) != NULL;
    return count;
}

static ckpt_status rebase(struct rebasing *job, const ckpt_dict *stored, struct strings *names,
                          ckpt_error *err)
{
    job->adding = any_starts_with(job->targets, job->prefix);
    if (job->adding == any_starts_with(stored, job->prefix))
        return CKPT_OK;
    TRY(list_modules(job, err));
    for (size_t i = 0; i < names->count; i++)
        TRY(rebase_one(job, names->at[i], err));
    if (count_targets(&job->names, job->targets) > count_targets(names, job->targets)) {
        struct strings before = *names;
        *names = job->names;
        job->names = before;
    }
    return CKPT_OK;
}

ckpt_status rename_by_base(const char *prefix, const ckpt_dict *stored, const ckpt_dict *targets,
                           struct strings *names, ckpt_error *err)
{
    if (!prefix || !*prefix)
        return CKPT_OK;
    struct rebasing job = {.prefix =
                               mem_format("%s%s", prefix, needs_no_separator(prefix) ? "" : "."),
                           .targets = targets};
    ckpt_status status = job.prefix ? rebase(&job, stored, names, err) : error_no_memory(err);
    mem_free(job.prefix);
    names_clear(&job.modules);
    arena_clear(&job.arena);
    strings_clear(&job.names);
    return status;
}

/* The files that an export's owner has added to it or edited, which go on into the next one. */
#include "export/owner_files.h"

#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"
#include "checkpoint/identify.h"
#include "export/side_files.h"
#include "format/foreign/model_files.h"
#include "format/run/marker.h"
#include "format/safetensors/index.h"
#include "io/output.h"
#include "io/plain.h"

#define DISPLACED_SUFFIX ".edited"

ckpt_status owner_files_check(const char *folder, const struct listing *listing, ckpt_error *err)
{
    struct os_info top, info;
    TRY(os_lstat(folder, &top, err));
    for (size_t i = 0; i < listing->folders.count; i++) {
        struct path path;
        TRY(path_join(&path, folder, listing->folders.at[i], err));
        TRY(os_lstat(path.text, &info, err));
        bool of_a_run = strcmp(path_name(path.text), RUN_PRIVATE) == 0;
        if (of_a_run || (info.kind == OS_FOLDER && info.device != top.device))
            return error_set(err, CKPT_EXISTS,
                             "%s is %s, which cannot go on into a new export; move it away",
                             path.text, of_a_run ? "part of a run" : "a mount point");
    }
    return CKPT_OK;
}

static struct io without_progress(const struct io *io)
{
    struct io quiet = io_start(&io->options);
    quiet.options.progress = NULL;
    return quiet;
}

ckpt_status owner_files_has(const char *folder, const struct file_records *exported,
                            const char *name, const struct io *io, bool *theirs, ckpt_error *err)
{
    struct path path;
    struct os_info info;
    TRY(path_join(&path, folder, name, err));
    TRY(os_lstat(path.text, &info, err));
    *theirs = info.kind != OS_ABSENT && strcmp(name, MARKER_NAME) != 0;
    for (size_t i = 0; info.kind == OS_FILE && i < exported->count; i++) {
        const struct file_record *record = &exported->at[i];
        if (strcmp(record->name, name) != 0)
            continue;
        /* A folder whose tensor files have changed is not replaced at all. */
        struct io quiet = without_progress(io);
        ckpt_status status =
            record->tensors ? CKPT_OK : plain_verify(path.text, record, &quiet, err);
        *theirs = status == CKPT_DAMAGED;
        return *theirs ? CKPT_OK : status;
    }
    return CKPT_OK;
}

struct carrying {
    struct owner_files *files;
    const char *from, *to;
    const struct file_records *exported;
    struct io io;
    struct strings changed; /* the subfolders of `to` that have got a name */
};

/* Takes `text` over, which is NULL without memory. */
static ckpt_status add_text(struct strings *list, char *text, ckpt_error *err)
{
    ckpt_status status = text ? strings_add(list, text, err) : error_no_memory(err);
    mem_free(text);
    return status;
}

static ckpt_status look_in(const char *folder, const char *name, struct os_info *info,
                           ckpt_error *err)
{
    struct path path;
    TRY(path_join(&path, folder, name, err));
    return os_lstat(path.text, info, err);
}

static ckpt_status note_change(struct carrying *job, const char *made, ckpt_error *err)
{
    struct path parent;
    job->files->carried = true;
    TRY(path_parent(&parent, made, err));
    if (strcmp(parent.text, job->to) == 0 || strings_contain(&job->changed, parent.text))
        return CKPT_OK;
    return strings_add(&job->changed, parent.text, err);
}

/* Makes the folders that lead to `name`, as private as they were, but writable. */
static ckpt_status make_folders_to(struct carrying *job, const char *name, ckpt_error *err)
{
    struct path path;
    TRY(path_format(&path, err, "%s/%s", job->to, name));
    char *inside = path.text + strlen(job->to) + 1;
    for (char *slash = inside; (slash = strchr(slash, '/')); *slash++ = '/') {
        struct os_info old, made;
        *slash = '\0';
        TRY(os_lstat(path.text, &made, err));
        if (made.kind == OS_FOLDER)
            continue;
        if (made.kind != OS_ABSENT)
            return error_set(err, CKPT_EXISTS,
                             "%s/%s is a folder, and the export has a file of that name; rename it",
                             job->files->shown, inside);
        TRY(look_in(job->from, inside, &old, err));
        TRY(os_make_dir(path.text, err));
        TRY(os_set_dir_mode(path.text, old.mode | 0700, err));
        TRY(note_change(job, path.text, err));
    }
    return CKPT_OK;
}

/* A link costs nothing, and also takes along what is written to the file meanwhile. */
static ckpt_status link_or_copy(struct carrying *job, const char *name, const char *new_name,
                                const struct os_info *info, ckpt_error *err)
{
    struct path from, to;
    bool linked;
    TRY(path_join(&from, job->from, name, err));
    TRY(path_join(&to, job->to, new_name, err));
    TRY(note_change(job, to.text, err));
    TRY(os_link(from.text, to.text, &linked, err));
    if (linked)
        return CKPT_OK;
    if (info->kind != OS_FILE)
        return error_set(err, CKPT_EXISTS,
                         "%s/%s can be neither linked nor copied into a new export; move it away",
                         job->files->shown, name);
    job->io.keeps_mode = true;
    job->io.mode = info->mode;
    return plain_copy(from.text, to.text, &job->io, NULL, err);
}

/* The export's own file keeps the name, so that the folder is the model that was saved. */
static ckpt_status displace(struct carrying *job, const char *name, const struct os_info *info,
                            ckpt_error *err)
{
    struct path other;
    TRY(path_format(&other, err, "%s" DISPLACED_SUFFIX, name));
    for (unsigned number = 2;; number++) {
        struct os_info old, made;
        TRY(look_in(job->from, other.text, &old, err));
        TRY(look_in(job->to, other.text, &made, err));
        if (old.kind == OS_ABSENT && made.kind == OS_ABSENT)
            break;
        TRY(path_format(&other, err, "%s" DISPLACED_SUFFIX "-%u", name, number));
    }
    TRY(link_or_copy(job, name, other.text, info, err));
    return add_text(&job->files->warnings,
                    mem_format("%s/%s was changed by hand, and the export needs that name; your "
                               "version is now %s",
                               job->files->shown, name, other.text),
                    err);
}

/* Whether a loader could take `name` for a model that the new export has in another form. */
static ckpt_status shadows_model(const struct carrying *job, const char *name, bool *shadows,
                                 ckpt_error *err)
{
    struct tensor_name parsed;
    struct path other;
    struct os_info info;
    *shadows = side_files_is_model(name);
    if (*shadows || !model_file_parse(name, &parsed) || parsed.form == TENSOR_NAME_SHARD)
        return CKPT_OK;
    TRY(parsed.form == TENSOR_NAME_WHOLE
            ? model_file_index_name(&other, parsed.stem.text, TENSOR_SUFFIX, err)
            : path_format(&other, err, "%s" TENSOR_SUFFIX, parsed.stem.text));
    TRY(look_in(job->to, other.text, &info, err));
    *shadows = info.kind != OS_ABSENT;
    return CKPT_OK;
}

static ckpt_status carry(struct carrying *job, const char *name, const struct os_info *info,
                         ckpt_error *err)
{
    struct os_info made;
    TRY(make_folders_to(job, name, err));
    TRY(look_in(job->to, name, &made, err));
    if (os_is_same_file(&made, info))
        return CKPT_OK;
    bool shadows;
    TRY(shadows_model(job, name, &shadows, err));
    if (made.kind != OS_ABSENT || shadows)
        return displace(job, name, info, err);
    TRY(link_or_copy(job, name, name, info, err));
    if (name[0] == '.' || !model_file_is_weights(name))
        return CKPT_OK;
    return add_text(&job->files->warnings,
                    mem_format("%s/%s is kept, but looks like weights of an earlier model; make it "
                               "anew, or remove it",
                               job->files->shown, name),
                    err);
}

static ckpt_status carry_if_theirs(struct carrying *job, const char *name, size_t seen_before,
                                   ckpt_error *err)
{
    struct strings *seen = &job->files->seen;
    struct os_info info;
    bool theirs;
    TRY(look_in(job->from, name, &info, err));
    TRY(add_text(seen, mem_format("%" PRId64 " %" PRIu64 " %s", info.modified_ns, info.size, name),
                 err));
    if (strings_contain(&(struct strings){.at = seen->at, .count = seen_before},
                        seen->at[seen->count - 1]))
        return CKPT_OK;
    TRY(owner_files_has(job->from, job->exported, name, &job->io, &theirs, err));
    return theirs ? carry(job, name, &info, err) : CKPT_OK;
}

static bool holds_exported_file(const struct file_records *exported, const char *folder)
{
    for (size_t i = 0; i < exported->count; i++)
        if (text_starts_with(exported->at[i].name, folder))
            return true;
    return false;
}

static ckpt_status carry_listed(struct carrying *job, struct listing *listing, ckpt_error *err)
{
    size_t seen_before = job->files->seen.count;
    TRY(walk_list(listing, job->from, err));
    for (size_t i = 0; i < listing->folders.count; i++) {
        struct path folder;
        TRY(path_format(&folder, err, "%s/", listing->folders.at[i]));
        if (!holds_exported_file(job->exported, folder.text))
            TRY(make_folders_to(job, folder.text, err));
    }
    for (size_t i = 0; i < listing->files.count; i++)
        TRY(carry_if_theirs(job, listing->files.at[i], seen_before, err));
    for (size_t i = 0; i < listing->others.count; i++)
        TRY(carry_if_theirs(job, listing->others.at[i], seen_before, err));
    for (size_t i = 0; i < job->changed.count; i++)
        TRY(output_sync_folder(job->changed.at[i], &job->io, err));
    return CKPT_OK;
}

ckpt_status owner_files_carry(struct owner_files *files, const char *from,
                              const struct file_records *exported, const char *to,
                              const struct io *io, ckpt_error *err)
{
    struct carrying job = {
        .files = files, .from = from, .to = to, .exported = exported, .io = without_progress(io)};
    struct listing listing = {0};
    ckpt_status status = carry_listed(&job, &listing, err);
    walk_clear(&listing);
    strings_clear(&job.changed);
    return status;
}

void owner_files_clear(struct owner_files *files)
{
    strings_clear(&files->seen);
    strings_clear(&files->warnings);
}

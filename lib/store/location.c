/* What a caller gives as a path, where that may also be a URL. */
#include "store/location.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "io/local.h"
#include "store/objects.h"
#include "store/url.h"

#define PRIVATE_FOLDER "/.ckpt"
#define STEP_FOLDER "/checkpoint-"

ckpt_status location_check(const char *given, ckpt_error *err)
{
    if (!path_is_url(given))
        return local_check_path(given, err);
    TRY(url_check(given, err));
    TRY(local_check_not_literal(given, err));
    objects_serve_reads();
    return CKPT_OK;
}

ckpt_status location_read_head(const char *url, struct head *head, char **version, ckpt_error *err)
{
    struct path path;
    struct small_object object = {0};
    *head = (struct head){0};
    TRY(path_format(&path, err, "%s" PRIVATE_FOLDER "/" HEAD_NAME, url));
    ckpt_status status = object_read(path.text, HEAD_MAX_BYTES, &object, err);
    if (status == CKPT_OK)
        status = head_parse(object.bytes, object.length, path.text, head, err);
    if (status == CKPT_OK && version) {
        *version = object.version;
        object.version = NULL;
    }
    small_object_clear(&object);
    if (status == CKPT_DAMAGED)
        return error_append(err, status,
                            "; nothing in the store is changed until it is put back. The "
                            "checkpoints are still in their folders, checkpoint-STEP/ID");
    return status == CKPT_NOT_FOUND ? CKPT_OK : status;
}

ckpt_status location_of_entry(struct path *url, const char *run, const struct head_entry *entry,
                              ckpt_error *err)
{
    bool plain = entry->flags & HEAD_PLAIN;
    return path_format(url, err, "%s" STEP_FOLDER "%" PRId64 "%s%s", run, entry->facts.step,
                       plain ? "" : "/", plain ? "" : entry->facts.id);
}

/* The step, if the next part of a URL is "/checkpoint-N", and else -1. `rest` follows that part. */
static int64_t step_at(const char *at, const char **rest)
{
    const char *number = at + strlen(STEP_FOLDER);
    size_t digits = strspn(number, "0123456789");
    *rest = number + digits;
    bool whole = digits && digits <= 19 && (**rest == '/' || !**rest);
    return whole && (digits == 1 || *number != '0') ? strtoll(number, NULL, 10) : -1;
}

/* Takes an id off the start of `inside`. */
static bool take_id(struct path *inside, struct head_id *id)
{
    size_t length = strcspn(inside->text, "/");
    if (length != sizeof id->text - 1)
        return false;
    *id = (struct head_id){0};
    memcpy(id->text, inside->text, length);
    if (!head_is_id(id->text))
        return false;
    const char *rest = inside->text + length + (inside->text[length] == '/');
    memmove(inside->text, rest, strlen(rest) + 1);
    return true;
}

static ckpt_status look_in_head(struct place_in_run *place, int64_t step, const char *rest,
                                ckpt_error *err)
{
    struct head_id id;
    ckpt_error failure = ERROR_INIT;
    TRY(path_format(&place->inside, err, "%s", rest + (*rest == '/')));
    bool by_id = take_id(&place->inside, &id);
    ckpt_status status = location_read_head(place->run.text, &place->head, NULL, &failure);
    /* An id needs no head, and is the way to the data when that is damaged. */
    if (status != CKPT_OK && !(by_id && status == CKPT_DAMAGED))
        return error_copy(err, &failure);
    place->entry = by_id ? head_find(&place->head, id.text) : head_at_step(&place->head, step);
    if (place->entry && (!head_fate_keeps_data(place->entry->fate) || !place->entry->bytes))
        place->entry = NULL;
    return CKPT_OK;
}

ckpt_status location_find_run(const char *url, struct place_in_run *place, ckpt_error *err)
{
    struct path trimmed;
    place->head = (struct head){0};
    place->entry = NULL;
    TRY(path_set(&trimmed, url, err));
    const char *first = strchr(trimmed.text, '/') + 3, *rest;
    for (const char *at = first; !place->head.run.text[0] && (at = strstr(at, STEP_FOLDER)); at++) {
        int64_t step = step_at(at, &rest);
        if (step < 0)
            continue;
        TRY(path_format(&place->run, err, "%.*s", (int)(at - trimmed.text), trimmed.text));
        TRY(look_in_head(place, step, rest, err));
    }
    return CKPT_OK;
}

ckpt_status location_check_destination(const char *url, ckpt_error *err)
{
    struct place_in_run place;
    struct path folder;
    TRY(path_join(&folder, url, "", err));
    TRY(location_find_run(url, &place, err));
    bool in_run = place.head.run.text[0] || strstr(folder.text, PRIVATE_FOLDER "/");
    head_clear(&place.head);
    if (in_run)
        return error_set(err, CKPT_INVALID, "%s is part of a run's checkpoints; write elsewhere",
                         url);
    return CKPT_OK;
}

static ckpt_status follow_head(struct path *path, const struct place_in_run *place, ckpt_error *err)
{
    if (!place->entry)
        return error_set(err, CKPT_NOT_FOUND,
                         "%s: the run has no such checkpoint; `ckpt ls` lists those that it has",
                         path->text);
    TRY(location_of_entry(path, place->run.text, place->entry, err));
    return place->inside.text[0] ? path_join(path, path->text, place->inside.text, err) : CKPT_OK;
}

static ckpt_status resolve(struct path *path, ckpt_error *err)
{
    struct place_in_run place;
    TRY(path_set(path, path->text, err));
    TRY(location_find_run(path->text, &place, err));
    ckpt_status status = place.head.run.text[0] ? follow_head(path, &place, err) : CKPT_OK;
    head_clear(&place.head);
    return status;
}

ckpt_status reading_begin(struct reading *reading, const char *given, const ckpt_options *options,
                          ckpt_error *err)
{
    reading->io = (struct io){0};
    TRY(location_check(given, err));
    TRY(io_resolve(&reading->io.options, options, err));
    TRY(path_format(&reading->path, err, "%s", given));
    watch_begin_io(&reading->watch, &reading->io);
    ckpt_status status = path_is_url(given) ? resolve(&reading->path, err) : CKPT_OK;
    if (status != CKPT_OK)
        reading_end(reading);
    return status;
}

void reading_end(struct reading *reading)
{
    watch_end(&reading->watch);
}

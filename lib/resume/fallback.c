/* Starting a run that has no checkpoint from the weights of the first fallback that exists. */
#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"
#include "base/sized.h"
#include "io/local.h"
#include "os/folder.h"
#include "read/entry.h"
#include "read/locate.h"
#include "read/overlaps.h"
#include "resume/fingerprint.h"
#include "resume/load.h"
#include "run/run.h"
#include "state/state.h"
#include "store/location.h"
#include "tensor/block.h"
#include "tensor/dtype.h"

struct checked_fallback {
    const ckpt_fallback *given;
    ckpt_fallback fallback; /* checked, brought to this version, and with its path set */
};

/* An item to fill, and what fills it. */
struct pairing {
    struct state_item *target;
    const char *item;    /* of the source; NULL for its default one */
    ckpt_reader *reader; /* NULL if only a callback can read it */
    ckpt_reader *whole;  /* the Lightning checkpoint, if `reader` is its weights by default */
};

struct warm_start {
    ckpt_run *run;
    ckpt_state *state;
    struct io io;
    struct checked_fallback *sources;
    size_t count, capacity;
    struct state_item *model; /* the item that takes the source's own weights */

    const struct checked_fallback *chosen; /* NULL if none exists */
    ckpt_checkpoint *checkpoint;           /* the chosen one, if it is a checkpoint */
    ckpt_report *report;                   /* of the model */
    struct pairing *pairings;              /* the model's is the first */
    size_t pairing_count;
};

static bool is_weights(const struct state_item *item)
{
    return item->flags & CKPT_ITEM_WEIGHTS;
}

/* A restore fills tensors that exist, and allocates none. */
static bool can_fill(const struct state_item *item)
{
    return is_weights(item) && !(item->flags & CKPT_ITEM_ALLOCATE);
}

static struct state_item *find_model(ckpt_state *state)
{
    struct state_item *model = NULL;
    for (size_t i = 0; i < state->item_count; i++) {
        struct state_item *item = &state->items[i];
        if (can_fill(item) && (!model || strcmp(item->name, MODEL_STEM) == 0))
            model = item;
    }
    return model;
}

static ckpt_status add_source(struct warm_start *start, const ckpt_fallback *given, ckpt_error *err)
{
    /* Sooner or later, a list that runs in a circle repeats the entry halfway along it. */
    if (start->count && start->sources[start->count / 2].given == given)
        return error_set(err, CKPT_INVALID, "the list of fallbacks runs in a circle");
    ckpt_fallback ours;
    TRY(SIZED_READ(ckpt_fallback, &ours, given, err));
    TRY(sized_check_flags(ours.flags, CKPT_FALLBACK_REQUIRED, "ckpt_fallback", err));
    if (!ours.path == !ours.checkpoint)
        return error_set(err, CKPT_INVALID, "a fallback needs either a path or a checkpoint");
    TRY(ckpt_restore_rules_match(ours.rules, NULL, NULL, NULL, NULL, err));
    if (ours.checkpoint)
        ours.path = ours.checkpoint->info.path;
    /* A callback may download what libckpt need not look for. */
    if (!ours.checkpoint && !(ours.fill && ours.flags & CKPT_FALLBACK_REQUIRED))
        TRY(location_check(ours.path, err));
    TRY(MEM_RESERVE(start->sources, start->capacity, start->count + 1, err));
    start->sources[start->count++] = (struct checked_fallback){given, ours};
    return CKPT_OK;
}

/* It touches no source, so that every start of a program finds its mistakes. */
static ckpt_status check_arguments(struct warm_start *start, const ckpt_fallback *fallbacks,
                                   ckpt_error *err)
{
    if (!start->state)
        return error_set(err, CKPT_INVALID, "the state for a fallback to fill is NULL");
    for (; fallbacks; fallbacks = start->sources[start->count - 1].fallback.next)
        TRY(add_source(start, fallbacks, err));
    start->model = find_model(start->state);
    if (start->count && !start->model)
        return error_set(err, CKPT_INVALID,
                         "a fallback needs an item to fill: one that is named \"model\" or has "
                         "CKPT_ITEM_WEIGHTS, and does not have CKPT_ITEM_ALLOCATE");
    return CKPT_OK;
}

/* A dangling link or a file on the way to `path` is a fault, such as a disk that is not mounted. */
static ckpt_status is_reachable(const char *path, bool *reachable, ckpt_error *err)
{
    struct path folder;
    struct os_info info;
    TRY(os_absolute(&folder, path, err));
    do {
        TRY(path_parent(&folder, folder.text, err));
        TRY(os_lstat(folder.text, &info, err));
    } while (info.kind == OS_ABSENT && folder.text[1]);
    TRY(os_stat(folder.text, &info, err));
    *reachable = info.kind == OS_FOLDER;
    return CKPT_OK;
}

static ckpt_status is_absent_from_store(const char *url, bool *absent, ckpt_error *err)
{
    struct reading reading;
    bool present = false;
    ckpt_status status = reading_begin(&reading, url, NULL, err);
    if (status == CKPT_OK) {
        status = locate_is_present(reading.path.text, &present, err);
        reading_end(&reading);
    }
    *absent = !present;
    return status == CKPT_NOT_FOUND ? CKPT_OK : status;
}

/* Only a plain absence counts. Whatever else is wrong with a source, opening it says so. */
static ckpt_status is_absent(const ckpt_fallback *fallback, bool *absent, ckpt_error *err)
{
    *absent = false;
    if (fallback->checkpoint || fallback->flags & CKPT_FALLBACK_REQUIRED)
        return CKPT_OK;
    if (path_is_url(fallback->path))
        return is_absent_from_store(fallback->path, absent, err);
    bool present;
    TRY(locate_is_present(fallback->path, &present, err));
    return present ? CKPT_OK : is_reachable(fallback->path, absent, err);
}

/* Gives the position of the first source that exists, or the number of sources. */
static ckpt_status find_first(const struct warm_start *start, uint64_t *position, ckpt_error *err)
{
    for (*position = 0; *position < start->count; ++*position) {
        const ckpt_fallback *fallback = &start->sources[*position].fallback;
        bool absent;
        TRY(is_absent(fallback, &absent, err));
        if (!absent)
            break;
        io_log(&start->io, CKPT_LOG_INFO, "the fallback %s is absent, and is passed over",
               fallback->path);
    }
    return CKPT_OK;
}

static ckpt_status warn_of_none(const struct warm_start *start, ckpt_error *err)
{
    struct text list = {0};
    char *paths;
    for (size_t i = 0; i < start->count; i++)
        text_format(&list, "%s%s", i ? ", " : "", start->sources[i].fallback.path);
    TRY(text_finish(&list, &paths, err));
    io_log(&start->io, CKPT_LOG_WARNING,
           "the run has no checkpoint, and no fallback exists (%s); nothing is loaded", paths);
    mem_free(paths);
    return CKPT_OK;
}

static ckpt_status open_chosen(struct warm_start *start, ckpt_error *err)
{
    const ckpt_fallback *fallback = &start->chosen->fallback;
    bool absent = false;
    if (start->run->group.rank > 0)
        TRY(is_absent(fallback, &absent, err));
    if (absent)
        return error_set(err, CKPT_NOT_FOUND,
                         "rank 0 has chosen the fallback %s, which is absent here; it must lead to "
                         "the same weights on every rank",
                         fallback->path);
    io_log(&start->io, CKPT_LOG_INFO, "starting from the weights in %s", fallback->path);
    if (fallback->checkpoint) {
        start->checkpoint = checkpoint_retain(fallback->checkpoint);
        return CKPT_OK;
    }
    /* A callback may have its own way to such a URL, as to the Hugging Face Hub. */
    if (fallback->fill && fallback->flags & CKPT_FALLBACK_REQUIRED &&
        !local_is_path(fallback->path) && !text_starts_with(fallback->path, "s3://") &&
        !text_starts_with(fallback->path, "file://"))
        return CKPT_OK;
    ckpt_status status =
        ckpt_checkpoint_open(fallback->path, &start->io.options, &start->checkpoint, err);
    return status == CKPT_NOT_FOUND ? CKPT_OK : status;
}

/* Rank 0 chooses, so that the ranks cannot start from different weights. */
static ckpt_status choose(struct warm_start *start, ckpt_error *err)
{
    struct group *group = &start->run->group;
    struct {
        uint64_t position, count;
    } choice = {.count = start->count};
    ckpt_status status = group->rank == 0 ? find_first(start, &choice.position, err) : CKPT_OK;
    TRY(group_broadcast(group, status, &choice, sizeof choice, err));
    if (choice.count != start->count) {
        status = error_set(err, CKPT_MISMATCH, "it gives another number of fallbacks than rank 0");
    } else if (choice.position < start->count) {
        start->chosen = &start->sources[choice.position];
        status = open_chosen(start, err);
    } else if (start->count) {
        status = warn_of_none(start, err);
    }
    return group_agree(group, status, err);
}

static bool is_per_rank(const struct state_item *item)
{
    return item->flags & CKPT_ITEM_PER_RANK;
}

/* The source's item that was saved from `target`, by this rank or else by rank 0; or NULL. */
static const char *own_item(const struct warm_start *start, const struct state_item *target)
{
    if (!start->checkpoint || start->chosen->fallback.item)
        return NULL;
    uint32_t rank = is_per_rank(target) ? start->run->group.rank : 0;
    const struct manifest_entry *entry = load_find_rank_item(start->checkpoint, target->name, rank);
    if (!entry)
        entry = load_find_rank_item(start->checkpoint, target->name, 0);
    return entry ? entry->name : NULL;
}

static bool have_same_shapes(const ckpt_dict *first, const ckpt_dict *second)
{
    for (uint64_t i = 0; i < ckpt_dict_count(first); i++) {
        const ckpt_tensor *ours = ckpt_dict_at(first, i);
        const ckpt_tensor *theirs = ckpt_dict_find(second, ours->name);
        if (!theirs)
            return false;
        ckpt_tensor a = tensor_whole(ours), b = tensor_whole(theirs);
        if (!shape_equal(&a, &b))
            return false;
    }
    return ckpt_dict_count(first) == ckpt_dict_count(second);
}

static ckpt_status call_fill(const ckpt_fallback *fallback, const char *target, const char *item,
                             ckpt_error *err)
{
    ckpt_error said = ERROR_INIT;
    ckpt_status status = fallback->fill(fallback->context, target, item, &said);
    if (status != CKPT_OK)
        error_fill(err, status, said.os_error, "cannot fill \"%s\" from %s: %.900s", target,
                   fallback->path, said.message[0] ? said.message : "the callback failed");
    return status;
}

/* The item of the source that the model takes. NULL is its default one. */
static const char *item_for_model(const struct warm_start *start)
{
    const char *own = own_item(start, start->model);
    return own ? own : start->chosen->fallback.item;
}

/* Other weights take the item of their own name, or else the model's if they are a copy of it. */
static bool item_for_other(const struct warm_start *start, const struct state_item *other,
                           const char **item)
{
    /* A callback may have more to fill than the dict shows. */
    if (other->flags & (CKPT_ITEM_TRAINING | CKPT_ITEM_ALLOCATE) ||
        (!start->chosen->fallback.fill && !ckpt_dict_count(other->dict)))
        return false;
    const char *own = own_item(start, other);
    *item = own ? own : item_for_model(start);
    /* The rules are for the model's names, which the wrapper of an average may change. */
    return (own && is_weights(other)) || have_same_shapes(other->dict, start->model->dict);
}

static ckpt_status open_item(const struct warm_start *start, struct pairing *pairing,
                             ckpt_error *err)
{
    const ckpt_fallback *fallback = &start->chosen->fallback;
    const char *item = pairing->item;
    ckpt_options options = start->io.options;
    if (fallback->fill) /* which opens it again, and would repeat any warning */
        options.log = NULL;
    ckpt_status status =
        fallback->checkpoint
            ? ckpt_checkpoint_open_item(fallback->checkpoint, item, &pairing->reader, err)
            : ckpt_reader_open_item(fallback->path, item, &options, &pairing->reader, err);
    ckpt_reader *weights = NULL;
    if (status == CKPT_OK)
        status = ckpt_reader_open_weights(pairing->reader, pairing->target->dict, fallback->rules,
                                          &weights, err);
    if (weights) {
        pairing->whole = pairing->reader;
        pairing->reader = weights;
    }
    /* A callback may know a format that libckpt does not, and reports what it cannot read. */
    return fallback->fill && status != CKPT_NO_MEMORY ? CKPT_OK : status;
}

/* Scripts keep an average in many forms, and only a plain copy of the model can be restored. */
static ckpt_status find_imported_copy(const struct warm_start *start, const char *name, bool *found,
                                      ckpt_error *err)
{
    const ckpt_reader *model = start->pairings->reader;
    ckpt_reader *entry;
    ckpt_options quiet = start->io.options;
    quiet.log = NULL;
    ckpt_status status = reader_open_any(reader_path(model), name, &quiet, &entry, err);
    *found = status == CKPT_OK &&
             have_same_shapes(ckpt_reader_contents(entry), ckpt_reader_contents(model));
    ckpt_reader_free(entry);
    if (status != CKPT_OK && status != CKPT_WRONG_FORMAT)
        return status == CKPT_MISMATCH ? CKPT_OK : status;
    if (!*found)
        io_log(&start->io, CKPT_LOG_WARNING,
               "the entry \"%s\" of %s does not have the model's names and shapes, so \"%s\" takes "
               "the model's weights",
               name, reader_path(model), name);
    return CKPT_OK;
}

static ckpt_status add_pairing(struct warm_start *start, struct state_item *target,
                               const char *item, ckpt_error *err)
{
    const char *own = own_item(start, target);
    bool by_each_rank = own && strcmp(own, target->name) != 0;
    if (by_each_rank &&
        (!is_per_rank(target) || start->checkpoint->info.ranks < start->run->group.ranks))
        io_log(&start->io, CKPT_LOG_WARNING,
               "the fallback has \"%s\" for each of %" PRIu32 " ranks; %s rank 0's", target->name,
               start->checkpoint->info.ranks,
               is_per_rank(target) ? "further ranks take" : "it is not per-rank here, and takes");
    struct pairing *pairing = &start->pairings[start->pairing_count++];
    *pairing = (struct pairing){.target = target, .item = item};
    /* A checkpoint in one file may have a copy of the model, such as an average, under its name. */
    const struct pairing *model = start->pairings;
    bool has_entry = false;
    if (model->whole)
        TRY(entry_exists(model->whole, target->name, &has_entry, err));
    else if (model->reader && !model->item && reader_is_imported(model->reader))
        TRY(find_imported_copy(start, target->name, &has_entry, err));
    if (has_entry)
        pairing->item = target->name;
    return open_item(start, pairing, err);
}

/* It would go on with its first values, while other weights got what was meant for it. */
static ckpt_status check_model_is_filled(const struct warm_start *start, ckpt_error *err)
{
    for (size_t i = 0; i < start->state->item_count; i++) {
        const struct state_item *item = &start->state->items[i];
        if (is_weights(item) && !can_fill(item) && strcmp(item->name, MODEL_STEM) == 0)
            return error_set(err, CKPT_INVALID,
                             "the fallback %s cannot fill \"" MODEL_STEM "\", which has no "
                             "tensors to fill in place; give the model's own tensors as that item",
                             start->chosen->fallback.path);
    }
    return CKPT_OK;
}

static ckpt_status pair_items(struct warm_start *start, ckpt_error *err)
{
    struct state_item *model = start->model, *items = start->state->items;
    TRY(check_model_is_filled(start, err));
    if (!(start->pairings = mem_zeroed(start->state->item_count, sizeof *start->pairings)))
        return error_no_memory(err);
    TRY(add_pairing(start, model, item_for_model(start), err));
    for (struct state_item *other = items; other < items + start->state->item_count; other++) {
        const char *item;
        if (other != model && item_for_other(start, other, &item))
            TRY(add_pairing(start, other, item, err));
        else if (other != model && is_weights(other))
            io_log(&start->io, CKPT_LOG_WARNING,
                   "the fallback fills \"%s\", and leaves \"%s\" as it is", model->name,
                   other->name);
    }
    return CKPT_OK;
}

static ckpt_status check_shared_memory(const struct warm_start *start, ckpt_error *err)
{
    struct overlap_item *items = mem_zeroed(start->pairing_count, sizeof *items);
    if (!items)
        return error_no_memory(err);
    for (size_t i = 0; i < start->pairing_count; i++) {
        const struct pairing *pairing = &start->pairings[i];
        if (pairing->reader)
            items[i] = (struct overlap_item){.name = pairing->target->name,
                                             .reader = pairing->reader,
                                             .targets = pairing->target->dict};
    }
    ckpt_status status = overlaps_check_stored(items, start->pairing_count, err);
    mem_free(items);
    return status;
}

/* All that can be done before any rank touches its weights. */
static ckpt_status prepare(struct warm_start *start, struct fingerprint *print, ckpt_error *err)
{
    TRY(pair_items(start, err));
    TRY(check_shared_memory(start, err));
    if (start->run->group.ranks == 1 || is_per_rank(start->model))
        return CKPT_OK;
    for (size_t i = 0; i < start->pairing_count; i++) {
        const struct pairing *pairing = &start->pairings[i];
        if (pairing->reader && !is_per_rank(pairing->target))
            TRY(fingerprint_add(print, pairing->target->name, pairing->reader, err));
    }
    return CKPT_OK;
}

static ckpt_status fill_weights(struct warm_start *start, ckpt_error *err)
{
    const ckpt_fallback *fallback = &start->chosen->fallback;
    for (size_t i = 0; i < start->pairing_count; i++) {
        const struct pairing *pairing = &start->pairings[i];
        struct state_item *target = pairing->target;
        TRY(fallback->fill ? call_fill(fallback, target->name, pairing->item, err)
                           : ckpt_reader_restore(pairing->reader, target->dict, fallback->rules,
                                                 i == 0 ? &start->report : NULL, err));
        target->loaded = true;
    }
    return CKPT_OK;
}

static ckpt_status fall_back(struct warm_start *start, ckpt_error *err)
{
    struct group *group = &start->run->group;
    struct fingerprint print = {0};
    TRY(choose(start, err));
    if (!start->chosen)
        return CKPT_OK;
    TRY(fingerprint_compare(group, prepare(start, &print, err), &print, err));
    return group_agree(group, fill_weights(start, err), err);
}

static ckpt_status begin(struct warm_start *start, enum group_call_kind kind,
                         const ckpt_fallback *fallbacks, ckpt_error *err)
{
    start->io = io_start(&start->run->options);
    start->io.options.flags &= ~(uint32_t)CKPT_NO_VERIFY; /* all training will rest on this load */
    if (start->run->group.rank > 0)
        start->io.options.log = NULL;
    state_forget_loads(start->state);
    return group_enter(&start->run->group, check_arguments(start, fallbacks, err),
                       &(struct group_call){.kind = kind}, err);
}

static ckpt_status finish(struct warm_start *start, ckpt_status status, const ckpt_fallback **used,
                          ckpt_report **report)
{
    if (used)
        *used = status == CKPT_OK && start->chosen ? start->chosen->given : NULL;
    if (status != CKPT_OK)
        state_forget_loads(start->state);
    bool reports = report && (status == CKPT_OK || status == CKPT_MISMATCH);
    if (report)
        *report = reports ? start->report : NULL;
    if (!reports)
        ckpt_report_free(start->report);
    for (size_t i = 0; i < start->pairing_count; i++) {
        ckpt_reader_free(start->pairings[i].reader);
        ckpt_reader_free(start->pairings[i].whole);
    }
    mem_free(start->pairings);
    ckpt_checkpoint_free(start->checkpoint);
    mem_free(start->sources);
    return status;
}

ckpt_status ckpt_run_fall_back(ckpt_run *run, ckpt_state *state, const ckpt_fallback *fallbacks,
                               const ckpt_fallback **used, ckpt_report **report, ckpt_error *err)
{
    ckpt_error *failure = ERROR_OR_OWN(err);
    struct warm_start start = {.run = run, .state = state};
    ckpt_status status = run ? begin(&start, GROUP_FALL_BACK, fallbacks, failure)
                             : error_set(err, CKPT_INVALID, "%s: run is NULL", __func__);
    if (status == CKPT_OK)
        status = fall_back(&start, failure);
    return finish(&start, status, used, report);
}

ckpt_status ckpt_run_resume_or_fall_back(ckpt_run *run, ckpt_state *state,
                                         const ckpt_fallback *fallbacks, ckpt_checkpoint **found,
                                         const ckpt_fallback **used, ckpt_report **report,
                                         ckpt_error *err)
{
    ckpt_error *failure = ERROR_OR_OWN(err);
    struct warm_start start = {.run = run, .state = state};
    ckpt_checkpoint *resumed = NULL;
    ckpt_status status = run ? begin(&start, GROUP_RESUME_OR_FALL_BACK, fallbacks, failure)
                             : error_set(err, CKPT_INVALID, "%s: run is NULL", __func__);
    if (status == CKPT_OK)
        status = ckpt_run_resume(run, CKPT_LATEST, state, &resumed, failure);
    if (status == CKPT_OK && !resumed)
        status = fall_back(&start, failure);
    if (found)
        *found = resumed;
    else
        ckpt_checkpoint_free(resumed);
    return finish(&start, status, used, report);
}

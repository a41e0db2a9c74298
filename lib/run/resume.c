/* Loading a checkpoint into a state, and falling back past damage. */
#include <inttypes.h>

#include "base/alloc.h"
#include "file/reader.h"
#include "run/run.h"
#include "run/state.h"
#include "tensor/dict.h"

/* How often to choose again when a writer takes the chosen checkpoint away. */
#define MAX_ATTEMPTS 32

struct resume {
    ckpt_run *run;
    ckpt_state *state;
    struct strings damage; /* what is wrong with each checkpoint that was passed over */
    bool raced;            /* the last checkpoint changed while it was read */
    bool bound; /* an optional item has been touched, which another checkpoint might not replace */
    ckpt_checkpoint *loaded;
};

/* One item of the state, and where it comes from. */
struct source {
    const struct state_item *item;
    const struct manifest_entry *entry; /* NULL for an optional item that is not stored */
    ckpt_reader *reader;
    ckpt_dict *allocated;
    ckpt_dict *gains; /* the stored tensors that a growing item lacks */
};

struct load {
    struct resume *resume;
    const ckpt_checkpoint *checkpoint;
    struct io io;
};

typedef ckpt_status (*load_step)(struct load *load, struct source *source, ckpt_error *err);

static bool is_optional_in_place(const struct source *source)
{
    return (source->item->flags & (CKPT_ITEM_OPTIONAL | CKPT_ITEM_ALLOCATE)) == CKPT_ITEM_OPTIONAL;
}

static bool needs_trial(const struct load *load, const struct source *source)
{
    return is_optional_in_place(source) && !(load->io.options.flags & CKPT_NO_VERIFY);
}

static void expect_plain(struct load *load, const struct manifest_entry *entry)
{
    for (size_t i = 0; i < entry->files.count; i++)
        io_expect(&load->io, entry->files.at[i].tensors ? 0 : entry->files.at[i].size);
}

static ckpt_status open_source(struct load *load, struct source *source, ckpt_error *err)
{
    const ckpt_checkpoint *checkpoint = load->checkpoint;
    const struct state_item *item = source->item;
    if (checkpoint_find_item(checkpoint, item->name, &source->entry, err) != CKPT_OK) {
        if (item->flags & CKPT_ITEM_OPTIONAL)
            return CKPT_OK;
        return error_append(err, CKPT_MISMATCH, "; mark it optional, or resume from another step");
    }
    TRY(reader_open_recorded(checkpoint->info.path, &source->entry->files, &checkpoint->options,
                             &source->reader, err));
    expect_plain(load, source->entry);
    io_expect(&load->io, reader_bytes(source->reader) * (needs_trial(load, source) ? 2 : 1));
    if (item->flags & CKPT_ITEM_ALLOCATE)
        return CKPT_OK;
    ckpt_status status =
        reader_check(source->reader, item->dict, !(item->flags & CKPT_ITEM_GROW), err);
    return status == CKPT_NOT_FOUND ? error_reclassify(err, CKPT_MISMATCH) : status;
}

static ckpt_status load_gains(struct load *load, struct source *source, ckpt_error *err)
{
    const ckpt_dict *stored = ckpt_reader_contents(source->reader);
    source->gains = ckpt_dict_new();
    if (!source->gains)
        return error_no_memory(err);
    for (uint64_t i = 0; i < ckpt_dict_count(stored); i++) {
        ckpt_tensor tensor = *ckpt_dict_at(stored, i);
        tensor.flags = CKPT_TENSOR_OWNED;
        if (!ckpt_dict_find(source->item->dict, tensor.name))
            TRY(ckpt_dict_add_tensor(source->gains, &tensor, err));
    }
    return reader_read(source->reader, source->gains, &load->io, err);
}

/* Finds what damage it can while every target is still untouched. */
static ckpt_status try_out(struct load *load, struct source *source, ckpt_error *err)
{
    TRY(checkpoint_verify_plain(load->checkpoint, source->entry, &load->io, err));
    if (source->item->flags & CKPT_ITEM_ALLOCATE)
        return reader_load(source->reader, &source->allocated, &load->io, err);
    if (source->item->flags & CKPT_ITEM_GROW)
        TRY(load_gains(load, source, err));
    return needs_trial(load, source) ? reader_verify(source->reader, &load->io, err) : CKPT_OK;
}

/* If this meets damage, the older checkpoint overwrites all that it wrote. */
static ckpt_status fill_required(struct load *load, struct source *source, ckpt_error *err)
{
    if (source->allocated || is_optional_in_place(source))
        return CKPT_OK;
    return reader_read(source->reader, source->item->dict, &load->io, err);
}

static ckpt_status fill_optional(struct load *load, struct source *source, ckpt_error *err)
{
    if (!is_optional_in_place(source))
        return CKPT_OK;
    load->resume->bound = true;
    return reader_read(source->reader, source->item->dict, &load->io, err);
}

static void release_dict(void *dict, size_t size)
{
    (void)size;
    ckpt_dict_free(dict);
}

/* This comes last, so that nothing is gained from a checkpoint that turns out to be damaged. */
static ckpt_status grow(struct load *load, struct source *source, ckpt_error *err)
{
    (void)load;
    if (!source->gains)
        return CKPT_OK;
    ckpt_dict *dict = source->item->dict;
    TRY(dict_own(dict, release_dict, dict_retain(source->gains), 0, err));
    for (uint64_t i = 0; i < ckpt_dict_count(source->gains); i++)
        TRY(dict_append(dict, ckpt_dict_at(source->gains, i), err));
    TRY(dict_set_tree(dict, NULL, err));
    return dict_copy_metadata(dict, ckpt_reader_contents(source->reader), err);
}

static ckpt_status verify_attached(struct load *load, ckpt_error *err)
{
    const struct manifest *manifest = &load->checkpoint->manifest;
    for (size_t i = 0; i < manifest->entry_count; i++) {
        if (!manifest->entries[i].is_item)
            expect_plain(load, &manifest->entries[i]);
    }
    for (size_t i = 0; i < manifest->entry_count; i++) {
        if (!manifest->entries[i].is_item)
            TRY(checkpoint_verify_plain(load->checkpoint, &manifest->entries[i], &load->io, err));
    }
    return CKPT_OK;
}

static ckpt_status each_stored(struct load *load, struct source *sources, load_step step,
                               ckpt_error *err)
{
    for (size_t i = 0; i < load->resume->state->item_count; i++) {
        if (sources[i].reader)
            TRY(step(load, &sources[i], err));
    }
    return CKPT_OK;
}

static ckpt_status load_sources(struct load *load, struct source *sources, ckpt_error *err)
{
    const ckpt_state *state = load->resume->state;
    for (size_t i = 0; i < state->item_count; i++) {
        sources[i].item = &state->items[i];
        TRY(open_source(load, &sources[i], err));
    }
    TRY(verify_attached(load, err));
    TRY(each_stored(load, sources, try_out, err));
    TRY(each_stored(load, sources, fill_required, err));
    TRY(each_stored(load, sources, fill_optional, err));
    return each_stored(load, sources, grow, err);
}

static ckpt_status load_state(struct resume *resume, const ckpt_checkpoint *checkpoint,
                              ckpt_error *err)
{
    size_t count = resume->state->item_count;
    struct source *sources = mem_zeroed(count, sizeof(*sources));
    if (!sources)
        return error_no_memory(err);
    struct load load = {resume, checkpoint, io_start(&checkpoint->options)};
    ckpt_status status = load_sources(&load, sources, err);
    for (size_t i = 0; i < count; i++) {
        if (status == CKPT_OK && sources[i].allocated)
            dict_swap(sources[i].item->dict, sources[i].allocated);
        ckpt_dict_free(sources[i].allocated);
        ckpt_dict_free(sources[i].gains);
        ckpt_reader_free(sources[i].reader);
    }
    mem_free(sources);
    return status;
}

static ckpt_status resume_from(struct resume *resume, const ckpt_checkpoint *checkpoint,
                               ckpt_error *err)
{
    if (checkpoint_is_foreign(checkpoint))
        return error_set(err, CKPT_WRONG_FORMAT,
                         "%s is a checkpoint of %s, not of libckpt; restore its weights instead",
                         checkpoint->info.path,
                         checkpoint->info.layout == CKPT_LAYOUT_TRAINER ? "the Hugging Face Trainer"
                                                                        : "another tool");
    TRY(checkpoint_condition(checkpoint, err));
    ckpt_status status = load_state(resume, checkpoint, err);
    if (status == CKPT_OK)
        resume->loaded = checkpoint_retain(checkpoint);
    if (status != CKPT_DAMAGED)
        return status;
    status = checkpoint_explain(checkpoint, status, err);
    resume->raced = status == CKPT_NOT_FOUND;
    if (status == CKPT_DAMAGED)
        TRY(run_note_damage(resume->run, checkpoint, err));
    return status;
}

static ckpt_status resume_newest(struct resume *resume, const struct scan *scan, ckpt_error *err)
{
    for (size_t i = scan->count; i-- > 0;) {
        ckpt_status status = resume_from(resume, scan->at[i], err);
        if (status != CKPT_DAMAGED || resume->bound)
            return status;
        TRY(strings_add(&resume->damage, err->message, err));
    }
    return error_set(err, CKPT_DAMAGED,
                     "every checkpoint in %s is damaged; to start afresh, move them away: %s",
                     resume->run->path, resume->damage.at[0]);
}

static ckpt_status resume_latest(struct resume *resume, bool first_attempt, ckpt_error *err)
{
    struct scan scan;
    strings_clear(&resume->damage);
    TRY(run_scan(resume->run, &scan, err));
    ckpt_status status = CKPT_OK;
    /* Passing over it would silently throw away the training that someone linked in. */
    if (scan.linked_step > (scan.count ? scan.at[scan.count - 1]->info.step : -1))
        status = error_set(err, CKPT_WRONG_FORMAT,
                           "%s/" CHECKPOINT_PREFIX "%" PRId64 " is a symlink, which is never taken "
                           "for a checkpoint; put a copy in its place, or remove it",
                           resume->run->path, scan.linked_step);
    else if (scan.count)
        status = resume_newest(resume, &scan, err);
    else if (!first_attempt)
        status = error_set(err, CKPT_NOT_FOUND,
                           "the checkpoints in %s were deleted during a resume", resume->run->path);
    scan_clear(&scan);
    return status;
}

static ckpt_status resume_step(struct resume *resume, int64_t step, ckpt_error *err)
{
    ckpt_checkpoint *checkpoint = NULL;
    TRY(ckpt_run_find(resume->run, step, &checkpoint, err));
    ckpt_status status = resume_from(resume, checkpoint, err);
    ckpt_checkpoint_free(checkpoint);
    return status;
}

static ckpt_status choose_and_load(struct resume *resume, int64_t step, ckpt_error *err)
{
    for (int attempt = 1;; attempt++) {
        resume->raced = false;
        ckpt_status status = step == CKPT_LATEST ? resume_latest(resume, attempt == 1, err)
                                                 : resume_step(resume, step, err);
        if (!resume->raced || resume->bound || attempt == MAX_ATTEMPTS)
            return status;
    }
}

static void log_outcome(const struct resume *resume)
{
    struct io io = io_start(&resume->run->options);
    const ckpt_checkpoint_info *loaded = ckpt_checkpoint_describe(resume->loaded);
    for (size_t i = 0; i < resume->damage.count; i++) {
        if (loaded)
            io_log(&io, CKPT_LOG_WARNING, "%s; resuming from step %" PRId64, resume->damage.at[i],
                   loaded->step);
        else
            io_log(&io, CKPT_LOG_WARNING, "%s", resume->damage.at[i]);
    }
    if (loaded)
        io_log(&io, CKPT_LOG_INFO, "resumed step %" PRId64 " from %s", loaded->step, loaded->path);
}

ckpt_status ckpt_run_resume(ckpt_run *run, int64_t step, ckpt_state *state, ckpt_checkpoint **found,
                            ckpt_error *err)
{
    if (found)
        *found = NULL;
    REQUIRE(run);
    REQUIRE(state);
    run_settle(run);
    /* Warnings quote the messages of failures, even if the caller takes none. */
    ckpt_error failure = ERROR_INIT;
    struct resume resume = {.run = run, .state = state};
    ckpt_status status = choose_and_load(&resume, step, &failure);
    if (resume.loaded)
        run->last_step = resume.loaded->info.step;
    log_outcome(&resume);
    strings_clear(&resume.damage);
    if (found)
        *found = resume.loaded;
    else
        ckpt_checkpoint_free(resume.loaded);
    return status == CKPT_OK ? CKPT_OK : error_copy(err, &failure);
}

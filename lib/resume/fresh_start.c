/* Noticing that a run without checkpoints has been trained in before. */
#include "resume/fresh_start.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>

#include "os/folder.h"

#define DIGITS "0123456789"

/* So that a data set beside the run cannot hold up the start. */
#define MAX_LISTINGS 256

/* Each list ends with NULL. */
static const char *const checkpoint_words[] = {"checkpoint", "ckpt",  "model",    "weights",
                                               "step",       "epoch", "iter",     "last",
                                               "latest",     "best",  "snapshot", NULL};
static const char *const weights_suffixes[] = {
    ".safetensors", ".ckptz", ".ckpt", ".pt",    ".pth",      ".pth.tar",
    ".bin",         ".npz",   ".pkl",  ".h5",    ".pdparams", ".msgpack",
    ".distcp",      ".keras", ".gguf", ".index", NULL};
static const char *const report_suffixes[] = {".json", ".jsonl", ".yaml", ".yml", ".toml", ".txt",
                                              ".log",  ".out",   ".err",  ".csv", ".md",   ".html",
                                              ".png",  ".jpg",   ".gif",  ".wav", ".mp4",  NULL};

static bool ends_with_any(const char *name, const char *const *suffixes)
{
    while (*suffixes && !text_ends_with(name, *suffixes))
        suffixes++;
    return *suffixes != NULL;
}

static bool starts_with_word(const char *text)
{
    const char *const *word = checkpoint_words;
    while (*word && !text_starts_with(text, *word))
        word++;
    return *word != NULL;
}

/* As in "25" or "0100.pt". */
static bool is_bare_number(const char *name)
{
    size_t digits = strspn(name, DIGITS);
    return digits && (!name[digits] || name[digits] == '.');
}

/* As in "model_100", "global_step100" or "epoch=1-step=20.ckpt". */
static bool has_word_and_number(const char *name)
{
    for (const char *at = name; *at; at++) {
        bool begins_word = at == name || strchr("-_.", at[-1]);
        const char *after = at + strspn(at, "abcdefghijklmnopqrstuvwxyz");
        after += strspn(after, "-_=.");
        if (begins_word && starts_with_word(at) && strspn(after, DIGITS))
            return !strstr(name, "-of-"); /* a shard of one model, such as a fallback */
    }
    return false;
}

struct search {
    int listings_left;
    struct path found;
};

/* Leaves `names` empty unless `path` is a folder. */
static void list(struct search *search, const char *path, struct strings *names)
{
    if (search->listings_left-- <= 0 || os_list(path, names, NULL) != CKPT_OK)
        strings_clear(names);
}

/* A folder such as "step_100" may as well hold the samples or the logs of that step. */
static bool holds_only_reports(struct search *search, const char *path)
{
    struct strings names = {0};
    list(search, path, &names);
    bool only = names.count > 0;
    for (size_t i = 0; only && i < names.count; i++)
        only = ends_with_any(names.at[i], report_suffixes) || strstr(names.at[i], "tfevents");
    strings_clear(&names);
    return only;
}

static bool is_folder(const char *path)
{
    struct os_info info;
    return os_stat(path, &info, NULL) == CKPT_OK && info.kind == OS_FOLDER;
}

/*
 * Below the top, bare numbers are mostly the ranks of logs or the parts of a data set, and a
 * "model.pt" is mostly a fallback.
 */
static bool looks_like_a_checkpoint(struct search *search, const char *path, bool in_subfolder)
{
    const char *name = path_name(path);
    bool numbered = has_word_and_number(name) || (!in_subfolder && is_bare_number(name));
    if (ends_with_any(name, weights_suffixes))
        return numbered || (in_subfolder ? strcmp(name, "last.ckpt") == 0 : starts_with_word(name));
    return numbered && is_folder(path) && !holds_only_reports(search, path);
}

static bool search_names(struct search *search, const char *folder, const struct strings *names,
                         bool is_subfolder)
{
    for (size_t i = names->count; i-- > 0;)
        if (names->at[i][0] != '.' &&
            path_join(&search->found, folder, names->at[i], NULL) == CKPT_OK &&
            looks_like_a_checkpoint(search, search->found.text, is_subfolder))
            return true;
    return false;
}

static bool search_subfolder(struct search *search, const char *root, const char *name)
{
    struct path folder;
    struct strings names = {0};
    if (name[0] == '.' || path_join(&folder, root, name, NULL) != CKPT_OK ||
        !is_folder(folder.text))
        return false;
    list(search, folder.text, &names);
    bool found = search_names(search, folder.text, &names, true);
    strings_clear(&names);
    return found;
}

static bool search_run(struct search *search, const char *root)
{
    struct strings names = {0};
    list(search, root, &names);
    bool found = search_names(search, root, &names, false);
    for (size_t i = 0; !found && search->listings_left > 0 && i < names.count; i++)
        found = search_subfolder(search, root, names.at[i]);
    strings_clear(&names);
    return found;
}

/*
 * A save makes nothing but a work folder before it takes the lock to commit. So the lock counts
 * too, unless a work folder shows that the commit may have been cut short. Once that is cleared, a
 * first save that never ended looks like a lost run without scores or rules, which matters more.
 */
static bool may_have_committed(const ckpt_run *run)
{
    struct path path;
    struct strings names = {0};
    bool locked = false, at_work = false, more = false;
    if (path_join(&path, run->path, RUN_PRIVATE, NULL) != CKPT_OK ||
        os_list(path.text, &names, NULL) != CKPT_OK)
        strings_clear(&names);
    for (size_t i = 0; i < names.count; i++) {
        if (strcmp(names.at[i], "lock") == 0)
            locked = true;
        else if (text_starts_with(names.at[i], WORKDIR_KIND))
            at_work = true;
        else
            more |= names.at[i][0] != '.';
    }
    strings_clear(&names);
    return more || (locked && !at_work);
}

static void keep_highest_step(void *highest, const ckpt_score *score)
{
    if (score->step > *(int64_t *)highest)
        *(int64_t *)highest = score->step;
}

static void warn_of_loss(ckpt_run *run, const struct io *io)
{
    int64_t step = -1;
    if (ckpt_run_history(run, keep_highest_step, &step, NULL) == CKPT_OK && step >= 0)
        io_log(io, CKPT_LOG_WARNING,
               "%s has no checkpoint, but its history reaches step %" PRId64 ", so training starts "
               "afresh; put the checkpoints back to resume, or move its " RUN_PRIVATE
               " folder away if that is meant",
               run->path, step);
    else
        io_log(io, CKPT_LOG_WARNING,
               "%s has no checkpoint, but has been in use before, so training starts afresh; if "
               "any save has succeeded, put the checkpoints back to resume, or move "
               "its " RUN_PRIVATE " folder away if that is meant",
               run->path);
}

void fresh_start_warn(ckpt_run *run, const struct io *io)
{
    if (!io->options.log || run->warned_of_fresh_start)
        return;
    struct search search = {.listings_left = MAX_LISTINGS};
    bool lost = may_have_committed(run);
    if ((!lost && !search_run(&search, run->path)) ||
        atomic_exchange(&run->warned_of_fresh_start, true))
        return;
    if (lost)
        warn_of_loss(run, io);
    else
        io_log(io, CKPT_LOG_WARNING,
               "%s has no checkpoint of its own, so training starts afresh, though %s looks like "
               "one; to go on from that, open the run that holds it, or give it as a fallback",
               run->path, search.found.text);
}

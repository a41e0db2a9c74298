/* The role that an item has by its name. */
#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "format/foreign/model_files.h"
#include "state/state.h"

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

/* Whether a whole run of letters in `name` is one of `words`, in any case. */
static bool has_word(const char *name, const char *const *words)
{
    for (size_t length; *name; name += length ? length : 1) {
        length = strspn(name, LETTERS);
        for (const char *const *word = words; *word; word++)
            if (strlen(*word) == length && strncasecmp(name, *word, length) == 0)
                return true;
    }
    return false;
}

static bool names_an_average(const char *name)
{
    static const char *const averages[] = {"ema", "swa", "polyak", "averaged", NULL};
    static const char *const training[] = {"opt",       "optim",  "optimizer", "optimiser", "sched",
                                           "scheduler", "scaler", "lr",        "loss",      NULL};
    return has_word(name, averages) && !has_word(name, training);
}

uint32_t ckpt_item_default_role(const char *name)
{
    if (!name)
        return 0;
    if (text_starts_with(name, "model") || model_file_is_librarys(name))
        return CKPT_ITEM_WEIGHTS;
    return names_an_average(name) ? CKPT_ITEM_AVERAGE : CKPT_ITEM_TRAINING;
}

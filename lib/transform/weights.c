/*
 * Whether a call on a file of the Lightning plug-in is about its weights, or about all of it.
 *
 * Such a file also shows each tensor under a dotted name, as in "state_dict.net.bias". Targets or
 * rules that use those names always get them.
 */
#include "transform/weights.h"

#include "base/alloc.h"
#include "read/entry.h"
#include "read/reader.h"
#include "transform/match.h"

static ckpt_status match_names(struct match *match, const ckpt_reader *reader,
                               const ckpt_dict *targets, const ckpt_restore_rules *rules,
                               ckpt_error *err)
{
    return match_begin_names(match, reader_path(reader), ckpt_reader_contents(reader), targets,
                             rules, err);
}

static bool fills_a_target(const struct match *match)
{
    for (size_t i = 0; i < ckpt_dict_count(match->kept); i++)
        if (ckpt_dict_find(match->targets, ckpt_dict_at(match->kept, i)->name))
            return true;
    return false;
}

static bool uses_another_pattern(const struct match *match, const struct match *other)
{
    for (enum rule rule = 0; rule < RULE_KINDS; rule++)
        for (size_t i = 0; i < match->patterns[rule].count; i++)
            if (match->patterns[rule].at[i].used && !other->patterns[rule].at[i].used)
                return true;
    return false;
}

/* Changes `all` if some pattern matches in only one of the two readers. */
static ckpt_status follow_patterns(const ckpt_reader *reader, const ckpt_reader *weights,
                                   const ckpt_restore_rules *rules, bool *all, ckpt_error *err)
{
    struct match of_all = {0}, of_weights = {0};
    ckpt_status status = match_names(&of_all, reader, NULL, rules, err);
    if (status == CKPT_OK)
        status = match_names(&of_weights, weights, NULL, rules, err);
    if (status == CKPT_OK)
        *all = uses_another_pattern(&of_all, &of_weights) ||
               (*all && !uses_another_pattern(&of_weights, &of_all));
    return match_finish(&of_all, match_finish(&of_weights, status, NULL), NULL);
}

ckpt_status weights_open_by_rules(const ckpt_reader *reader, const ckpt_restore_rules *rules,
                                  bool rather_all, ckpt_reader **weights, ckpt_error *err)
{
    *weights = NULL;
    struct lightning_state state;
    TRY(entry_describe(reader, &state, err));
    if (!state.weights)
        return CKPT_OK;
    ckpt_status status = entry_open(reader, state.weights, weights, err);
    if (status == CKPT_WRONG_FORMAT) /* the module has no tensors, so it is no default */
        return CKPT_OK;
    bool all = rather_all;
    if (status == CKPT_OK)
        status = follow_patterns(reader, *weights, rules, &all, err);
    if (status != CKPT_OK || all) {
        ckpt_reader_free(*weights);
        *weights = NULL;
    }
    return status;
}

ckpt_status ckpt_reader_open_weights(const ckpt_reader *reader, const ckpt_dict *targets,
                                     const ckpt_restore_rules *rules, ckpt_reader **weights,
                                     ckpt_error *err)
{
    REQUIRE(weights);
    *weights = NULL;
    REQUIRE(reader);
    REQUIRE(targets);
    struct lightning_state state;
    TRY(entry_describe(reader, &state, err));
    if (!state.weights)
        return CKPT_OK;
    struct match match = {0};
    ckpt_status status = match_names(&match, reader, targets, rules, err);
    /* Whoever renames another entry must not get the default one because the names do not fit. */
    ckpt_restore_rules renames = {.size = sizeof renames, .rename = match.rules.rename};
    if (status == CKPT_OK && !fills_a_target(&match))
        status = weights_open_by_rules(reader, &renames, false, weights, err);
    return match_finish(&match, status, NULL);
}

ckpt_status weights_warn_of_rest(const ckpt_reader *reader, const char *destination,
                                 ckpt_error *err)
{
    struct lightning_state state;
    char *rest = NULL;
    TRY(entry_describe(reader, &state, err));
    TRY(entry_list(reader, state.weights, &rest, err));
    struct io io = io_start(reader_options(reader));
    io_log(&io, CKPT_LOG_WARNING,
           "%s gets only the entry \"%s\" of %s (left out: %s); a destination that ends "
           "in " LIGHTNING_SUFFIX " keeps them all",
           destination, state.weights, reader_path(reader), rest);
    mem_free(rest);
    return CKPT_OK;
}

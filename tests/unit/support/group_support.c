/* The ranks of a group as threads of the test. */
#include "group_support.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"

enum { CHANNELS = 2 };

struct channel {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    const void **mine; /* what the ranks that wait have brought */
    void **all;
    uint64_t length;
    uint32_t waiting;
    uint64_t round;
    bool cut;
    bool deserted; /* a rank has returned from its job */
    bool misused;
};

/* A rank's end of a channel. */
struct line {
    struct channel *channel;
    struct rank *rank;
};

_Thread_local struct rank *this_rank;

static void copy_to_all_ranks(struct channel *channel, uint32_t count)
{
    for (uint32_t from = 0; from < count; from++)
        memcpy((char *)channel->all[0] + from * channel->length, channel->mine[from],
               channel->length);
    for (uint32_t to = 1; to < count; to++)
        memcpy(channel->all[to], channel->all[0], count * channel->length);
    channel->waiting = 0;
    channel->round++;
}

static ckpt_status allgather(void *context, const void *mine, void *all, uint64_t length,
                             ckpt_error *error)
{
    struct channel *channel = ((struct line *)context)->channel;
    struct rank *rank = ((struct line *)context)->rank;
    pthread_mutex_lock(&channel->mutex);
    uint64_t round = channel->round;
    if (__atomic_add_fetch(&rank->allgathers, 1, __ATOMIC_RELAXED) == rank->failing_allgather)
        channel->cut = true;
    if (!channel->cut && channel->waiting && channel->length != length)
        channel->cut = channel->misused = true;
    channel->length = length;
    channel->mine[rank->index] = mine;
    channel->all[rank->index] = all;
    const bool last = !channel->cut && ++channel->waiting == rank->count;
    if (last)
        copy_to_all_ranks(channel, rank->count);
    while (channel->round == round && !channel->cut && !channel->deserted)
        pthread_cond_wait(&channel->changed, &channel->mutex);
    bool done = channel->round != round;
    if (!done && !channel->cut)
        channel->cut = channel->misused = true;
    if (last || channel->cut) /* if each rank woke all, a round would take quadratic time */
        pthread_cond_broadcast(&channel->changed);
    pthread_mutex_unlock(&channel->mutex);
    return done ? CKPT_OK : error_set(error, CKPT_IO, "the channel is cut");
}

struct ranks *ranks_new(uint32_t count)
{
    struct ranks *ranks = malloc(sizeof *ranks);
    *ranks = (struct ranks){.count = count,
                            .at = calloc(count, sizeof *ranks->at),
                            .channels = calloc(CHANNELS, sizeof *ranks->channels),
                            .lines = calloc(count, CHANNELS * sizeof *ranks->lines)};
    for (int i = 0; i < CHANNELS; i++)
        ranks->channels[i] = (struct channel){.mutex = PTHREAD_MUTEX_INITIALIZER,
                                              .changed = PTHREAD_COND_INITIALIZER,
                                              .mine = (const void **)calloc(count, sizeof(void *)),
                                              .all = (void **)calloc(count, sizeof(void *))};
    for (uint32_t index = 0; index < count; index++) {
        struct line *lines = &ranks->lines[(size_t)index * CHANNELS];
        for (int i = 0; i < CHANNELS; i++)
            lines[i] = (struct line){&ranks->channels[i], &ranks->at[index]};
        ranks->at[index] = (struct rank){.index = index,
                                         .count = count,
                                         .group = {.size = sizeof(ckpt_group),
                                                   .rank = index,
                                                   .ranks = count,
                                                   .allgather = allgather,
                                                   .context = &lines[0],
                                                   .background_context = &lines[1]}};
    }
    return ranks;
}

static void record_warning(void *context, int32_t level, const char *message)
{
    struct rank *rank = context;
    size_t used = strlen(rank->warnings);
    if (level == CKPT_LOG_WARNING)
        snprintf(rank->warnings + used, sizeof rank->warnings - used, "%s\n", message);
}

void rank_open(struct rank *rank, const char *path, const ckpt_run_options *options)
{
    ckpt_run_options own = options ? *options : (ckpt_run_options){0};
    ckpt_options io = own.io ? *own.io : (ckpt_options){0};
    io.size = sizeof io;
    io.log = record_warning;
    io.context = rank;
    own.size = sizeof own;
    own.io = &io;
    own.group = &rank->group;
    ckpt_run_free(rank->run);
    assert_ok(ckpt_run_open(path, &own, &rank->run, &err));
}

void ranks_open(struct ranks *ranks, const char *path, const ckpt_run_options *options)
{
    for (uint32_t index = 0; index < ranks->count; index++)
        rank_open(&ranks->at[index], path, options);
}

struct worker {
    pthread_t thread;
    struct channel *channel;
    struct rank *rank;
    ckpt_status (*job)(struct rank *rank);
};

static void *work(void *argument)
{
    struct worker *worker = argument;
    this_rank = worker->rank;
    this_rank->err = ERROR_INIT;
    this_rank->status = worker->job(this_rank);
    pthread_mutex_lock(&worker->channel->mutex);
    worker->channel->deserted = true;
    pthread_cond_broadcast(&worker->channel->changed);
    pthread_mutex_unlock(&worker->channel->mutex);
    return NULL;
}

void ranks_try(struct ranks *ranks, ckpt_status (*job)(struct rank *rank))
{
    struct worker *workers = calloc(ranks->count, sizeof *workers);
    ranks->channels[0].deserted = false;
    for (uint32_t i = 0; i < ranks->count; i++) {
        workers[i] = (struct worker){.channel = ranks->channels, .rank = &ranks->at[i], .job = job};
        assert_int_equal(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
    }
    for (uint32_t i = 0; i < ranks->count; i++)
        pthread_join(workers[i].thread, NULL);
    free(workers);
    assert_false(ranks->channels[0].misused);
}

ckpt_status ranks_run(struct ranks *ranks, ckpt_status (*job)(struct rank *rank))
{
    ranks_try(ranks, job);
    const struct rank *first = ranks->at;
    for (uint32_t i = 1; i < ranks->count; i++) {
        if (first->status != CKPT_OK || ranks->at[i].status != CKPT_OK)
            assert_string_equal(ranks->at[i].err.message, first->err.message);
        assert_int_equal(ranks->at[i].status, first->status);
    }
    err = first->err;
    return first->status;
}

void ranks_free(struct ranks *ranks)
{
    for (uint32_t i = 0; i < ranks->count; i++)
        ckpt_run_free(ranks->at[i].run);
    for (int i = 0; i < CHANNELS; i++) {
        assert_false(ranks->channels[i].misused);
        free((void *)ranks->channels[i].mine);
        free((void *)ranks->channels[i].all);
    }
    free(ranks->lines);
    free(ranks->channels);
    free(ranks->at);
    free(ranks);
}

/* Choosing the states to try: all of them where they are few, and otherwise the telling ones. */
#include <stdlib.h>
#include <string.h>

#include "disk_model.h"
#include "support.h"

enum { SEEN_ROOM = 1 << 16 };

struct walk {
    const struct disk *disk;
    const struct search *search;
    uint64_t *seen; /* an open-addressed set of digests */
    size_t seen_count;
    uint64_t seed;
    bool ended;
    /* Of the point in hand. */
    struct cut cut;
    int unsynced[DISK_EVENTS];
    int count;
};

static bool is_new(struct walk *walk, uint64_t digest)
{
    digest |= (uint64_t)1 << 63;
    size_t at = digest % SEEN_ROOM;
    while (walk->seen[at] && walk->seen[at] != digest)
        at = (at + 1) % SEEN_ROOM;
    if (walk->seen[at])
        return false;
    disk_require(++walk->seen_count < SEEN_ROOM, "room for a state");
    walk->seen[at] = digest;
    return true;
}

static void try_cut(struct walk *walk)
{
    if (walk->ended)
        return;
    struct cut cut = walk->cut;
    disk_complete_cut(walk->disk, &cut);
    if (is_new(walk, disk_digest(walk->disk, &cut, walk->search->debris)))
        walk->ended = !walk->search->visit(walk->search->context, walk->disk, &cut);
}

static unsigned fate_count(const struct walk *walk, int nth)
{
    return walk->disk->events[walk->unsynced[nth]].kind == EVENT_WRITE ? GARBLED + 1 : LOST + 1;
}

static void set_fate(struct walk *walk, int nth, uint64_t fate)
{
    walk->cut.fates[walk->unsynced[nth]] = (uint8_t)fate;
}

static void keep_first(struct walk *walk, int kept)
{
    for (int nth = 0; nth < walk->count; nth++)
        set_fate(walk, nth, nth < kept ? KEPT : LOST);
}

/* Each prefix, each event as the only one harmed, and each as the only one kept. */
static void try_systematic(struct walk *walk)
{
    for (int kept = 0; kept <= walk->count; kept++) {
        keep_first(walk, kept);
        try_cut(walk);
    }
    for (int nth = 0; nth < walk->count; nth++) {
        keep_first(walk, walk->count);
        for (unsigned fate = LOST; fate < fate_count(walk, nth); fate++) {
            set_fate(walk, nth, fate);
            try_cut(walk);
        }
        keep_first(walk, 0);
        set_fate(walk, nth, KEPT);
        try_cut(walk);
    }
}

static void try_combinations(struct walk *walk)
{
    uint64_t samples = (uint64_t)walk->search->samples, total = 1;
    for (int nth = 0; nth < walk->count && total <= samples; nth++)
        total *= fate_count(walk, nth);
    for (uint64_t i = 0; i < total && i < samples; i++) {
        uint64_t digits = i;
        for (int nth = 0; nth < walk->count; nth++) {
            unsigned fates = fate_count(walk, nth);
            set_fate(walk, nth,
                     (total <= samples ? digits : next_random(&walk->seed) >> 8) % fates);
            digits /= fates;
        }
        try_cut(walk);
    }
}

/* Any other point has only states that the next has too, as those that lose the event between. */
static bool is_peak(const struct disk *disk, int point)
{
    return point == disk->event_count || disk->events[point].kind == EVENT_SYNC ||
           disk->events[point].durable;
}

bool disk_search(const struct disk *disk, int first, const struct search *search)
{
    struct walk walk = {.disk = disk, .search = search, .seed = 1};
    walk.seen = calloc(SEEN_ROOM, sizeof *walk.seen);
    disk_require(walk.seen, "memory");
    for (int point = disk->event_count; point >= first && !walk.ended; point--) {
        if (!is_peak(disk, point))
            continue;
        walk.cut = (struct cut){.point = point};
        walk.count = disk_unsynced(disk, point, walk.unsynced);
        try_systematic(&walk);
        try_combinations(&walk);
    }
    free(walk.seen);
    return !walk.ended;
}

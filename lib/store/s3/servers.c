/* What this process has learned of servers: which have answered, and where their buckets are. */
#include "store/s3/servers.h"

#include "os/monitor.h"
#include "store/s3/sha256.h"

#define MAX_FACTS 256

/* The monitor guards these. The oldest gives way, and can be learned again. */
static struct fact {
    struct digest server, bucket; /* digests, which have one size */
    char region[REGION_SIZE];
} facts[MAX_FACTS];
static size_t next_fact;

static struct fact fact_about(struct span server, struct span bucket)
{
    return (struct fact){.server = sha256(server.at, span_length(server)),
                         .bucket = sha256(bucket.at, span_length(bucket))};
}

static struct fact *find(const struct fact *about)
{
    for (struct fact *fact = facts; fact < facts + MAX_FACTS; fact++)
        if (memcmp(fact, about, offsetof(struct fact, region)) == 0)
            return fact;
    return NULL;
}

static bool recall(struct fact *fact)
{
    os_monitor_enter();
    const struct fact *known = find(fact);
    if (known)
        *fact = *known;
    os_monitor_leave();
    return known;
}

static void remember(struct fact fact)
{
    os_monitor_enter();
    struct fact *known = find(&fact);
    *(known ? known : &facts[next_fact++ % MAX_FACTS]) = fact;
    os_monitor_leave();
}

bool server_has_answered(struct span origin)
{
    struct fact fact = fact_about(origin, span_of(""));
    return recall(&fact);
}

void server_mark_answered(struct span origin)
{
    remember(fact_about(origin, span_of("")));
}

void server_find_region(const char *endpoint, struct span bucket, char region[REGION_SIZE])
{
    struct fact fact = fact_about(span_of(endpoint), bucket);
    if (recall(&fact))
        memcpy(region, fact.region, REGION_SIZE);
}

void server_set_region(const char *endpoint, struct span bucket, const char region[REGION_SIZE])
{
    struct fact fact = fact_about(span_of(endpoint), bucket);
    memcpy(fact.region, region, REGION_SIZE);
    remember(fact);
}

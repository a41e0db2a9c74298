/* Connections that are kept between requests, each used by one thread at a time. */
#include "store/s3/pool.h"

#include "os/monitor.h"
#include "os/process.h"

/* Each holds three descriptors. */
#define MAX_IDLE 32

/* The monitor guards these. */
static struct connection idle[MAX_IDLE];
static size_t idle_count;
static long owner;

/* A child must not even close its parent's connections: TLS would say goodbye on them. */
static void enter(void)
{
    long process = os_process_id();
    os_monitor_enter();
    if (owner != process)
        idle_count = 0;
    owner = process;
}

static void close_connection(struct connection connection)
{
    if (connection.easy)
        libcurl.easy_cleanup(connection.easy);
    if (connection.multi)
        libcurl.multi_cleanup(connection.multi);
}

ckpt_status pool_take(struct connection *connection, ckpt_error *err)
{
    enter();
    *connection = idle_count ? idle[--idle_count] : (struct connection){0};
    os_monitor_leave();
    if (connection->multi)
        return CKPT_OK;
    struct connection made = {libcurl.multi_init(), libcurl.easy_init()};
    if (!made.multi || !made.easy) {
        close_connection(made);
        return error_no_memory(err);
    }
    *connection = made;
    return CKPT_OK;
}

void pool_give_back(struct connection connection)
{
    libcurl.easy_reset(connection.easy);
    enter();
    bool has_room = idle_count < MAX_IDLE;
    if (has_room)
        idle[idle_count++] = connection;
    os_monitor_leave();
    if (!has_room)
        close_connection(connection);
}

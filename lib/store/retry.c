/* Pausing between attempts at a request that has failed in a way that may pass. */
#include "store/retry.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "os/process.h"

/* With these, a store may be away for about half a minute. */
#define DEFAULT_ATTEMPTS 10
#define FIRST_PAUSE 0.1
#define LONGEST_PAUSE 10.0

#define SECONDS_BETWEEN_ASKING 0.05

ckpt_status retry_read_setting(const char *name, unsigned *number, ckpt_error *err)
{
    const char *text = os_variable(name);
    if (!text)
        return CKPT_OK;
    size_t digits = strspn(text, "0123456789");
    unsigned long value = strtoul(text, NULL, 10);
    if (text[digits] || digits > 6 || value == 0)
        return error_set(err, CKPT_INVALID,
                         "%s is \"%s\"; set it to a whole number from 1 up, or unset it", name,
                         text);
    *number = (unsigned)value;
    return CKPT_OK;
}

/* The clock's microseconds are jitter enough to keep the ranks of a job apart. */
static double pause_after(unsigned failures)
{
    double longest = fmin(LONGEST_PAUSE, FIRST_PAUSE * exp2(failures - 1));
    return longest * (1 + fmod(os_monotonic_time() * 1e4, 1)) / 2;
}

bool retry_again(struct retry *retry, ckpt_status *status, ckpt_stop_fn stop, void *context,
                 ckpt_error *err)
{
    if (*status != CKPT_IO || err->os_error != EAGAIN)
        return false;
    unsigned attempts = DEFAULT_ATTEMPTS;
    if (retry_read_setting("CKPT_STORE_ATTEMPTS", &attempts, err) != CKPT_OK) {
        *status = CKPT_INVALID;
        return false;
    }
    if (++retry->failures >= attempts) {
        err->os_error = RETRY_STORE_IS_AWAY;
        if (attempts > 1)
            error_add(err, false, " (tried %u times)", attempts);
        return false;
    }
    int naps = (int)ceil(pause_after(retry->failures) / SECONDS_BETWEEN_ASKING);
    for (; naps > 0 && !stop(context); naps--)
        os_sleep(SECONDS_BETWEEN_ASKING);
    if (naps > 0)
        *status = error_prepend(err, CKPT_CANCELLED, "cancelled while waiting to try again: ");
    return naps == 0;
}

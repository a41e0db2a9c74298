/* Numbers as people read them. */
#include "figures.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "failure.h"

#define UNKNOWN ((struct figure){"-"})
#define YEAR_10000 253402300800.0

enum { MINUTE = 60, HOUR = 60 * MINUTE, DAY = 24 * HOUR };

PRINTF_LIKE(1, 2) static struct figure figure(const char *format, ...)
{
    struct figure result;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(result.text, sizeof result.text, format, arguments);
    va_end(arguments);
    return result;
}

struct figure figure_count(uint64_t count)
{
    struct figure groups = {""};
    for (; count >= 1000; count /= 1000)
        groups = figure(",%03" PRIu64 "%s", count % 1000, groups.text);
    return figure("%" PRIu64 "%s", count, groups.text);
}

struct figure figure_count_of(uint64_t count, const char *noun)
{
    return figure("%s %s%s", figure_count(count).text, noun, count == 1 ? "" : "s");
}

struct figure figure_bytes(uint64_t bytes)
{
    if (bytes < 1000)
        return figure("%" PRIu64 " B", bytes);
    const char *unit = "kMGTPE";
    double amount = (double)bytes / 1000;
    for (; amount >= 999.95; unit++)
        amount /= 1000;
    return figure("%.1f %cB", amount, *unit);
}

struct figure figure_score(double score)
{
    return isnan(score) ? figure("nan") : figure("%.6g", score);
}

struct figure figure_exact(double number)
{
    if (!isfinite(number))
        return figure_score(number);
    /* %g drops trailing zeros, so for all but subnormals, DBL_DIG digits cover the shorter forms.
     */
    for (int digits = isnormal(number) ? DBL_DIG : 1;; digits++) {
        struct figure attempt = figure("%.*g", digits, number);
        if (strtod(attempt.text, NULL) == number)
            return attempt;
    }
}

struct figure figure_age(double then)
{
    if (!(then > 0))
        return UNKNOWN;
    /* Another machine's clock may be ahead of ours. */
    double now = (double)time(NULL);
    int64_t seconds = then < now ? (int64_t)(now - then) : 0;
    if (seconds < MINUTE)
        return figure("%" PRId64 "s", seconds);
    if (seconds < HOUR)
        return figure("%" PRId64 "m", seconds / MINUTE);
    if (seconds / DAY < 2)
        return figure("%" PRId64 "h", seconds / HOUR);
    return figure("%" PRId64 "d", seconds / DAY);
}

struct figure figure_date(double then)
{
    if (!(then > 0 && then < YEAR_10000))
        return UNKNOWN;
    time_t seconds = (time_t)then;
    struct tm local;
    struct figure date;
    if (!localtime_r(&seconds, &local) ||
        !strftime(date.text, sizeof date.text, "%F %T %Z", &local))
        return UNKNOWN;
    return date;
}

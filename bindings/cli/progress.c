/* Showing the library's work: warnings and a progress bar on stderr, and Ctrl-C. */
#include "progress.h"

#include <signal.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#include "figures.h"
#include "text.h"

enum { BAR_CELLS = 24, FULL_WIDTH = 66 };
#define REDRAW_SECONDS 0.1

static volatile sig_atomic_t interruption;

static struct {
    const char *activity; /* NULL unless stderr is a terminal */
    int columns;          /* taken by what is on the screen */
    double drawn_at;
} bar;

static void on_signal(int number)
{
    interruption = number;
}

/* The handler runs once, so a second Ctrl-C stops work that no longer reports progress. */
static void catch_signal(int number)
{
    struct sigaction action;
    if (sigaction(number, NULL, &action) != 0 || action.sa_handler == SIG_IGN)
        return;
    action.sa_handler = on_signal;
    action.sa_flags = SA_RESTART | SA_RESETHAND;
    sigaction(number, &action, NULL);
}

static bool terminal_is_narrow(void)
{
    struct winsize window;
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0 &&
           window.ws_col < FULL_WIDTH;
}

static void draw(uint64_t done, uint64_t total)
{
    double fraction = done < total ? (double)done / (double)total : 1;
    const char *full = text_is_unicode() ? "█" : "#";
    const char *empty = text_is_unicode() ? "░" : "-";

    /* A line that wraps cannot be drawn over. */
    bar.columns = fprintf(stderr, "\r%s %3d%%", bar.activity, (int)(100 * fraction)) - 1;
    if (!terminal_is_narrow()) {
        fputc(' ', stderr);
        for (int i = 0; i < BAR_CELLS; i++)
            fputs(i < (int)(fraction * BAR_CELLS) ? full : empty, stderr);
        bar.columns += 1 + BAR_CELLS;
        bar.columns +=
            fprintf(stderr, " %8s of %-8s", figure_bytes(done).text, figure_bytes(total).text);
    }
    fflush(stderr);
}

int32_t progress_is_interrupted(void *context)
{
    (void)context;
    return interruption != 0;
}

static int32_t on_quiet_progress(void *context, uint64_t done, uint64_t total)
{
    (void)done;
    (void)total;
    return progress_is_interrupted(context);
}

const ckpt_options progress_quiet = {.size = sizeof progress_quiet, .progress = on_quiet_progress};

static int32_t on_progress(void *context, uint64_t done, uint64_t total)
{
    struct timespec clock;
    clock_gettime(CLOCK_MONOTONIC, &clock);
    double now = (double)clock.tv_sec + (double)clock.tv_nsec / 1e9;
    if (bar.activity && total &&
        (!bar.columns || done >= total || now - bar.drawn_at >= REDRAW_SECONDS)) {
        draw(done, total);
        bar.drawn_at = now;
    }
    return progress_is_interrupted(context);
}

static void on_log(void *context, int32_t level, const char *message)
{
    (void)context;
    if (level < CKPT_LOG_WARNING)
        return;
    progress_erase();
    complain("warning: %s", message);
}

void progress_attach(ckpt_options *io, const char *activity)
{
    io->log = on_log;
    if (!activity)
        return;
    io->progress = on_progress;
    bar.activity = isatty(STDERR_FILENO) ? activity : NULL;
    catch_signal(SIGINT);
    catch_signal(SIGTERM);
}

void progress_erase(void)
{
    if (!bar.columns)
        return;
    /* The terminal echoes Ctrl-C as two more characters. */
    fprintf(stderr, "\r%*s\r", bar.columns + 2, "");
    fflush(stderr);
    bar.columns = 0;
}

void progress_pass_on_interrupt(void)
{
    if (interruption)
        raise(interruption);
}

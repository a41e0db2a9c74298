/* The ckpt command: reads the command line, runs one command, and reports how it went. */
#include <errno.h>
#include <fcntl.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "help.h"
#include "parse.h"
#include "progress.h"
#include "text.h"

enum { EXIT_USAGE = 2 };

const struct command *const commands[] = {
    &inspect_command, &verify_command, &diff_command,    &ls_command,      &prune_command,
    &sweep_command,   &export_command, &convert_command, &average_command, &pin_command,
    &unpin_command,   &score_command,  &push_command,    &pull_command,    NULL,
};

static void prepare_streams(void)
{
    /* If one is closed, a file of the library's could take its number and receive our messages. */
    int descriptor = 0;
    do
        descriptor = open("/dev/null", O_RDONLY);
    while (descriptor >= 0 && descriptor <= STDERR_FILENO);
    if (descriptor >= 0)
        close(descriptor);

    setvbuf(stderr, NULL, _IOLBF, BUFSIZ);
    /* Only the character set follows the locale: numbers read and print alike everywhere. */
    setlocale(LC_CTYPE, "");
}

static ckpt_status show_help(const struct command *command, struct json *json, ckpt_error *err)
{
    if (!json) {
        help_print(stdout, command);
        return CKPT_OK;
    }
    char *help = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&help, &length);
    if (!out)
        return fail_no_memory(err);
    help_print(out, command);
    fclose(out);
    json_put_text(json, "help", help);
    free(help);
    return CKPT_OK;
}

static void show_version(struct json *json)
{
    if (json) {
        json_put_text(json, "version", ckpt_version());
        json_put_text(json, "crc32", ckpt_crc32_provider());
    } else {
        say("ckpt %s (CRC-32: %s)", ckpt_version(), ckpt_crc32_provider());
    }
}

static ckpt_status dispatch(const struct command *command, struct call *call, ckpt_error *err)
{
    if (call->settings.help)
        return show_help(command, call->json, err);
    if (call->settings.version) {
        show_version(call->json);
        return CKPT_OK;
    }
    if (call->settings.single_writer)
        call->settings.io.flags |= CKPT_SINGLE_WRITER;
    progress_attach(&call->settings.io, command->activity);
    ckpt_status status = command->run(call, err);
    progress_erase();
    return status;
}

static void finish_report(struct json *json, ckpt_status status, const ckpt_error *err)
{
    json_return_to_root(json);
    if (status != CKPT_OK)
        json_put_problem(json, "error", status, err->message);
    json_close(json);
}

static bool flush_stdout(void)
{
    errno = 0;
    if (fflush(stdout) == 0 && !ferror(stdout))
        return true;
    complain("cannot write to standard output: %s", errno ? strerror(errno) : "a write failed");
    return false;
}

int main(int argc, char **argv)
{
    prepare_streams();

    const struct command *command = NULL;
    struct call call;
    struct json report = {0};
    ckpt_error err = {.size = sizeof err};
    ckpt_status parsed = parse_command_line(argv + (argc > 0), &command, &call, &err);
    if (call.settings.json) {
        call.json = &report;
        json_open_object(call.json, NULL);
    }
    ckpt_status status = parsed == CKPT_OK ? dispatch(command, &call, &err) : parsed;
    if (call.json)
        finish_report(call.json, status, &err);

    settings_clear(&call.settings);

    bool flushed = flush_stdout();
    if (status != CKPT_OK && !call.explained)
        complain("%s", err.message);
    if (parsed != CKPT_OK)
        help_remind(stderr, command);
    progress_pass_on_interrupt();
    if (status == CKPT_INVALID)
        return EXIT_USAGE;
    return status == CKPT_OK && flushed && !call.exit_failure ? EXIT_SUCCESS : EXIT_FAILURE;
}

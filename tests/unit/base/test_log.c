/* The ready-made log. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "support.h"

static void assert_prints(int32_t level, const char *message, const char *expected)
{
    int saved = dup(STDERR_FILENO), file = open("log", O_WRONLY | O_CREAT | O_TRUNC, 0600);
    assert_true(saved >= 0 && file >= 0 && dup2(file, STDERR_FILENO) >= 0);
    ckpt_log_stderr(NULL, level, message);
    assert_true(dup2(saved, STDERR_FILENO) >= 0 && close(saved) == 0 && close(file) == 0);
    char *printed = get_file("log", NULL);
    assert_string_equal(printed, expected);
    free(printed);
}

static void only_warnings_are_printed(void **state)
{
    (void)state;
    assert_prints(CKPT_LOG_WARNING, "na\xc3\xafve %s", "ckpt: warning: na\xc3\xafve %s\n");
    assert_prints(CKPT_LOG_INFO, "saved", "");
    assert_prints(CKPT_LOG_WARNING, NULL, "");
}

static void text_cannot_drive_the_terminal(void **state)
{
    (void)state;
    assert_prints(CKPT_LOG_WARNING, "\x1b[2J\n\xc2\x9b \xe2\x80\xa8 \x9b \xe2\x80",
                  "ckpt: warning: \\x1b[2J\\x0a\\u009b \\u2028 \\x9b \\xe2\\x80\n");
}

static void a_long_line_is_printed_whole(void **state)
{
    (void)state;
    enum { LENGTH = 3000 };
    static char message[LENGTH + 1], expected[4 * LENGTH + 32] = "ckpt: warning: ";
    char *end = expected + strlen(expected);
    memset(message, '\t', LENGTH);
    for (int i = 0; i < LENGTH; i++)
        end = stpcpy(end, "\\x09");
    *end = '\n';
    assert_prints(CKPT_LOG_WARNING, message, expected);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(only_warnings_are_printed),
        TEST(text_cannot_drive_the_terminal),
        TEST(a_long_line_is_printed_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

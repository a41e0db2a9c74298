/* Reading the AWS tools' files of profiles, without I/O. */
#include "store/s3/profile.h"

struct line {
    struct span text;
    size_t indent;
};

/* Within a word, as in a secret or a URL, these characters start no comment. */
static struct span without_comment(struct span text)
{
    for (const char *at = text.at; at < text.end; at++)
        if ((*at == '#' || *at == ';') && (at == text.at || at[-1] == ' ' || at[-1] == '\t'))
            return span_trimmed((struct span){text.at, at});
    return text;
}

static bool next_line(struct span *rest, struct line *line)
{
    while (rest->at < rest->end) {
        /* Files that were joined with cat have a byte order mark in the middle too. */
        span_skip(rest, "\xef\xbb\xbf");
        struct span whole = span_take_until(rest, "\r\n");
        rest->at += rest->at < rest->end;
        line->text = without_comment(span_trimmed(whole));
        line->indent = (size_t)(line->text.at - whole.at);
        if (span_length(line->text))
            return true;
    }
    return false;
}

/* `heading` follows the bracket. */
static bool opens(struct span heading, struct section section)
{
    struct span name = span_trimmed(span_take_until(&heading, "]"));
    if (*section.kind && !span_equals(span_take_until(&name, " \t"), span_of(section.kind)))
        return false;
    name = span_trimmed(name);
    if (span_length(name) >= 2 && span_starts_with_any(name, "\"'") && name.end[-1] == *name.at)
        name = (struct span){name.at + 1, name.end - 1};
    return span_equals(name, section.name);
}

bool profile_has_section(struct section section)
{
    for (struct line line; next_line(&section.file, &line);)
        if (span_skip(&line.text, "[") && opens(line.text, section))
            return true;
    return false;
}

bool profile_find(struct section section, const char *parent, const char *key, struct span *value)
{
    bool found = false, inside = false;
    struct line above = {.indent = SIZE_MAX}; /* a key without a value, which others may nest in */
    for (struct line line; next_line(&section.file, &line);) {
        if (span_skip(&line.text, "[")) {
            inside = opens(line.text, section);
            above.indent = SIZE_MAX;
            continue;
        }
        struct span name = span_trimmed(span_take_until(&line.text, "=:"));
        if (!inside || !span_length(line.text))
            continue;
        struct span given = span_trimmed((struct span){line.text.at + 1, line.text.end});
        bool is_nested = line.indent > above.indent;
        if (!is_nested)
            above = (struct line){name, span_length(given) ? SIZE_MAX : line.indent};
        bool is_in_place =
            parent ? is_nested && span_is_in_any_case(above.text, parent) : !is_nested;
        if (is_in_place && span_length(given) && span_is_in_any_case(name, key)) {
            *value = given;
            found = true;
        }
    }
    return found;
}

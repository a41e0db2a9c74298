/* As much of XML as S3 speaks. */
#include "store/s3/xml.h"

#define MAX_DEPTH 16

static const struct {
    const char *entity;
    char character;
} entities[] = {{"&amp;", '&'}, {"&lt;", '<'}, {"&gt;", '>'}, {"&quot;", '"'}, {"&apos;", '\''}};

/* Moves past `opening`, what it encloses, and `closing`, if they all come next. */
static bool take_enclosed(struct span *rest, const char *opening, const char *closing,
                          struct span *inside)
{
    struct span after = *rest;
    if (!span_skip(&after, opening))
        return false;
    const char *end = memmem(after.at, span_length(after), closing, strlen(closing));
    if (end) {
        *inside = (struct span){after.at, end};
        rest->at = end + strlen(closing);
    }
    return end;
}

static bool skip_remark(struct span *rest)
{
    struct span inside;
    return take_enclosed(rest, "<?", "?>", &inside) || take_enclosed(rest, "<!--", "-->", &inside);
}

static void skip_to_tag(struct span *rest)
{
    struct span inside;
    do
        span_take_until(rest, "<");
    while (skip_remark(rest) || take_enclosed(rest, "<![CDATA[", "]]>", &inside));
}

static void skip_attributes(struct span *rest)
{
    struct span value;
    do
        span_take_until(rest, "\"'/<>");
    while (take_enclosed(rest, "\"", "\"", &value) || take_enclosed(rest, "'", "'", &value));
}

static bool take_element(struct span *rest, int depth, struct element *element)
{
    if (depth > MAX_DEPTH || !span_skip(rest, "<") || span_starts_with_any(*rest, "!?"))
        return false;
    struct span name = span_take_until(rest, " \t\r\n/<>");
    if (!span_length(name))
        return false;
    const char *colon = memchr(name.at, ':', span_length(name));
    skip_attributes(rest);
    *element = (struct element){{colon ? colon + 1 : name.at, name.end}, {rest->at, rest->at}};
    if (!span_skip(rest, ">"))
        return span_skip(rest, "/>");

    element->content.at = rest->at;
    for (struct element child;;) {
        skip_to_tag(rest);
        element->content.end = rest->at;
        struct span closing;
        if (take_enclosed(rest, "</", ">", &closing))
            return span_equals(span_trimmed(closing), name);
        if (!take_element(rest, depth + 1, &child))
            return false;
    }
}

static void skip_remarks(struct span *rest)
{
    do
        *rest = span_trimmed(*rest);
    while (skip_remark(rest));
}

bool xml_root(struct span document, struct element *root)
{
    span_skip(&document, "\xef\xbb\xbf");
    skip_remarks(&document);
    if (!take_element(&document, 1, root))
        return false;
    skip_remarks(&document);
    return !span_length(document);
}

bool xml_is(struct element element, const char *name)
{
    return span_equals(element.name, span_of(name));
}

bool xml_next(struct span *rest, struct element *child)
{
    skip_to_tag(rest);
    return take_element(rest, 1, child);
}

static struct span in_utf8(uint32_t code, char bytes[4])
{
    static const unsigned char leads[] = {0, 0xc0, 0xe0, 0xf0};
    size_t following = (size_t)(code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    for (size_t i = following; i > 0; i--, code >>= 6)
        bytes[i] = (char)(0x80 | (code & 0x3f));
    bytes[0] = (char)(leads[following] | code);
    return (struct span){bytes, bytes + following + 1};
}

/* Takes some text as what it stands for, which may be put into `bytes`. */
static bool take_piece(struct span *rest, char bytes[4], struct span *piece)
{
    *piece = span_take_until(rest, "&<");
    if (span_length(*piece) || skip_remark(rest) || take_enclosed(rest, "<![CDATA[", "]]>", piece))
        return true;
    for (size_t i = 0; i < COUNT_OF(entities); i++) {
        *piece = (struct span){&entities[i].character, &entities[i].character + 1};
        if (span_skip(rest, entities[i].entity))
            return true;
    }
    uint64_t code;
    if (!span_skip(rest, "&#") || !span_take_number(rest, span_skip(rest, "x") ? 16 : 10, &code) ||
        !span_skip(rest, ";") || code > 0x10ffff)
        return false;
    *piece = in_utf8((uint32_t)code, bytes);
    return true;
}

static bool decode(struct span content, char *string, size_t size)
{
    char bytes[4];
    for (struct span piece; span_length(content);) {
        if (!take_piece(&content, bytes, &piece) || memchr(piece.at, 0, span_length(piece)) ||
            !span_copy(piece, string, size))
            return false;
        string += span_length(piece);
        size -= span_length(piece);
    }
    return true;
}

bool xml_text(struct element parent, const char *name, char *string, size_t size)
{
    *string = '\0';
    for (struct element child; xml_next(&parent.content, &child);) {
        if (!xml_is(child, name))
            continue;
        if (decode(child.content, string, size))
            return true;
        break;
    }
    *string = '\0';
    return false;
}

void xml_add_escaped(struct text *text, const char *string)
{
    for (; *string; string++) {
        size_t i = 0;
        while (i < COUNT_OF(entities) && entities[i].character != *string)
            i++;
        if (i < COUNT_OF(entities))
            text_add(text, entities[i].entity);
        else
            text_add_bytes(text, string, 1);
    }
}

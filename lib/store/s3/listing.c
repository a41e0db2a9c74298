/* Reading a page of a listing, of objects or of unfinished uploads, without I/O. */
#include "store/s3/listing.h"

#include <stdio.h>
#include <time.h>

/* S3 allows 1,024 bytes, each of which may come as three. */
#define KEY_SIZE 4096

struct listing {
    const char *prefix;
    bool is_encoded;
    const ckpt_store_request *request;
};

static ckpt_status malformed(const char *what, ckpt_error *err)
{
    return error_set(err, CKPT_IO, "the server's listing has a missing or wrong %s", what);
}

static bool percent_decode(char *string)
{
    char *to = string;
    for (struct span rest = span_of(string); span_length(rest); to++) {
        uint64_t byte = (unsigned char)*rest.at++;
        if (byte == '+') {
            byte = ' ';
        } else if (byte == '%') {
            struct span digits = {rest.at, rest.at + min_u64(2, span_length(rest))};
            if (!span_take_number(&digits, 16, &byte) || digits.at != rest.at + 2 || !byte)
                return false;
            rest.at += 2;
        }
        *to = (char)byte;
    }
    *to = '\0';
    return true;
}

static bool read_key(const struct listing *listing, struct element parent, const char *name,
                     char key[KEY_SIZE])
{
    return xml_text(parent, name, key, KEY_SIZE) && (!listing->is_encoded || percent_decode(key));
}

/* Of a time such as 2025-01-31T12:00:00.000Z, to the second; or 0. */
static double read_time(struct element parent, const char *name)
{
    char text[64];
    xml_text(parent, name, text, sizeof text);
    struct span rest = span_of(text);
    const char *before[] = {"", "-", "-", "T", ":", ":"};
    int parts[COUNT_OF(before)];
    for (size_t i = 0; i < COUNT_OF(before); i++) {
        uint64_t number;
        if (!span_skip(&rest, before[i]) || !span_take_number(&rest, 10, &number) || number > 9999)
            return 0;
        parts[i] = (int)number;
    }
    time_t time = timegm(&(struct tm){.tm_year = parts[0] - 1900,
                                      .tm_mon = parts[1] - 1,
                                      .tm_mday = parts[2],
                                      .tm_hour = parts[3],
                                      .tm_min = parts[4],
                                      .tm_sec = parts[5]});
    return time > 0 ? (double)time : 0;
}

static bool read_size(struct element entry, uint64_t *bytes)
{
    char text[32];
    xml_text(entry, "Size", text, sizeof text);
    struct span rest = span_of(text);
    return span_take_number(&rest, 10, bytes) && !span_length(rest);
}

static ckpt_status read_entry(const struct listing *listing, struct element entry, ckpt_error *err)
{
    bool is_folder = xml_is(entry, "CommonPrefixes"), is_upload = xml_is(entry, "Upload");
    if (!is_folder && !is_upload && !xml_is(entry, "Contents"))
        return CKPT_OK;
    char key[KEY_SIZE], version[TOKEN_SIZE];
    if (!read_key(listing, entry, is_folder ? "Prefix" : "Key", key) ||
        !text_starts_with(key, listing->prefix))
        return malformed("key", err);
    char *name = key + strlen(listing->prefix);
    if (is_folder && text_ends_with(name, "/"))
        name[strlen(name) - 1] = '\0';
    xml_text(entry, is_upload ? "UploadId" : "ETag", version, sizeof version);
    ckpt_object object = {sizeof object, is_folder ? CKPT_OBJECT_FOLDER : CKPT_OBJECT_FILE, name,
                          *version ? version : NULL,
                          .time = read_time(entry, is_upload ? "Initiated" : "LastModified")};
    if (is_upload && !object.version)
        return malformed("UploadId", err);
    if (!is_upload && !is_folder && !read_size(entry, &object.bytes))
        return malformed("Size", err);
    return listing->request->each(listing->request->context, &object, err);
}

static ckpt_status read_next_page(const struct listing *listing, struct element page,
                                  ckpt_error *err)
{
    char token[TOKEN_SIZE + KEY_SIZE], key[KEY_SIZE];
    bool of_uploads = listing->request->flags & CKPT_STORE_UNFINISHED;
    const char *name = of_uploads ? "NextUploadIdMarker" : "NextContinuationToken";
    if (!xml_text(page, name, token, TOKEN_SIZE) || !*token)
        return malformed(name, err);
    if (of_uploads) {
        read_key(listing, page, "NextKeyMarker", key);
        size_t used = strlen(token);
        snprintf(token + used, sizeof token - used, "\n%s", key);
    }
    ckpt_object more = {sizeof more, CKPT_OBJECT_MORE, .version = token};
    return listing->request->each(listing->request->context, &more, err);
}

ckpt_status s3_read_listing(struct element page, const char *prefix,
                            const ckpt_store_request *request, ckpt_error *err)
{
    char encoding[8], truncated[8];
    xml_text(page, "EncodingType", encoding, sizeof encoding);
    xml_text(page, "IsTruncated", truncated, sizeof truncated);
    bool has_more = strcmp(truncated, "true") == 0;
    if (!has_more && strcmp(truncated, "false") != 0)
        return malformed("IsTruncated", err);
    struct listing listing = {prefix, strcmp(encoding, "url") == 0, request};
    struct span rest = page.content;
    for (struct element entry; xml_next(&rest, &entry);)
        TRY(read_entry(&listing, entry, err));
    return has_more ? read_next_page(&listing, page, err) : CKPT_OK;
}

/* What a reply that is no success means, and how to say so, without I/O. */
#include "store/s3/refusal.h"

#include <stdio.h>

/* Text that shares so many characters in a row with a key is taken to quote it. */
#define QUOTE_LENGTH 8

#define NOT_S3 "; check that AWS_ENDPOINT_URL names a server of S3"

static const struct meaning {
    const char *code;
    int os_error;
    const char *advice;
} meanings[] = {
    {"NoSuchBucket", 0, "; check the bucket's name, or create it"},
    {"InvalidBucketName", 0, "; check the bucket's name"},
    {"InvalidAccessKeyId", EACCES, "; check the access key"},
    {"SignatureDoesNotMatch", EACCES, "; check the secret key"},
    {"InvalidToken", EACCES, "; check the session token"},
    {"InvalidTokenId", EACCES, "; check the session token"},
    {"ExpiredToken", EACCES, "; renew the keys"},
    {"TokenRefreshRequired", EACCES, "; renew the keys"},
    {"AccessDenied", EACCES, "; check the bucket's name, and the permissions of the keys"},
    {"RequestTimeTooSkewed", 0, "; set this machine's clock"},
    {"AuthorizationHeaderMalformed", 0, "; check AWS_REGION and the access key"},
    {"RequestTimeout", EAGAIN, ""},
    {"IncompleteBody", EAGAIN, ""},
    {"XAmzContentSHA256Mismatch", EAGAIN, ""},
};

static const char *const key_origins[] = {
    [KEYS_NONE] = "AWS_NO_SIGN_REQUEST is set",
    [KEYS_OF_VARIABLES] = "the keys are from AWS_ACCESS_KEY_ID and its like",
    [KEYS_OF_PROFILE] = "the keys are from the AWS profile",
    [KEYS_OF_CALLBACK] = "the keys are from botocore or ckpt_s3_set_keys()",
};

static bool has_code(const struct refusal *refusal, const char *code)
{
    return strcmp(refusal->code, code) == 0;
}

void refusal_read(struct refusal *refusal, const struct reply *reply)
{
    *refusal = (struct refusal){.status = reply->status};
    struct element error;
    if (reply_has_root(reply, "Error", &error)) {
        xml_text(error, "Code", refusal->code, sizeof refusal->code);
        xml_text(error, "Message", refusal->message, sizeof refusal->message);
        xml_text(error, "Region", refusal->region, sizeof refusal->region);
    }
    if (*reply->region)
        memcpy(refusal->region, reply->region, sizeof refusal->region);
    /* Servers that take any region name their own with other failures too. */
    bool may_be_why = reply->status / 100 == 3 ||
                      has_code(refusal, "AuthorizationHeaderMalformed") ||
                      has_code(refusal, "IllegalLocationConstraintException") ||
                      has_code(refusal, "InvalidRegion");
    if (!may_be_why || !s3_is_region(refusal->region))
        *refusal->region = '\0';
}

bool refusal_is_of_expired_keys(const struct refusal *refusal)
{
    return has_code(refusal, "ExpiredToken") || has_code(refusal, "TokenRefreshRequired");
}

static void hide(char *text, const char *key)
{
    size_t length = strlen(text), key_length = strlen(key);
    size_t least = min_u64(QUOTE_LENGTH, key_length);
    for (size_t at = 0; least && at + least <= length; at++) {
        size_t quoted = least - 1;
        while (at + quoted < length && memmem(key, key_length, text + at, quoted + 1))
            quoted++;
        if (quoted >= least)
            memset(text + at, '*', quoted);
    }
}

void refusal_censor(char *text, const ckpt_s3_keys *keys)
{
    hide(text, keys->session_token);
    hide(text, keys->secret_key);
    hide(text, keys->access_key);
    for (; *text; text++)
        if (*text < ' ' || *text > '~')
            *text = '?';
}

static struct meaning meaning_of(const struct refusal *refusal)
{
    for (size_t i = 0; i < COUNT_OF(meanings); i++)
        if (has_code(refusal, meanings[i].code))
            return meanings[i];
    int status = refusal->status;
    bool is_late_failure = status == 200 && *refusal->code;
    if (is_late_failure || status == 408 || status == 409 || status == 429 ||
        (status >= 500 && status != 501))
        return (struct meaning){.os_error = EAGAIN, .advice = ""};
    return (struct meaning){.os_error = status == 401 || status == 403 ? EACCES : 0,
                            .advice = *refusal->code ? "" : NOT_S3};
}

ckpt_status refusal_explain(const struct refusal *refusal, const struct s3_settings *settings,
                            bool is_conditional, ckpt_error *err)
{
    bool is_absent = refusal->status == 404 && has_code(refusal, "NoSuchKey");
    if (is_conditional &&
        (is_absent || refusal->status == 412 || has_code(refusal, "PreconditionFailed")))
        return error_set(err, CKPT_MISMATCH, "says that another writer has changed it");
    if (is_conditional && refusal->status == 501)
        return error_set(err, CKPT_INVALID, "cannot check the condition of a write");
    if (is_absent)
        return error_set(err, CKPT_NOT_FOUND, "has no such object");

    char words[320];
    snprintf(words, sizeof words, "%s%s%.240s",
             *refusal->code ? refusal->code : "but not as S3 does", *refusal->message ? ": " : "",
             refusal->message);
    refusal_censor(words, &settings->keys);
    struct meaning meaning = meaning_of(refusal);
    error_fill(err, CKPT_IO, meaning.os_error, "answered %d (%s)%s", refusal->status, words,
               meaning.advice);
    if (meaning.os_error == EACCES)
        error_add(err, false, " (%s)", key_origins[settings->key_origin]);
    return CKPT_IO;
}

/* Where requests go and who signs them: from the AWS variables, the profile and the callback. */
#include "store/s3/settings.h"

#include "base/alloc.h"
#include "base/text.h"
#include "os/file.h"
#include "os/monitor.h"
#include "os/process.h"
#include "store/retry.h"
#include "store/s3/profile.h"

#define DEFAULT_TIMEOUT 30
#define MAX_FILE_BYTES (16 << 20)

/* Not CKPT_INVALID, which from a put means that the store cannot check its condition. */
#define unusable(err, ...) (error_fill((err), CKPT_IO, EINVAL, __VA_ARGS__), CKPT_IO)

/* The monitor guards it. */
static struct key_callback {
    ckpt_s3_keys_fn give;
    void *context;
} key_callback;

void ckpt_s3_set_keys(ckpt_s3_keys_fn give, void *context)
{
    os_monitor_enter();
    key_callback = (struct key_callback){give, context};
    os_monitor_leave();
}

struct profile {
    const char *name;
    char *credentials, *config;
    struct section sections[3]; /* the first that has a key wins */
};

/* Where a setting is, and how to name that in a message. */
struct setting {
    struct span value;
    const char *name;
};

static ckpt_status expand_home(struct path *path, struct span given, ckpt_error *err)
{
    const char *home = os_variable("HOME");
    struct span rest = given;
    if (home && span_skip(&rest, "~/"))
        return path_format(path, err, "%s/%.*s", home, (int)span_length(rest), rest.at);
    return path_format(path, err, "%.*s", (int)span_length(given), given.at);
}

static ckpt_status read_file(const char *variable, const char *usual, char **bytes,
                             struct span *text, ckpt_error *err)
{
    const char *named = os_variable(variable);
    struct path path;
    *text = span_of("");
    TRY(expand_home(&path, span_of(named ? named : usual), err));
    if (strcmp(path.text, "/dev/null") == 0)
        return CKPT_OK;
    size_t length;
    ckpt_error failure = ERROR_INIT;
    ckpt_status status = os_read_whole(path.text, MAX_FILE_BYTES, bytes, &length, &failure);
    if (status == CKPT_OK)
        *text = (struct span){*bytes, *bytes + length};
    /* In a container, HOME is often another user's. */
    if (status == CKPT_OK || status == CKPT_NOT_FOUND || (!named && failure.os_error == EACCES))
        return CKPT_OK;
    return status == CKPT_NO_MEMORY ? error_no_memory(err) : unusable(err, "%s", failure.message);
}

static ckpt_status read_profile(struct profile *profile, ckpt_error *err)
{
    struct span credentials, config;
    TRY(read_file("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials", &profile->credentials,
                  &credentials, err));
    TRY(read_file("AWS_CONFIG_FILE", "~/.aws/config", &profile->config, &config, err));
    const char *named = os_variable("AWS_PROFILE");
    named = named ? named : os_variable("AWS_DEFAULT_PROFILE");
    profile->name = named ? named : "default";
    bool is_default = strcmp(profile->name, "default") == 0;
    struct span name = span_of(profile->name);
    profile->sections[0] = (struct section){credentials, "", name};
    profile->sections[1] = (struct section){config, "profile", name};
    profile->sections[2] = (struct section){is_default ? config : span_of(""), "", name};
    if (is_default || profile_has_section(profile->sections[0]) ||
        profile_has_section(profile->sections[1]))
        return CKPT_OK;
    return unusable(err,
                    "the AWS credentials file has no [%s], and the config file no [profile %s]; "
                    "check AWS_PROFILE",
                    named, named);
}

static bool in_variable(const char *name, struct setting *found)
{
    const char *value = os_variable(name);
    if (value)
        *found = (struct setting){span_trimmed(span_of(value)), name};
    return value;
}

static bool in_profile(const struct profile *profile, const char *parent, const char *key,
                       struct setting *found)
{
    found->name = key;
    for (size_t i = 0; i < COUNT_OF(profile->sections); i++)
        if (profile_find(profile->sections[i], parent, key, &found->value))
            return true;
    return false;
}

static bool in_services(const struct profile *profile, const char *key, struct setting *found)
{
    if (!in_profile(profile, NULL, "services", found))
        return false;
    found->name = key;
    struct section services = {profile->sections[1].file, "services", found->value};
    return profile_find(services, "s3", key, &found->value);
}

/* The message leaves out the value, which may be a secret. */
static ckpt_status copy_word(struct setting setting, char *word, size_t size, ckpt_error *err)
{
    if (!span_is_one_word(setting.value))
        return unusable(err, "%s holds a space, a line break or a character that is not ASCII",
                        setting.name);
    if (!span_copy(setting.value, word, size))
        return unusable(err, "%s is longer than %zu characters", setting.name, size - 1);
    return CKPT_OK;
}

static ckpt_status read_endpoint(const struct profile *profile, char *endpoint, ckpt_error *err)
{
    struct setting found;
    if (!in_variable("AWS_ENDPOINT_URL_S3", &found) && !in_variable("AWS_ENDPOINT_URL", &found) &&
        !in_services(profile, "endpoint_url", &found) &&
        !in_profile(profile, "s3", "endpoint_url", &found) &&
        !in_profile(profile, NULL, "endpoint_url", &found))
        return CKPT_OK;
    while (span_length(found.value) > 1 && found.value.end[-1] == '/')
        found.value.end--;
    TRY(copy_word(found, endpoint, ENDPOINT_SIZE, err));
    struct span rest = span_of(endpoint);
    if ((!span_skip(&rest, "https://") && !span_skip(&rest, "http://")) ||
        span_starts_with_any(rest, "/:") || strpbrk(endpoint, "@?#\\"))
        return unusable(err, "%s must be like https://host or http://host:9000, with no password",
                        found.name);
    return CKPT_OK;
}

bool s3_is_region(const char *name)
{
    return *name &&
           !name[strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_")];
}

static ckpt_status read_region(const struct profile *profile, char *region, ckpt_error *err)
{
    struct setting found;
    if (!in_variable("AWS_REGION", &found) && !in_variable("AWS_DEFAULT_REGION", &found) &&
        !in_profile(profile, NULL, "region", &found))
        return CKPT_OK;
    TRY(copy_word(found, region, REGION_SIZE, err));
    if (!s3_is_region(region))
        return unusable(err, "%s is \"%s\", which is no name such as us-east-1", found.name,
                        region);
    return CKPT_OK;
}

/* Any of the three may be absent, which leaves its `value` NULL. */
static ckpt_status copy_keys(const struct setting given[3], ckpt_s3_keys *keys, ckpt_error *err)
{
    if (!given[0].value.at || !given[1].value.at)
        return unusable(err, "%s is set, but %s is not", given[!given[0].value.at].name,
                        given[!given[1].value.at].name);
    TRY(copy_word(given[0], keys->access_key, sizeof keys->access_key, err));
    /* It is never sent, and some servers allow a passphrase. */
    if (!span_copy(given[1].value, keys->secret_key, sizeof keys->secret_key))
        return unusable(err, "%s is too long to be a secret key", given[1].name);
    if (given[2].value.at)
        TRY(copy_word(given[2], keys->session_token, sizeof keys->session_token, err));
    return CKPT_OK;
}

static bool keys_in_variables(struct setting keys[3])
{
    const char *names[] = {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (!in_variable(names[i], &keys[i]))
            keys[i] = (struct setting){.name = names[i]};
    return keys[0].value.at || keys[1].value.at;
}

/* All come from one section, since one's token is of no use with another's key. */
static bool keys_in_profile(const struct profile *profile, struct setting keys[3])
{
    const char *names[] = {"aws_access_key_id", "aws_secret_access_key", "aws_session_token"};
    for (size_t section = 0; section < COUNT_OF(profile->sections); section++) {
        for (size_t i = 0; i < COUNT_OF(names); i++) {
            keys[i] = (struct setting){.name = names[i]};
            profile_find(profile->sections[section], NULL, names[i], &keys[i].value);
        }
        if (keys[0].value.at || keys[1].value.at)
            return true;
    }
    return false;
}

static struct setting key_from_callback(const char *key, size_t size, const char *name)
{
    return (struct setting){{*key ? key : NULL, key + strnlen(key, size)}, name};
}

/* Leaves `keys` alone if there is no callback, or it has none. */
static ckpt_status ask_callback(bool refused, ckpt_s3_keys *keys, ckpt_error *err)
{
    os_monitor_enter();
    struct key_callback callback = key_callback;
    os_monitor_leave();
    ckpt_s3_keys got = {.size = sizeof got};
    ckpt_error failure = ERROR_INIT;
    ckpt_status status =
        callback.give ? callback.give(callback.context, refused, &got, &failure) : CKPT_OK;
    if (status != CKPT_OK) {
        /* Keys that are not found must not read as an object that is not. */
        status = status == CKPT_CANCELLED || status == CKPT_NO_MEMORY ? status : CKPT_IO;
        error_fill(err, status, failure.os_error == EAGAIN ? EAGAIN : EACCES,
                   "cannot get keys for S3: %s",
                   *failure.message ? failure.message : "the callback has failed");
        return status;
    }
    struct setting given[] = {
        key_from_callback(got.access_key, sizeof got.access_key, "the callback's access_key"),
        key_from_callback(got.secret_key, sizeof got.secret_key, "the callback's secret_key"),
        key_from_callback(got.session_token, sizeof got.session_token, "the callback's token")};
    return *got.access_key || *got.secret_key ? copy_keys(given, keys, err) : CKPT_OK;
}

static bool is_anonymous(void)
{
    const char *said = os_variable("AWS_NO_SIGN_REQUEST");
    return said && (strcmp(said, "1") == 0 || text_equals_in_any_case(said, "yes") ||
                    text_equals_in_any_case(said, "true"));
}

static ckpt_status read_keys(const struct profile *profile, bool refused,
                             struct s3_settings *settings, ckpt_error *err)
{
    if (is_anonymous())
        return CKPT_OK;
    /* Keys beside a role are those that assume it, and not those to sign with. */
    struct setting keys[3], means;
    bool has_role = in_profile(profile, NULL, "role_arn", &means) ||
                    in_profile(profile, NULL, "sso_session", &means) ||
                    in_profile(profile, NULL, "sso_start_url", &means);
    settings->key_origin = keys_in_variables(keys)                       ? KEYS_OF_VARIABLES
                           : !has_role && keys_in_profile(profile, keys) ? KEYS_OF_PROFILE
                                                                         : KEYS_OF_CALLBACK;
    if (settings->key_origin != KEYS_OF_CALLBACK)
        return copy_keys(keys, &settings->keys, err);
    TRY(ask_callback(refused, &settings->keys, err));
    if (*settings->keys.access_key)
        return CKPT_OK;
    if (has_role || in_profile(profile, NULL, "credential_process", &means))
        error_fill(
            err, CKPT_IO, EACCES,
            "the profile \"%s\" gets its keys through %s, which needs botocore in Python, or "
            "ckpt_s3_set_keys(); or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
            profile->name, means.name);
    else
        error_fill(err, CKPT_IO, EACCES,
                   "there are no keys for S3; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
                   "AWS_PROFILE, or for a public bucket AWS_NO_SIGN_REQUEST=1");
    return CKPT_IO;
}

static ckpt_status read_with(struct profile *profile, bool refused, struct s3_settings *settings,
                             ckpt_error *err)
{
    TRY(retry_read_setting("CKPT_STORE_TIMEOUT", &settings->timeout, err));
    TRY(read_profile(profile, err));
    TRY(read_endpoint(profile, settings->endpoint, err));
    TRY(read_region(profile, settings->region, err));
    struct setting found;
    if (in_variable("AWS_CA_BUNDLE", &found) || in_profile(profile, NULL, "ca_bundle", &found))
        TRY(expand_home(&settings->ca_bundle, found.value, err));
    return read_keys(profile, refused, settings, err);
}

ckpt_status s3_settings_read(struct s3_settings *settings, bool refused, ckpt_error *err)
{
    *settings = (struct s3_settings){.timeout = DEFAULT_TIMEOUT};
    struct profile profile = {0};
    ckpt_status status = read_with(&profile, refused, settings, err);
    mem_free(profile.credentials);
    mem_free(profile.config);
    return status;
}

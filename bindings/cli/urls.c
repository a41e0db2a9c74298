/* What lies at a URL, where the system's calls cannot look. */
#include "urls.h"

#include <stdlib.h>
#include <string.h>

#include "libckpt/store.h"
#include "progress.h"
#include "text.h"

struct listing {
    struct words *names;
    size_t limit;
};

bool is_url(const char *text)
{
    const char *slash = strchr(text, '/');
    return slash && slash - text > 1 && slash[-1] == ':' && slash[1] == '/';
}

/* A person may end a URL with slashes, and a request may not. */
static char *trimmed(const char *url)
{
    size_t length = strlen(url), shortest = strcspn(url, "/") + strlen("//");
    while (length > shortest && url[length - 1] == '/')
        length--;
    return or_exit(strndup(url, length));
}

static ckpt_status ask(ckpt_status (*verb)(const ckpt_store_request *, ckpt_error *),
                       const char *url, ckpt_object_fn each, void *context, ckpt_error *err)
{
    char *plain = trimmed(url);
    ckpt_store_request request = {.size = sizeof request,
                                  .url = plain,
                                  .each = each,
                                  .stop = progress_is_interrupted,
                                  .context = context};
    ckpt_status status = verb(&request, err);
    free(plain);
    return status;
}

static ckpt_status take_size(void *context, const ckpt_object *object, ckpt_error *err)
{
    (void)err;
    *(uint64_t *)context = object->bytes;
    return CKPT_OK;
}

/* The files of a checkpoint lie in a folder of its id, which only its handle can tell. */
static ckpt_status measure_in_checkpoint(const char *url, uint64_t *bytes, ckpt_error *err)
{
    const char *name = strrchr(url, '/');
    char *folder = or_exit(strndup(url, (size_t)(name - url)));
    ckpt_checkpoint *checkpoint = NULL;
    ckpt_status status = CKPT_NOT_FOUND;
    if (ckpt_checkpoint_open(folder, &progress_quiet, &checkpoint, NULL) == CKPT_OK) {
        char *resolved = text_join(ckpt_checkpoint_describe(checkpoint)->path, name + 1);
        if (is_url(resolved))
            status = ask(ckpt_store_get, resolved, take_size, bytes, err);
        free(resolved);
    }
    ckpt_checkpoint_free(checkpoint);
    free(folder);
    return status;
}

ckpt_status url_measure(const char *url, uint64_t *bytes, ckpt_error *err)
{
    ckpt_status status = ask(ckpt_store_get, url, take_size, bytes, err);
    return status == CKPT_NOT_FOUND ? measure_in_checkpoint(url, bytes, err) : status;
}

/* Only a failure ends a listing early. */
static ckpt_status take_name(void *context, const ckpt_object *object, ckpt_error *err)
{
    const struct listing *listing = context;
    words_add(listing->names, object->name, strlen(object->name));
    return listing->names->count < listing->limit ? CKPT_OK : fail(err, CKPT_LIMIT, "enough");
}

ckpt_status url_list(const char *url, size_t limit, struct words *names, ckpt_error *err)
{
    ckpt_status status = ask(ckpt_store_list, url, take_name, &(struct listing){names, limit}, err);
    return names->count >= limit ? CKPT_OK : status;
}

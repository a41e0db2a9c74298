/* A model folder while it is being filled. */
#include "export/filling.h"

#include <string.h>

#include "base/alloc.h"
#include "io/output.h"
#include "os/folder.h"

ckpt_status filling_place(struct filling *filling, const char *name, struct path *path,
                          ckpt_error *err)
{
    TRY(path_join(path, filling->folder, name, err));
    char *slash = path->text + strlen(filling->folder);
    while ((slash = strchr(slash + 1, '/'))) {
        *slash = '\0';
        if (!strings_contain(&filling->subfolders, path->text)) {
            TRY(os_make_dir(path->text, err));
            TRY(strings_add(&filling->subfolders, path->text, err));
        }
        *slash = '/';
    }
    return CKPT_OK;
}

ckpt_status filling_sync_subfolders(const struct filling *filling, ckpt_error *err)
{
    for (size_t i = 0; i < filling->subfolders.count; i++)
        TRY(output_sync_folder(filling->subfolders.at[i], &filling->io, err));
    return CKPT_OK;
}

ckpt_status filling_warn(struct filling *filling, char *line, ckpt_error *err)
{
    ckpt_status status = line ? strings_add(&filling->warnings, line, err) : error_no_memory(err);
    mem_free(line);
    return status;
}

void filling_clear(struct filling *filling)
{
    file_records_clear(&filling->written);
    strings_clear(&filling->subfolders);
    strings_clear(&filling->warnings);
}

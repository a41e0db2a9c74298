/* What is at an export's destination already: whether it is whole, and may be replaced. */
#include <string.h>

#include "base/alloc.h"
#include "export/destination.h"
#include "format/json/json.h"
#include "io/plain.h"
#include "io/walk.h"
#include "os/file.h"
#include "os/folder.h"
#include "read/reader.h"

ckpt_status destination_read_marker(const char *folder, struct marker *marker, ckpt_error *err)
{
    struct path path;
    struct os_info info;
    TRY(path_join(&path, folder, MARKER_NAME, err));
    TRY(os_lstat(path.text, &info, err));
    if (info.kind != OS_FILE)
        return CKPT_OK;
    char *bytes;
    size_t length;
    TRY(os_read_whole(path.text, JSON_MAX_BYTES, &bytes, &length, err));
    ckpt_status status = marker_parse(bytes, length, path.text, marker, err);
    mem_free(bytes);
    if (status == CKPT_DAMAGED)
        return error_append(err, CKPT_EXISTS,
                            "; its folder cannot be replaced safely" EXPORT_ELSEWHERE);
    return status;
}

static ckpt_status verify_file(const char *folder, struct file_record *file, struct io *io,
                               bool every_tensor, ckpt_error *err)
{
    struct path path;
    TRY(path_join(&path, folder, file->name, err));
    if (!file->tensors) {
        io_expect(io, file->size);
        return plain_verify(path.text, file, io, err);
    }
    ckpt_reader *reader;
    TRY(reader_open_recorded(folder, &(struct file_records){.at = file, .count = 1}, &io->options,
                             &reader, err));
    io_expect(io, reader_bytes(reader));
    ckpt_status status = every_tensor ? reader_verify(reader, io, err) : CKPT_OK;
    ckpt_reader_free(reader);
    return status;
}

ckpt_status destination_verify(const char *folder, const struct marker *marker, struct io *io,
                               ckpt_error *err)
{
    for (size_t i = 0; i < marker->files.count; i++)
        TRY(verify_file(folder, &marker->files.at[i], io, true, err));
    return CKPT_OK;
}

/* `end` is what follows each name in `listed`: a slash for folders, and a NUL for files. */
static const char *first_unlisted(const struct strings *names, const struct file_records *listed,
                                  char end)
{
    for (size_t i = 0; i < names->count; i++) {
        size_t length = strlen(names->at[i]);
        bool found = false;
        for (size_t l = 0; !found && l < listed->count; l++)
            found = strncmp(listed->at[l].name, names->at[i], length) == 0 &&
                    listed->at[l].name[length] == end;
        if (!found)
            return names->at[i];
    }
    return NULL;
}

static ckpt_status check_listed(const char *folder, const struct tree *tree,
                                const struct file_records *listed, ckpt_error *err)
{
    const char *stranger = first_unlisted(&tree->files, listed, '\0');
    if (!stranger)
        stranger = first_unlisted(&tree->folders, listed, '/');
    if (!stranger && tree->others.count)
        stranger = tree->others.at[0];
    if (stranger)
        return error_set(err, CKPT_EXISTS, "%s/%s is not from an earlier export" EXPORT_ELSEWHERE,
                         folder, stranger);
    return CKPT_OK;
}

/* Of a tensor file only the size and header are compared, which any new save of it changes. */
static ckpt_status check_unchanged(const char *folder, struct file_record *file,
                                   const struct io *io, ckpt_error *err)
{
    struct io quiet = io_start(&io->options);
    quiet.options.progress = NULL;
    ckpt_status status = verify_file(folder, file, &quiet, false, err);
    if (status == CKPT_DAMAGED)
        return error_set(err, CKPT_EXISTS,
                         "%s/%s has changed since it was exported" EXPORT_ELSEWHERE, folder,
                         file->name);
    return status;
}

static ckpt_status check_contents(const char *folder, const struct io *io, ckpt_error *err)
{
    struct marker marker = {0};
    struct file_records *listed = &marker.files;
    struct tree tree = {0};
    ckpt_status status = destination_read_marker(folder, &marker, err);
    if (status == CKPT_OK && marker.json)
        status = file_records_add(listed, &(struct file_record){.name = MARKER_NAME}, err);
    /* Without a marker any name settles it, and the tree below could be a whole home folder. */
    if (status == CKPT_OK)
        status = marker.json ? tree_list(&tree, folder, err) : os_list(folder, &tree.others, err);
    if (status == CKPT_OK)
        status = check_listed(folder, &tree, listed, err);
    for (size_t i = 0; status == CKPT_OK && i < listed->count; i++) {
        const char *name = listed->at[i].name;
        if (strcmp(name, MARKER_NAME) != 0 && strings_contain(&tree.files, name))
            status = check_unchanged(folder, &listed->at[i], io, err);
    }
    tree_clear(&tree);
    marker_clear(&marker);
    return status;
}

/* A mount point cannot be renamed, and whoever is in the current folder would be left in none. */
static ckpt_status check_movable(const char *folder, const struct os_info *info, ckpt_error *err)
{
    struct path above;
    struct os_info parent, current;
    TRY(path_parent(&above, folder, err));
    TRY(os_stat(above.text, &parent, err));
    bool is_current = os_stat(".", &current, NULL) == CKPT_OK && os_is_same_file(info, &current);
    if (is_current || parent.device != info->device)
        return error_set(err, CKPT_INVALID,
                         "an export replaces its whole folder, and %s is %s; export to a folder "
                         "inside it",
                         folder, is_current ? "the current one" : "a mount point");
    return CKPT_OK;
}

ckpt_status destination_check(const char *folder, const struct io *io, ckpt_error *err)
{
    struct os_info info;
    TRY(os_lstat(folder, &info, err));
    if (info.kind != OS_FOLDER)
        return CKPT_OK;
    TRY(check_contents(folder, io, err));
    return check_movable(folder, &info, err);
}

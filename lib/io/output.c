/* A new file being written in the way that the options ask for. */
#include "io/output.h"

#include <string.h>

#include "base/checked.h"
#include "io/pipeline.h"
#include "os/folder.h"

#define OWNER_ACCESS 0600U

ckpt_status output_create(struct output *output, const char *path, const struct io *io,
                          ckpt_error *err)
{
    *output = (struct output){.path = path, .io = io};
    TRY(os_create(&output->file, path, err));
    if (!io->keeps_mode)
        return CKPT_OK;
    /* As private as it will be from the first byte on, but open to the owner for direct I/O. */
    ckpt_status status = os_set_mode(&output->file, io->mode | OWNER_ACCESS, err);
    return status == CKPT_OK ? CKPT_OK : output_finish(output, status, err);
}

void output_expect(struct output *output, uint64_t size)
{
    const struct io *io = output->io;
    /* A save that does not wait for the disk returns sooner through the page cache. */
    output->writeback = size > PIPELINE_CHUNK && io_is_durable(io);
    if (io->options.io_mode == CKPT_IO_DIRECT ||
        (io->options.io_mode == CKPT_IO_AUTO && output->writeback))
        output->direct = os_enable_direct(&output->file, true);
}

ckpt_status output_reserve(struct output *output, uint64_t size, ckpt_error *err)
{
    output_expect(output, size);
    return size > PIPELINE_CHUNK ? os_reserve(&output->file, size, err) : CKPT_OK;
}

ckpt_status output_write_chunk(struct output *output, const void *buffer, size_t length,
                               uint64_t offset, ckpt_error *err)
{
    if (output->direct && !output->file.direct_refused)
        return os_write_direct(&output->file, buffer, length, offset, err);
    TRY(os_write(&output->file, buffer, length, offset, err));
    if (output->writeback)
        os_start_writeback(&output->file, offset, length);
    return CKPT_OK;
}

ckpt_status output_write_unaligned(struct output *output, char *buffer, size_t length,
                                   uint64_t offset, ckpt_error *err)
{
    size_t head = min_u64(length, OS_BLOCK - offset % OS_BLOCK);
    TRY(os_write(&output->file, buffer, head, offset, err));
    if (head == length)
        return CKPT_OK;
    memmove(buffer, buffer + head, length - head);
    return output_write_chunk(output, buffer, length - head, offset + head, err);
}

static ckpt_status complete(struct output *output, ckpt_error *err)
{
    if (output->io->keeps_mode && (output->io->mode & OWNER_ACCESS) != OWNER_ACCESS)
        TRY(os_set_mode(&output->file, output->io->mode, err));
    if (io_is_durable(output->io))
        TRY(os_sync(&output->file, err));
    return os_close_written(&output->file, err);
}

ckpt_status output_finish(struct output *output, ckpt_status status, ckpt_error *err)
{
    if (status == CKPT_OK)
        status = complete(output, err);
    if (status != CKPT_OK) {
        os_close(&output->file);
        (void)os_remove_file(output->path, NULL);
    }
    return status;
}

ckpt_status output_sync_folder(const char *folder, const struct io *io, ckpt_error *err)
{
    return io_is_durable(io) ? os_sync_dir(folder, err) : CKPT_OK;
}

ckpt_status output_sync_published(const char *folder, const struct io *io, ckpt_error *err)
{
    if (output_sync_folder(folder, io, err) == CKPT_OK)
        return CKPT_OK;
    return error_append(err, CKPT_NOT_DURABLE,
                        "; the new contents are in place, but may not survive a power cut");
}

/* The memory that a run copies tensors into, and hands on from one background save to the next. */
#include "run/snapshot_buffer.h"

#include "os/file.h"

void snapshot_buffer_clear(struct snapshot_buffer *buffer)
{
    os_unmap(buffer->bytes, buffer->size);
    *buffer = (struct snapshot_buffer){0};
}

ckpt_status snapshot_buffer_reserve(struct snapshot_buffer *buffer, size_t size, ckpt_error *err)
{
    if (buffer->bytes && buffer->size >= size)
        return CKPT_OK;
    snapshot_buffer_clear(buffer);
    size += size / 64; /* so that a state that grows a little keeps its pages */
    void *pages;
    TRY(os_map_memory(size, &pages, err));
    os_hide_from_forks(pages, size);
    *buffer = (struct snapshot_buffer){pages, size};
    return CKPT_OK;
}

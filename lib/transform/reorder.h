/* Reading scattered views, such as large transposes, by way of a temporary file. */
#pragma once

#include "tensor/arena.h"
#include "transform/view.h"

/* The file that the views within one tensor share. It has no name, and is made when first read. */
struct reorder_file;

/* It will be made in `folder`, which is borrowed, under a name with this `number`. NULL without
 * memory. */
struct reorder_file *reorder_file_new(struct arena *arena, const char *folder, size_t number);

/* Has `tensor`, which is to be read once, close the file after its last byte. */
void reorder_file_close_after(struct reorder_file *file, ckpt_tensor *tensor);

void reorder_file_close(struct reorder_file *file);

/* Makes the simplified `view` the source of `tensor`. Both must last as long as the arena. */
MUST_CHECK ckpt_status reorder_view(const struct view *view, struct reorder_file *file,
                                    struct arena *arena, ckpt_tensor *tensor, ckpt_error *err);

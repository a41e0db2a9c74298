/* The two containers of torch.save. */
#pragma once

#include "format/imported/imported.h"

/* The most that a pickle may take if its archive has compressed it, since it is then held whole. */
#define TORCH_MAX_INFLATED_PICKLE (1u << 30)

/* The zip archive of PyTorch 1.6 and later, whose pickle is the `member` FOLDER/data.pkl. */
MUST_CHECK ckpt_status torch_parse_archive(struct imported *file, struct zip_member *member,
                                           ckpt_error *err);

/* The row of pickles and storages that it wrote before. */
MUST_CHECK ckpt_status torch_parse_pickles(struct imported *file, ckpt_error *err);

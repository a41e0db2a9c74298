/* Choosing the parser for another tool's file, or the advice for an archive that has none. */
#include "format/imported/imported.h"

#include <fnmatch.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "format/imported/npy.h"
#include "format/imported/pickled_state.h"
#include "format/imported/torch_file.h"

/* The first that fits any member says what the archive is. */
static const struct archive_kind {
    const char *member;
    ckpt_status (*parse)(struct imported *file, struct zip_member *member, ckpt_error *err);
    const char *advice;
} archive_kinds[] = {
    {"*/constants.pkl", NULL,
     "a TorchScript archive; torch.save(torch.jit.load(FILE).state_dict(), NEW) makes a file "
     "that libckpt reads"},
    {"*/data.pkl", torch_parse_archive, NULL},
    {"*/archive_format", NULL,
     "a program of torch.export; torch.save(torch.export.load(FILE).state_dict, NEW) makes a file "
     "that libckpt reads"},
    {"model.weights.h5", NULL,
     "a Keras model; load it with Keras, and save that with libckpt or as safetensors"},
};

static ckpt_status parse_archive(struct imported *file, ckpt_error *err)
{
    struct zip *zip = &file->zip;
    TRY(zip_parse(&file->input, zip, err));
    for (size_t k = 0; k < COUNT_OF(archive_kinds); k++) {
        const struct archive_kind *kind = &archive_kinds[k];
        for (size_t i = 0; i < zip->count; i++)
            if (fnmatch(kind->member, zip->members[i].name, FNM_PATHNAME) == 0)
                return kind->parse ? kind->parse(file, &zip->members[i], err)
                                   : error_set(err, CKPT_WRONG_FORMAT, "this is %s", kind->advice);
    }
    for (size_t i = 0; i < zip->count; i++)
        if (text_ends_with(zip->members[i].name, NPY_SUFFIX))
            return npy_parse_archive(file, err);
    /* It may be one of those above with a damaged name. */
    for (size_t i = 0; i < zip->count; i++)
        TRY(zip_open(zip, &zip->members[i], err));
    return error_set(err, CKPT_WRONG_FORMAT,
                     "this is a zip archive that neither torch.save nor numpy.savez wrote; unpack "
                     "it, and name a file in it");
}

static ckpt_status (*const parsers[])(struct imported *file, ckpt_error *err) = {
    [CKPT_FORMAT_ZIP] = parse_archive,
    [CKPT_FORMAT_PICKLE] = pickled_parse_file,
    [CKPT_FORMAT_TORCH_PICKLE] = torch_parse_pickles,
    [CKPT_FORMAT_NPY] = npy_parse_file,
};

static ckpt_status refuse_empty(struct imported *file, ckpt_error *err)
{
    struct sample *left_out = &file->arrays.left_out;
    if (file->entry)
        return error_set(err, CKPT_WRONG_FORMAT, "its entry \"%s\" holds no tensors (found: %s)",
                         file->entry, sample_finish(&file->keys));
    if (!left_out->count)
        return error_set(err, CKPT_WRONG_FORMAT, "holds no tensors");
    return error_set(err, CKPT_WRONG_FORMAT, "holds no tensors, but only %s",
                     sample_finish(left_out));
}

ckpt_status imported_parse(struct imported *file, int32_t format, struct header *header,
                           ckpt_error *err)
{
    TRY(parsers[format](file, err));
    if (!file->arrays.count)
        return refuse_empty(file, err);
    header->checksummed = file->zip.checksummed;
    return arrays_to_header(&file->arrays, &file->input, header, err);
}

void imported_clear(struct imported *file)
{
    zip_clear(&file->zip);
    mem_free((void *)file->inflated.memory);
    arrays_clear(&file->arrays);
    text_clear(&file->passed_over.text);
    text_clear(&file->keys.text);
}

/* Telling what a file is, and what to do about one of another tool or a failed download. */
#include "format/foreign/detect.h"

#include <fnmatch.h>
#include <string.h>

#include "base/checked.h"
#include "base/path.h"
#include "format/ckptz/ckptz.h"
#include "format/safetensors/checksums.h"

#define ZIP "PK\3\4"
#define TORCH_MAGIC                                                                                \
    "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19" /* the first value that it pickles                  \
                                                */
/* Further on, it belongs to a tensor in an ordinary pickle. */
#define TORCH_MAGIC_WITHIN 32
#define TAR_MAGIC_AT 257
#define TF_INDEX_FOOTER "\x57\xfb\x80\x8b\x24\x75\x47\xdb"

#define IMPORT "; convert that file with `ckpt convert SRC DEST`"
#define UNREAD ", which libckpt does not read; "
#define TORCH "a torch pickle" IMPORT
#define NPZ "a NumPy .npz archive" IMPORT
#define TENSORFLOW "a TensorFlow checkpoint; convert it with `python -m libckpt convert SRC DEST`"
#define GGUF                                                                                       \
    "a GGUF file" UNREAD "transformers loads it with from_pretrained(FOLDER, gguf_file=NAME), "    \
    "and save_pretrained then writes safetensors"
#define HDF5                                                                                       \
    "an HDF5 file" UNREAD                                                                          \
    "load it with Keras or h5py, and save its arrays with libckpt.numpy.save_file"
#define TAR                                                                                        \
    "a tar archive; unpack it, and name a file in it. If the earliest torch.save wrote it, load "  \
    "it with torch and save it again"
#define LFS_POINTER "a Git LFS pointer, not the file itself; run `git lfs pull` in its repository"
#define HTML "an HTML page; the download probably failed, so check its address and your access"

/* In each table, the first that fits names the file. */
static const struct known_name {
    const char *glob;
    const char *what;
    bool by_name_only; /* it starts with no signature */
} known_names[] = {
    {"pytorch_model*.bin", TORCH, false},
    {"*.pdparams", "a Paddle pickle" IMPORT, false},
    {"*.index", TENSORFLOW, true},
    {"*.data-[0-9]*-of-*[0-9]", TENSORFLOW, true},
    {"*.ckpt", "a Lightning checkpoint, which is a torch pickle" IMPORT, false},
    {"*.npz", NPZ, false},
    {"*.pt", TORCH, false},
    {"*.pth", TORCH, false},
};

static const struct signature {
    const char *starts;
    const char *contains;
    const char *what;
    int32_t format;
    bool shared; /* by several formats, so that a known name says more */
} signatures[] = {
    {"version https://git-lfs", "", LFS_POINTER, CKPT_FORMAT_UNKNOWN, false},
    {ZIP, ".npy", NPZ, CKPT_FORMAT_ZIP, false},
    {ZIP, ".pkl", TORCH, CKPT_FORMAT_ZIP, true},
    {ZIP, "", "a zip archive, such as a torch pickle" IMPORT, CKPT_FORMAT_ZIP, true},
    {"\x80", TORCH_MAGIC, TORCH, CKPT_FORMAT_TORCH_PICKLE, true},
    {"\x80\2", "", TORCH, CKPT_FORMAT_PICKLE, true},
    {"\x80\3", "", TORCH, CKPT_FORMAT_PICKLE, true},
    {"\x80\4", "", TORCH, CKPT_FORMAT_PICKLE, true},
    {"\x80\5", "", TORCH, CKPT_FORMAT_PICKLE, true},
    {"model_checkpoint_path:", "", TENSORFLOW, CKPT_FORMAT_TF_STATE, false},
    {"GGUF", "", GGUF, CKPT_FORMAT_GGUF, false},
    {"\x93NUMPY", "", "a NumPy .npy file" IMPORT, CKPT_FORMAT_NPY, false},
    {"\x89HDF\r\n", "", HDF5, CKPT_FORMAT_HDF5, false},
    {"\x1f\x8b\x08", "", "compressed with gzip; unpack it first", CKPT_FORMAT_UNKNOWN, false},
};

static bool starts_with(const char *bytes, size_t length, const char *prefix)
{
    return length >= strlen(prefix) && memcmp(bytes, prefix, strlen(prefix)) == 0;
}

char detect_first_character(const char *bytes, size_t length)
{
    for (size_t at = starts_with(bytes, length, "\xef\xbb\xbf") ? 3 : 0; at < length; at++)
        if (!bytes[at] || !strchr(" \t\r\n", bytes[at]))
            return bytes[at];
    return '\0';
}

static const struct known_name *find_name(const char *path)
{
    for (size_t i = 0; i < COUNT_OF(known_names); i++)
        if (fnmatch(known_names[i].glob, path_name(path), FNM_PERIOD) == 0)
            return &known_names[i];
    return NULL;
}

const char *detect_by_name(const char *path)
{
    const struct known_name *name = find_name(path);
    return name ? name->what : NULL;
}

bool detect_is_tensorflow(const char *path)
{
    const struct known_name *name = find_name(path);
    return name && name->by_name_only;
}

bool detect_zip_end(const char *tail, size_t length)
{
    enum { RECORD = 22 }; /* its last two bytes give the length of a comment that follows */
    for (size_t comment = 0; comment + RECORD <= length; comment++) {
        const unsigned char *record = (const unsigned char *)tail + length - comment - RECORD;
        if (memcmp(record, "PK\5\6", 4) == 0 &&
            record[RECORD - 2] + (size_t)256 * record[RECORD - 1] == comment)
            return true;
    }
    return false;
}

const char *detect_likeliest_weights(const struct strings *names)
{
    for (size_t rank = 0; rank < COUNT_OF(known_names); rank++)
        for (size_t i = 0; i < names->count; i++)
            if (find_name(names->at[i]) == &known_names[rank])
                return names->at[i];
    return NULL;
}

static const struct signature *find_signature(const char *bytes, size_t length)
{
    for (const struct signature *at = signatures; at < signatures + COUNT_OF(signatures); at++)
        if (starts_with(bytes, length, at->starts) &&
            memmem(bytes,
                   at->format == CKPT_FORMAT_TORCH_PICKLE ? min_u64(length, TORCH_MAGIC_WITHIN)
                                                          : length,
                   at->contains, strlen(at->contains)))
            return at;
    return NULL;
}

const char *detect_by_contents(const char *path, const char *bytes, size_t length)
{
    const struct signature *found = find_signature(bytes, length);
    if (!found && length > TAR_MAGIC_AT &&
        starts_with(bytes + TAR_MAGIC_AT, length - TAR_MAGIC_AT, "ustar"))
        return TAR;
    if (found)
        return found->shared && find_name(path) ? detect_by_name(path) : found->what;
    return !memchr(bytes, '\0', length) && detect_first_character(bytes, length) == '<' ? HTML
                                                                                        : NULL;
}

int32_t detect_format(const char *head, size_t length, const char tail[DETECT_TAIL_BYTES])
{
    /* First, since the length that starts a safetensors file can spell any short signature. */
    if (length > HEADER_PREFIX_BYTES && memcmp(head + 4, "\0\0\0\0", 4) == 0 &&
        detect_first_character(head + HEADER_PREFIX_BYTES, length - HEADER_PREFIX_BYTES) == '{')
        return CKPT_FORMAT_SAFETENSORS;
    if (ckptz_has_magic(head, length))
        return CKPT_FORMAT_CKPTZ;
    const struct signature *found = find_signature(head, length);
    if (found)
        return found->format;
    return starts_with(tail, DETECT_TAIL_BYTES, TF_INDEX_FOOTER) ? CKPT_FORMAT_TF_INDEX
                                                                 : CKPT_FORMAT_UNKNOWN;
}

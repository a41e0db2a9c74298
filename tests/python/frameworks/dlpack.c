/* libckpt/dlpack.h for test_dlpack.py, which compiles this as C and C++ against each dlpack.h. */
#include <libckpt/dlpack.h>

/* The "device" has the addresses of the host, but only its callbacks use them. */
static uint64_t moved_bytes;

static ckpt_status download(void *first, uint64_t offset, void *buffer, uint64_t length,
                            ckpt_error *err)
{
    (void)err;
    memcpy(buffer, (char *)first + offset, length);
    moved_bytes += length;
    return CKPT_OK;
}

static ckpt_status upload(void *first, uint64_t offset, void *buffer, uint64_t length,
                          ckpt_error *err)
{
    (void)err;
    memcpy((char *)first + offset, buffer, length);
    moved_bytes += length;
    return CKPT_OK;
}

static const ckpt_device device = {sizeof device, 0, download, upload, NULL, NULL, NULL, NULL};

enum { VERSIONED = 1, WITH_DEVICE = 2, LOAD = 4 };

static ckpt_status add(ckpt_dict *dict, const void *tensor, uint32_t flags, int how,
                       ckpt_error *err)
{
    const ckpt_device *given = how & WITH_DEVICE ? &device : NULL;
#ifdef DLPACK_MAJOR_VERSION
    if (how & VERSIONED)
        return ckpt_dict_add_dlpack_versioned(dict, "t", (const DLManagedTensorVersioned *)tensor,
                                              flags, given, err);
#endif
    return ckpt_dict_add_dlpack(dict, "t", (const DLTensor *)tensor, flags, given, err);
}

static ckpt_status load(const ckpt_dict *dict, const char *path, ckpt_error *err)
{
    ckpt_reader *reader = NULL;
    ckpt_status status = ckpt_reader_open(path, NULL, &reader, err);
    if (status == CKPT_OK)
        status = ckpt_reader_read(reader, dict, err);
    ckpt_reader_free(reader);
    return status;
}

#ifdef __cplusplus
extern "C" int64_t exchange(const void *, uint32_t, int, const char *, ckpt_error *);
#else
int64_t exchange(const void *, uint32_t, int, const char *, ckpt_error *);
#endif

/* Saves or loads `tensor` as "t". Gives the bytes that the device moved, or -1 after a failure. */
int64_t exchange(const void *tensor, uint32_t flags, int how, const char *path, ckpt_error *err)
{
    moved_bytes = 0;
    ckpt_dict *dict = ckpt_dict_new();
    ckpt_status status = add(dict, tensor, flags, how, err);
    if (status == CKPT_OK)
        status = how & LOAD ? load(dict, path, err) : ckpt_dict_save(dict, path, NULL, err);
    ckpt_dict_free(dict);
    return status == CKPT_OK ? (int64_t)moved_bytes : -1;
}

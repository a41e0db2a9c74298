/**
 * @file libckpt.h
 * @brief The public API of libckpt: safetensors files, and folders of checkpoints.
 *
 * Conventions that hold for every declaration:
 *
 * - **Errors.** A call that can fail returns a ::ckpt_status and takes a ::ckpt_error last, which
 *   may be NULL. On failure, a handle that the call would have returned is NULL.
 * - **Handles** are opaque. Each has a free function that accepts NULL.
 * - **Structs** start with `size`, which the caller sets to the `sizeof` of the struct, and grow
 *   only at the end. A zero field means the default, and a NULL struct means all defaults. A
 *   nonzero field or flag that this version does not know fails with ::CKPT_TOO_NEW. A struct that
 *   the library makes may have another size than yours, so structs never form arrays, and you set
 *   `size` again in a copy.
 * - **Enums** only name constants, and are never a type: the size of one is the compiler's choice.
 *   Later versions may add constants, so expect a value that you do not know. Booleans are
 *   `int32_t`.
 * - **Pointers** passed in are read during the call and not kept, unless the comment says so. A
 *   returned `const` pointer belongs to the handle that it came from.
 * - **Callbacks** named `each` are called for each result, on the thread that made the call. To
 *   stop a long call, use ckpt_options::progress.
 * - **Text** is UTF-8. Names and metadata may contain U+0000, which this API encodes as the two
 *   bytes `C0 80`, so that every string is a C string.
 * - **Threads.** Any number of threads may use a handle through `const` pointers, and a run through
 *   any pointer. A call that changes a dict, state, staging or evaluation needs exclusive access.
 * - **Paths** of files, model folders, checkpoints and runs may be URLs, such as `s3://bucket/key`
 *   (see libckpt/store.h). Any other must be local. One that starts with `~/` is ::CKPT_INVALID.
 *   A store's object that is replaced while it is read gives ::CKPT_IO.
 *
 * The library never exits or installs signal handlers, and prints only in ckpt_log_stderr().
 */
#ifndef LIBCKPT_H
#define LIBCKPT_H

#include <stdint.h>

/** @cond */
#if defined(__GNUC__)
#define CKPT_API __attribute__((visibility("default")))
#define CKPT_CHECKED __attribute__((visibility("default"), warn_unused_result))
#else
#define CKPT_API
#define CKPT_CHECKED
#endif
/** @endcond */

#ifdef __cplusplus
extern "C" {
#endif

/** @defgroup basics Versions, errors and options
 *  @{ */

#define CKPT_VERSION_MAJOR 1 /**< Major version of this header. */
#define CKPT_VERSION_MINOR 1 /**< Minor version of this header. */
#define CKPT_VERSION_PATCH 0 /**< Patch version of this header. */

/** The version of the library in use, as "major.minor.patch". */
CKPT_API const char *ckpt_version(void);

/** What computes checksums here: "vpclmul", "pclmul", "pmull" or "zlib". All give the same. */
CKPT_API const char *ckpt_crc32_provider(void);

/** The result of a call: one of ::ckpt_status_code. Later versions may add codes. */
typedef int32_t ckpt_status;

/** The values of ::ckpt_status. */
enum ckpt_status_code {
    CKPT_OK = 0,           /**< Done. */
    CKPT_INVALID = 1,      /**< An argument, option or policy makes no sense. */
    CKPT_NOT_FOUND = 2,    /**< No such file, tensor, item or checkpoint. */
    CKPT_EXISTS = 3,       /**< The name, step or destination already exists. */
    CKPT_DAMAGED = 4,      /**< Stored bytes are wrong or missing. */
    CKPT_TOO_NEW = 5,      /**< A file or a struct needs a later libckpt. */
    CKPT_MISMATCH = 6,     /**< What is stored does not fit what was asked for. */
    CKPT_LIMIT = 7,        /**< Over a documented limit. */
    CKPT_NO_SPACE = 8,     /**< The disk or the quota is full. */
    CKPT_NO_MEMORY = 9,    /**< An allocation failed. */
    CKPT_IO = 10,          /**< Any other failure of the system: see ckpt_error::os_error. */
    CKPT_CANCELLED = 11,   /**< The progress callback asked to stop. */
    CKPT_NOT_DURABLE = 12, /**< Published and visible, but not known to survive a power cut. */
    CKPT_WRONG_FORMAT = 13 /**< Another kind of file, such as GGUF or a Git LFS pointer. */
};

/** A short constant name for @p status, such as "not_found"; "unknown" for any other number. */
CKPT_API const char *ckpt_status_name(ckpt_status status);

/** Why a call failed. The caller owns it; a call that succeeds may leave anything in it. */
typedef struct ckpt_error {
    uint32_t size;      /**< `sizeof(ckpt_error)`. */
    ckpt_status status; /**< What the call returned. */
    int32_t os_error;   /**< The `errno` behind the failure, or 0. */
    char message[1012]; /**< What failed, where, and what to do about it. */
} ckpt_error;

/** How much a log line matters. */
enum ckpt_log_level {
    CKPT_LOG_INFO = 1,   /**< What the library did: resumed, saved, deleted. */
    CKPT_LOG_WARNING = 2 /**< Something that a person should look at. */
};

/** Receives a log line with its ::ckpt_log_level, on the thread that made the call. */
typedef void (*ckpt_log_fn)(void *context, int32_t level, const char *message);

/**
 * A ::ckpt_log_fn that writes each warning to the standard error stream, with control characters
 * escaped. It ignores @p context. Without a log, warnings are lost.
 */
CKPT_API void ckpt_log_stderr(void *context, int32_t level, const char *message);

/**
 * Is called with how many of a call's @p total bytes are @p done, on the thread that made the call.
 * Returning nonzero stops the call with ::CKPT_CANCELLED; a cancelled save leaves nothing behind.
 * It is also called while the call waits for a lock or a store, when both numbers may be 0.
 */
typedef int32_t (*ckpt_progress_fn)(void *context, uint64_t done, uint64_t total);

/** How files are read and written. */
enum ckpt_io_mode {
    CKPT_IO_DEFAULT = 0, /**< As the variable `CKPT_IO` says (`auto`, `direct`, `buffered`). */
    CKPT_IO_AUTO = 1,    /**< Direct, except for small files and reads of cached ones. */
    CKPT_IO_DIRECT = 2,  /**< Bypass the page cache, wherever the filesystem allows it. */
    CKPT_IO_BUFFERED = 3 /**< Through the page cache. */
};

/** The bits of ckpt_options::flags. */
enum ckpt_option_flag {
    CKPT_NO_SYNC = 1,     /**< Save atomically, but do not wait for the disk. A run that saves this
                               way prunes nothing. */
    CKPT_NO_CHECKSUM = 2, /**< Write no checksums. Runs refuse this. */
    CKPT_NO_VERIFY = 4,   /**< Load without checking the checksums of tensors. */
    CKPT_DEDUPE = 8,      /**< Write tensors that are the same memory once, with aliases. */
    CKPT_COMPRESS = 16,   /**< Write `.ckptz` rather than safetensors. A path that ends in ".ckptz"
                             needs no flag, and an export ignores it. */
    /**
     * Declares that no other process changes these folders meanwhile, which allows deleting on a
     * filesystem without locks, and writing a run to a store without conditions. The variable
     * `CKPT_SINGLE_WRITER=1` says the same. The process may use many threads and handles, and
     * others may read. Where locks work, it changes nothing in a folder.
     */
    CKPT_SINGLE_WRITER = 32
};

/** How to read and write. A handle opened with options keeps a copy of them. */
typedef struct ckpt_options {
    uint32_t size;             /**< `sizeof(ckpt_options)`. */
    uint32_t flags;            /**< Any of ::ckpt_option_flag. */
    uint32_t threads;          /**< 0: `CKPT_THREADS`, else by the CPUs the process may use. */
    int32_t io_mode;           /**< One of ::ckpt_io_mode. */
    uint64_t max_shard_size;   /**< Split a dict into shards of this many bytes. 0: one file. */
    ckpt_log_fn log;           /**< Optional. */
    ckpt_progress_fn progress; /**< Optional. */
    void *context;             /**< Passed to ckpt_options::log and ckpt_options::progress. */
} ckpt_options;

/** Reads a size such as "4096", "500MB", "1.5GB" (powers of 1000) or "2GiB" into @p bytes. */
CKPT_CHECKED ckpt_status ckpt_size_parse(const char *text, uint64_t *bytes, ckpt_error *err);

/** @} */
/** @defgroup dicts Tensors and dicts
 *  @{ */

/** The type of a tensor's elements: one of ::ckpt_dtype_code. */
typedef int32_t ckpt_dtype;

/** The dtypes of the safetensors format. Elements are little-endian. */
enum ckpt_dtype_code {
    CKPT_BOOL = 1,         /**< One byte. */
    CKPT_F4 = 2,           /**< 4-bit float, two to a byte. A shape counts elements. */
    CKPT_F6_E2M3 = 3,      /**< 6-bit float, four to three bytes. */
    CKPT_F6_E3M2 = 4,      /**< 6-bit float, four to three bytes. */
    CKPT_U8 = 5,           /**< `uint8_t`. */
    CKPT_I8 = 6,           /**< `int8_t`. */
    CKPT_F8_E5M2 = 7,      /**< 8-bit float. */
    CKPT_F8_E4M3 = 8,      /**< 8-bit float without infinities (torch's `float8_e4m3fn`). */
    CKPT_F8_E8M0 = 9,      /**< 8-bit power of two. */
    CKPT_F8_E4M3FNUZ = 10, /**< 8-bit float without infinities or negative zero. */
    CKPT_F8_E5M2FNUZ = 11, /**< 8-bit float without infinities or negative zero. */
    CKPT_I16 = 12,         /**< `int16_t`. */
    CKPT_U16 = 13,         /**< `uint16_t`. */
    CKPT_F16 = 14,         /**< IEEE half precision. */
    CKPT_BF16 = 15,        /**< bfloat16. */
    CKPT_I32 = 16,         /**< `int32_t`. */
    CKPT_U32 = 17,         /**< `uint32_t`. */
    CKPT_F32 = 18,         /**< `float`. */
    CKPT_C64 = 19,         /**< A pair of `float`. */
    CKPT_F64 = 20,         /**< `double`. */
    CKPT_I64 = 21,         /**< `int64_t`. */
    CKPT_U64 = 22          /**< `uint64_t`. */
};

/** The name that files use for @p dtype, such as "BF16"; NULL if it is not a dtype. */
CKPT_API const char *ckpt_dtype_name(ckpt_dtype dtype);

/** The bits in one element of @p dtype; 0 if it is not a dtype. */
CKPT_API uint32_t ckpt_dtype_bits(ckpt_dtype dtype);

/** Parses the name of a dtype, in upper or lower case: "BF16", "bfloat16", "fp32". */
CKPT_CHECKED ckpt_status ckpt_dtype_parse(const char *text, ckpt_dtype *dtype, ckpt_error *err);

/**
 * Converts @p count elements among F64, F32, F16 and BF16, as an export does: to nearest even,
 * through F32. The buffers must not overlap. If a finite value becomes infinite, all are still
 * converted, and it gives ::CKPT_LIMIT.
 */
CKPT_CHECKED ckpt_status ckpt_dtype_cast(void *to, ckpt_dtype to_dtype, const void *from,
                                         ckpt_dtype from_dtype, uint64_t count, ckpt_error *err);

/**
 * Moves part of a tensor that is not in host memory: the @p length bytes at @p offset of its
 * row-major form, always whole elements and at most 4 MiB. A source fills @p buffer; a sink reads
 * it. It runs on the thread that made the call, at rising offsets, unless the tensor has
 * ::CKPT_TENSOR_CONCURRENT. With ::CKPT_RUN_INCREMENTAL, a save may start a source again from 0.
 * Any status but ::CKPT_OK fails the call, with the message left in @p err if there is one.
 */
typedef ckpt_status (*ckpt_transfer_fn)(void *context, uint64_t offset, void *buffer,
                                        uint64_t length, ckpt_error *err);

/**
 * Returns once every transfer that was enqueued before the call has ended, and fails if one of them
 * did. It runs on any thread, on several at once, and while more are enqueued.
 */
typedef ckpt_status (*ckpt_wait_fn)(void *context, ckpt_error *err);

/**
 * Sets @p memory to @p bytes of host memory, such as pinned memory, aligned as by `malloc`. A
 * failure fails the call, so give pageable memory if that will do.
 */
typedef ckpt_status (*ckpt_allocate_fn)(void *context, uint64_t bytes, void **memory,
                                        ckpt_error *err);

/** Takes back what a ::ckpt_allocate_fn gave. No transfer is using it. */
typedef void (*ckpt_release_fn)(void *context, void *memory, uint64_t bytes);

/**
 * A queue of transfers, such as a CUDA stream, and the host memory that suits it.
 *
 * Its `source` and `sink` stand for those of each tensor on it, and get that tensor's `context`.
 * They need only enqueue the transfer, and a snapshot asks for a whole tensor at once.
 *
 * The library neither touches nor releases a transfer's buffer until `wait` has returned. Only
 * ckpt_run_start_save() with ::CKPT_SAVE_NO_COPY returns while transfers are pending.
 *
 * Saves and loads stage their bytes in memory from `allocate`, which they release before they end.
 * A run keeps that of its snapshots until it is freed, so `context` must outlive the run. Of
 * several devices in one call, the first that has `allocate` gives the memory. Small transfers, and
 * those that are cast or resized, may use other memory.
 */
typedef struct ckpt_device {
    uint32_t size;             /**< `sizeof(ckpt_device)`. */
    uint32_t flags;            /**< None is defined: 0. */
    ckpt_transfer_fn source;   /**< Required for saves. */
    ckpt_transfer_fn sink;     /**< Required for loads. */
    ckpt_wait_fn wait;         /**< NULL if a transfer has ended when its callback returns. */
    ckpt_allocate_fn allocate; /**< Optional. It may run on any thread. */
    ckpt_release_fn release;   /**< Required with `allocate`. It may run on any thread. */
    void *context;             /**< Passed to the last three. */
} ckpt_device;

/** The bits of ckpt_tensor::flags. */
enum ckpt_tensor_flag {
    CKPT_TENSOR_OWNED = 1,      /**< The dict holds a copy of `data`, or zeros if it is NULL. */
    CKPT_TENSOR_CONCURRENT = 2, /**< The callbacks may run on many threads, in any order. */
    CKPT_TENSOR_TIED = 4,       /**< Those with this flag and one `context` are the same memory. */
    CKPT_TENSOR_VOLATILE = 8,   /**< A background save always copies it at once. */
    CKPT_TENSOR_REPLICA = 16,   /**< A block that another rank saves: this one only loads it. */
    /** It is not expected to change, so a run with ::CKPT_RUN_INCREMENTAL stores it apart from
     *  those that are. It is still compared at each save. */
    CKPT_TENSOR_FROZEN = 32,
    CKPT_TENSOR_READ_ONLY = 64 /**< It can be saved, but a load into it is ::CKPT_INVALID. */
};

/**
 * A named tensor, and where its bytes are: at `data`, behind `source` and `sink`, or on `device`.
 * Strides that step within an element are ::CKPT_INVALID, and so are any but row-major ones with
 * callbacks.
 *
 * With a `whole_shape` it is a *block*: the part, of this `shape` and at `start`, of a tensor that
 * is split among the ranks of a ::ckpt_group. A run saves blocks, and any load fills one with its
 * part of the stored tensor. A rank that holds none of the tensor gives an empty block. Every block
 * lies inside its whole, and one of F4 or F6 does not split a byte of it.
 */
typedef struct ckpt_tensor {
    uint32_t size;               /**< `sizeof(ckpt_tensor)`. */
    uint32_t flags;              /**< Any of ::ckpt_tensor_flag. */
    const char *name;            /**< Any text but "__metadata__". */
    ckpt_dtype dtype;            /**< The type of the elements. */
    uint32_t rank;               /**< The number of dimensions; 0 for a scalar. */
    const uint64_t *shape;       /**< `rank` dimensions. */
    const int64_t *strides;      /**< `rank` steps in bytes, of any sign; NULL for row-major. */
    void *data;                  /**< The first element. A save only reads it. */
    ckpt_transfer_fn source;     /**< Gives the bytes to a save, when `data` is NULL. */
    ckpt_transfer_fn sink;       /**< Takes the bytes from a load, when `data` is NULL. */
    void *context;               /**< Passed to `source` and `sink`. */
    uint64_t bytes;              /**< The row-major size. The library sets it and ignores yours. */
    const uint64_t *whole_shape; /**< For a block, `rank` dimensions of the whole; else NULL. */
    const uint64_t *start;       /**< For a block, the index in the whole of its first element. */
    const ckpt_device *device;   /**< In place of `data`, `source` and `sink`: the device that moves
                                      the bytes. It is borrowed, as `data` is. */
} ckpt_tensor;

/** Tensors by name, in the order they were added, plus string metadata. */
typedef struct ckpt_dict ckpt_dict;

/** An empty dict, or NULL without memory. A call that is given that NULL fails cleanly. */
CKPT_API ckpt_dict *ckpt_dict_new(void);

/** Releases the caller's reference to @p dict. A state that it was added to keeps its own. */
CKPT_API void ckpt_dict_free(ckpt_dict *dict);

/**
 * Adds a row-major tensor that borrows @p data: each save reads what is there at the time, and each
 * load fills it. @p name and @p shape are copied. A name that already exists gives ::CKPT_EXISTS.
 */
CKPT_CHECKED ckpt_status ckpt_dict_add(ckpt_dict *dict, const char *name, ckpt_dtype dtype,
                                       uint32_t rank, const uint64_t *shape, void *data,
                                       ckpt_error *err);

/** Like ckpt_dict_add(), for a tensor that is strided, owned by the dict or behind callbacks. */
CKPT_CHECKED ckpt_status ckpt_dict_add_tensor(ckpt_dict *dict, const ckpt_tensor *tensor,
                                              ckpt_error *err);

/**
 * Points the tensor @p name at a new @p address, which it borrows, even if it was owned. That
 * replaces its `data`, or its `context` if it has callbacks or a device. Nothing is copied or
 * freed, and its dtype, shape and strides stay; an owned one is row-major. States that have @p dict
 * see the change. Copies of the tensor do not: those in trees, in other dicts, and in a save with
 * ::CKPT_SAVE_NO_COPY, which reads the old memory until ckpt_job_wait_captured().
 *
 * Tied tensors do not follow. When a tensor moves, the others of @p dict that have had its address
 * all along can be neither saved nor loaded until each is rebound too, if only to where it is.
 * Nothing tells of a tensor elsewhere in the same allocation, so rebind each of those.
 */
CKPT_CHECKED ckpt_status ckpt_dict_rebind(ckpt_dict *dict, const char *name, void *address,
                                          ckpt_error *err);

/** The number of tensors in @p dict. */
CKPT_API uint64_t ckpt_dict_count(const ckpt_dict *dict);

/** The tensor at @p index, or NULL past the end. The pointer is valid until the dict changes. */
CKPT_API const ckpt_tensor *ckpt_dict_at(const ckpt_dict *dict, uint64_t index);

/** The tensor called @p name, or NULL. The pointer is valid until the dict changes. */
CKPT_API const ckpt_tensor *ckpt_dict_find(const ckpt_dict *dict, const char *name);

/**
 * Sets one metadata string, or removes it if @p value is NULL. Keys under "ckpt." are the
 * library's: those that it writes itself are ignored here, and the others are refused.
 */
CKPT_CHECKED ckpt_status ckpt_dict_set_metadata(ckpt_dict *dict, const char *key, const char *value,
                                                ckpt_error *err);

/** The metadata value for @p key, or NULL. */
CKPT_API const char *ckpt_dict_metadata(const ckpt_dict *dict, const char *key);

/** The metadata key at @p index, or NULL past the end. */
CKPT_API const char *ckpt_dict_metadata_key(const ckpt_dict *dict, uint64_t index);

/** Many tensors as parallel arrays, for bindings in which each call is slow. */
typedef struct ckpt_columns {
    uint32_t size;            /**< `sizeof(ckpt_columns)`. */
    uint32_t flags;           /**< Any of ::ckpt_tensor_flag, for every tensor that is added. */
    uint64_t count;           /**< The number of tensors. */
    const char *names;        /**< Their names, back to back, each ended by a NUL. */
    uint64_t names_length;    /**< The bytes of `names`, the last NUL included. */
    const ckpt_dtype *dtypes; /**< `count` dtypes. */
    const uint32_t *ranks;    /**< `count` ranks. */
    const uint64_t *shapes;   /**< Their dimensions, back to back. */
    uint64_t shapes_length;   /**< The number of dimensions in `shapes`: the sum of the ranks. */
    void *const *data;        /**< `count` pointers to row-major bytes. */
    const uint64_t *bytes;    /**< `count` sizes. The library sets them and ignores yours. */
} ckpt_columns;

/** Adds each tensor of @p columns as ckpt_dict_add() would. Those before a failure stay added. */
CKPT_CHECKED ckpt_status ckpt_dict_add_columns(ckpt_dict *dict, const ckpt_columns *columns,
                                               ckpt_error *err);

/**
 * Lists the tensors of @p dict, in its order, as new @p columns that copy all but the data. The
 * data pointer is NULL for a tensor that is not row-major in memory. A block is listed with its own
 * shape and bytes: only ckpt_dict_at() shows that it is a block, and where it starts.
 */
CKPT_CHECKED ckpt_status ckpt_dict_columns(const ckpt_dict *dict, ckpt_columns **columns,
                                           ckpt_error *err);

/** Frees columns that the library made. */
CKPT_API void ckpt_columns_free(ckpt_columns *columns);

/** @} */
/** @defgroup trees Nested state
 *  @{ */

/** The limits of nested state. */
enum ckpt_tree_limit {
    CKPT_ORIGIN_SIZE = 16,    /**< The most bytes in an origin, with its NUL. */
    CKPT_TREE_MAX_DEPTH = 100 /**< The most containers that a node can be inside. */
};

/** What a node is, and which fields of ::ckpt_node hold its value. */
enum ckpt_node_kind {
    CKPT_NODE_DICT = 1,    /**< `count` children follow, each with a key. */
    CKPT_NODE_LIST = 2,    /**< `count` children follow. Or it is packed: `count` is 0, and its
                                numbers are the elements of `tensor`, an I64 or F64 of rank 1. */
    CKPT_NODE_TUPLE = 3,   /**< As a list. */
    CKPT_NODE_NONE = 4,    /**< No value. */
    CKPT_NODE_BOOL = 5,    /**< `truth`. */
    CKPT_NODE_INTEGER = 6, /**< `text`, in decimal: any length, no "+" and no leading zero. */
    CKPT_NODE_FLOAT = 7,   /**< `number`, bit for bit. */
    CKPT_NODE_TEXT = 8,    /**< `text`. */
    CKPT_NODE_BYTES = 9,   /**< `tensor`, a U8 of rank 1. */
    CKPT_NODE_TENSOR = 10, /**< `tensor`, with its origin in `text` (optional). */
    CKPT_NODE_SCALAR = 11  /**< A number that has a dtype, as NumPy's do: `tensor`, of rank 0. */
};

/** One value of a nested state. The fields that its kind does not use are zero. */
typedef struct ckpt_node {
    uint32_t size;             /**< `sizeof(ckpt_node)`. */
    int32_t kind;              /**< One of ::ckpt_node_kind. */
    const char *key;           /**< Its key if its parent is a dict, else NULL. */
    int32_t key_kind;          /**< With a key: ::CKPT_NODE_TEXT or ::CKPT_NODE_INTEGER. */
    int32_t truth;             /**< 0 or 1. */
    uint64_t count;            /**< The number of children. */
    double number;             /**< A float. */
    const char *text;          /**< Text, digits or an origin. */
    const ckpt_tensor *tensor; /**< As for ckpt_dict_add_tensor(), but your name is ignored. */
} ckpt_node;

/** A nested state, as its nodes in pre-order: each container, and then its children. */
typedef struct ckpt_tree ckpt_tree;

/** An empty tree, or NULL without memory. A call that is given that NULL fails cleanly. */
CKPT_API ckpt_tree *ckpt_tree_new(void);

/** Frees @p tree. Dicts that were made from it stay valid. */
CKPT_API void ckpt_tree_free(ckpt_tree *tree);

/**
 * Appends a copy of @p node; the first is the root, of any kind. A tensor's data is borrowed unless
 * it has ::CKPT_TENSOR_OWNED. A failure names the node's path, and adds nothing.
 */
CKPT_CHECKED ckpt_status ckpt_tree_add(ckpt_tree *tree, const ckpt_node *node, ckpt_error *err);

/**
 * The node at @p index, or NULL past the end. The pointer is valid until the tree changes. In a
 * tree from ckpt_dict_unflatten(), each tensor has the name that it has in the dict.
 */
CKPT_API const ckpt_node *ckpt_tree_at(const ckpt_tree *tree, uint64_t index);

/**
 * Makes a new @p dict of the tensors of a complete @p tree, in the order of their nodes. The dict
 * also holds the rest of the tree, which is saved with it. A tensor's name is its keys and
 * positions joined by ".", escaped only where two names would be the same.
 */
CKPT_CHECKED ckpt_status ckpt_tree_flatten(const ckpt_tree *tree, ckpt_dict **dict,
                                           ckpt_error *err);

/**
 * Makes a new @p tree of what @p dict holds, whose tensors it borrows. A flat dict gives a dict
 * node with a child for each tensor. If the stored tree does not account for exactly the tensors
 * there are, as after another tool has rewritten a file, it gives ::CKPT_MISMATCH.
 */
CKPT_CHECKED ckpt_status ckpt_dict_unflatten(const ckpt_dict *dict, ckpt_tree **tree,
                                             ckpt_error *err);

/**
 * Records what kind of array all the tensors of a flat @p dict were, such as "torch", "numpy",
 * "jax" or "paddle". It is a hint, of a-z, 0-9 and "_", for whoever loads them. NULL removes it.
 */
CKPT_CHECKED ckpt_status ckpt_dict_set_origin(ckpt_dict *dict, const char *origin, ckpt_error *err);

/**
 * Sets @p nested to 1 if @p dict holds a tree, else to 0, and writes the origin of a flat dict, or
 * "", into the ::CKPT_ORIGIN_SIZE bytes at @p origin (optional).
 */
CKPT_CHECKED ckpt_status ckpt_dict_structure(const ckpt_dict *dict, int32_t *nested, char *origin,
                                             ckpt_error *err);

/** @} */
/** @defgroup files Files
 *  @{ */

/**
 * Writes @p dict to @p path as a safetensors file: atomically, durably and with checksums. The same
 * tensors and metadata always give the same bytes. A block is ::CKPT_INVALID: only a run saves it.
 *
 * Past ckpt_options::max_shard_size, `model.safetensors` becomes `model-00001-of-0000N.safetensors`
 * and an index. Whichever form @p path had before is removed. A @p path that is an existing folder
 * stands for `model.safetensors` inside it, or with ::CKPT_COMPRESS for `model.ckptz`, and the
 * other of the two is removed. That flag is ::CKPT_INVALID for a name that ends in ".safetensors".
 */
CKPT_CHECKED ckpt_status ckpt_dict_save(const ckpt_dict *dict, const char *path,
                                        const ckpt_options *options, ckpt_error *err);

/**
 * Writes the bytes that ckpt_dict_save() would into @p buffer, and their number into @p length. A
 * NULL @p buffer only measures; a @p capacity that is too small gives ::CKPT_LIMIT.
 * ::CKPT_COMPRESS is ::CKPT_INVALID.
 */
CKPT_CHECKED ckpt_status ckpt_dict_serialize(const ckpt_dict *dict, const ckpt_options *options,
                                             void *buffer, uint64_t capacity, uint64_t *length,
                                             ckpt_error *err);

/** An open file, sharded model or checkpoint item. Only its headers have been read. */
typedef struct ckpt_reader ckpt_reader;

/**
 * Opens a safetensors file, a shard index or a model folder. The name that a sharded model was
 * saved under opens it too. The reader keeps reading the same bytes if the files are replaced. A
 * folder of ranks' files is ::CKPT_INVALID: ckpt_reader_open_item() joins those.
 *
 * It also opens the files of `torch.save`, NumPy and `paddle.save`, and runs none of their code.
 * Such a file stands for its entry "state_dict", "model_state_dict" or "model", if it has one.
 * Nested keys are joined with dots, and what is not a tensor is left out, with a warning.
 */
CKPT_CHECKED ckpt_status ckpt_reader_open(const char *path, const ckpt_options *options,
                                          ckpt_reader **reader, ckpt_error *err);

/**
 * Opens a file's @p bytes in memory, which are borrowed until the reader is freed. @p path
 * (optional) is the file or folder, in another format, that they were made from: messages name it,
 * and a conversion also copies such a folder's other files.
 */
CKPT_CHECKED ckpt_status ckpt_reader_open_memory(const void *bytes, uint64_t length,
                                                 const char *path, const ckpt_options *options,
                                                 ckpt_reader **reader, ckpt_error *err);

/**
 * Like ckpt_reader_open(), but if @p path is a checkpoint it opens its @p item, as
 * ckpt_checkpoint_open_item() does. The items of a pickle, or of a file with nested state, are its
 * top-level entries, and "." is all of it. Naming an item of any other safetensors file gives
 * ::CKPT_INVALID.
 *
 * The item "/" is for ckpt_reader_convert() and ckpt_average(). It is as NULL, except that a folder
 * of several models, such as a diffusers pipeline, gives a reader without tensors that stands for
 * them all.
 */
CKPT_CHECKED ckpt_status ckpt_reader_open_item(const char *path, const char *item,
                                               const ckpt_options *options, ckpt_reader **reader,
                                               ckpt_error *err);

/** Closes @p reader. Dicts that were loaded or mapped from it stay valid. */
CKPT_API void ckpt_reader_free(ckpt_reader *reader);

/** What @p reader holds, in stored order with aliases last: metadata, and tensors without data. */
CKPT_API const ckpt_dict *ckpt_reader_contents(const ckpt_reader *reader);

/** 1 if every tensor has a checksum; 0 if loads from @p reader are unverified. */
CKPT_API int32_t ckpt_reader_has_checksums(const ckpt_reader *reader);

/** Loads everything into a new @p dict that owns its bytes, each tensor aligned to 64. */
CKPT_CHECKED ckpt_status ckpt_reader_load(const ckpt_reader *reader, ckpt_dict **dict,
                                          ckpt_error *err);

/**
 * Fills the tensors of @p targets, which may be any subset of what is stored. Names, dtypes and
 * shapes are checked before any target is touched, and checksums while loading: after
 * ::CKPT_DAMAGED, ::CKPT_IO or ::CKPT_CANCELLED the targets may be partly filled. Targets that
 * share memory must have equal stored values: ::CKPT_MISMATCH comes after the filling if they
 * overlap only in part. For a block it reads and checks all of each stored block or tensor that it
 * overlaps, and no other.
 */
CKPT_CHECKED ckpt_status ckpt_reader_read(const ckpt_reader *reader, const ckpt_dict *targets,
                                          ckpt_error *err);

/**
 * Fills @p target with a part of the stored tensor of its name, rank and dtype. In each dimension
 * the part has the target's size, begins at @p start and advances by @p step (NULL: by 1).
 *
 * A checksum covers a whole tensor, so the first slice of each reads all of it, in bounded memory.
 * Of one saved in blocks, it reads those that it spans. ::CKPT_NO_VERIFY reads the slice alone.
 */
CKPT_CHECKED ckpt_status ckpt_reader_read_slice(const ckpt_reader *reader,
                                                const ckpt_tensor *target, const uint64_t *start,
                                                const uint64_t *step, ckpt_error *err);

/**
 * Like ckpt_reader_load(), but @p dict points into a private map of the files: nothing is copied
 * but tensors that are misaligned, in several blocks or not stored as they are, and writes to it
 * never reach the disk. Checksums are checked first. As with any map, truncating the file in place
 * afterwards raises `SIGBUS`; libckpt never does that.
 */
CKPT_CHECKED ckpt_status ckpt_reader_map(const ckpt_reader *reader, ckpt_dict **dict,
                                         ckpt_error *err);

/** What the bytes of a file say that it is. A reader opens all but TensorFlow's, GGUF and HDF5. */
enum ckpt_format {
    CKPT_FORMAT_UNKNOWN = 0,      /**< None of those below. */
    CKPT_FORMAT_SAFETENSORS = 1,  /**< A safetensors file. */
    CKPT_FORMAT_CKPTZ = 2,        /**< A compressed one. */
    CKPT_FORMAT_ZIP = 3,          /**< A zip archive, as `torch.save` and `numpy.savez` write. */
    CKPT_FORMAT_PICKLE = 4,       /**< A pickle, as `paddle.save` writes. */
    CKPT_FORMAT_TORCH_PICKLE = 5, /**< What `torch.save` wrote before PyTorch 1.6. */
    CKPT_FORMAT_TF_INDEX = 6,     /**< The index of a TensorFlow checkpoint. */
    CKPT_FORMAT_TF_STATE = 7,     /**< The text file in which TensorFlow names its latest one. */
    CKPT_FORMAT_NPY = 8,          /**< One NumPy array. */
    CKPT_FORMAT_GGUF = 9,         /**< A GGUF file. */
    CKPT_FORMAT_HDF5 = 10         /**< An HDF5 file. */
};

/**
 * Sets @p format to the ::ckpt_format of the file at @p path, by its first and last bytes and not
 * by its name. That says nothing about damage.
 */
CKPT_CHECKED ckpt_status ckpt_format_detect(const char *path, int32_t *format, ckpt_error *err);

/**
 * Makes what another tool wrote survive a power cut: the file or folder at @p path, all that is in
 * it, and the names that lead to it. Symlinks inside a folder are not followed.
 */
CKPT_CHECKED ckpt_status ckpt_path_sync(const char *path, ckpt_error *err);

/** What ckpt_verify() or ckpt_run_verify() found out about one file, model or checkpoint. */
typedef struct ckpt_finding {
    uint32_t size;       /**< `sizeof(ckpt_finding)`. */
    ckpt_status status;  /**< ::CKPT_OK if nothing is wrong with it. */
    const char *path;    /**< What was checked. */
    const char *message; /**< What is wrong, or NULL. */
    uint64_t bytes;      /**< Its size. */
    int32_t checksummed; /**< 0 if it has no checksums: then it is unverified rather than good. */
    uint32_t reserved;   /**< 0. */
} ckpt_finding;

/** Receives a finding, which is valid during the call. */
typedef void (*ckpt_finding_fn)(void *context, const ckpt_finding *finding);

/**
 * Reads and checks all of a file, model folder, checkpoint, run or folder of ".ckpt" files. It
 * continues after a bad checkpoint, calls @p each (optional) for every one, good or bad, and
 * returns the first failure.
 */
CKPT_CHECKED ckpt_status ckpt_verify(const char *path, const ckpt_options *options,
                                     ckpt_finding_fn each, void *context, ckpt_error *err);

/** @} */
/** @defgroup restores Restores
 *  @{ */

/** The bits of ckpt_restore_rules::flags. */
enum ckpt_restore_flag {
    CKPT_RESTORE_PARTIAL = 1, /**< Not strict: missing and unexpected names are only reported. */
    CKPT_RESTORE_NO_CAST = 2, /**< F64, F32, F16 and BF16 are not cast to a target's dtype. */
    CKPT_RESTORE_SHRINK = 4   /**< A resize may drop values that the target has no room for. */
};

/** Takes the rows of some tensors in another order, as for a reordered vocabulary. */
typedef struct ckpt_remap {
    uint32_t size;                 /**< `sizeof(ckpt_remap)`. */
    uint32_t flags;                /**< None is defined: 0. */
    const char *pattern;           /**< The targets that it is for. */
    uint64_t count;                /**< The number of rows in each of those targets. */
    const int64_t *rows;           /**< For each, the stored row to take; -1 leaves it as it is. */
    const struct ckpt_remap *next; /**< A further remap, or NULL. */
} ckpt_remap;

/**
 * How stored names are matched with targets. Each list ends with a NULL, and may be NULL.
 *
 * A pattern is a whole name, a prefix that ends at a "." or "/" of the name, or a glob of either
 * with `*`, `?` and `[...]`. Where several match, the most specific wins. Stored names are renamed
 * first, and the other patterns see the new names and those of the targets.
 */
typedef struct ckpt_restore_rules {
    uint32_t size;             /**< `sizeof(ckpt_restore_rules)`. */
    uint32_t flags;            /**< Any of ::ckpt_restore_flag. */
    const char *const *skip;   /**< Patterns of names to leave out, stored and target alike. */
    const char *const *only;   /**< If there are any, names that match none are left out. */
    const char *const *rename; /**< Pairs: a pattern of stored names, and what replaces the part
                                    that it matches. */
    const char *const *resize; /**< Patterns of targets that may be larger than what is stored.
                                    The rest of such a target is left as it is. */
    const ckpt_remap *remap;   /**< Rows to take in another order, or NULL. */
    const char *base_prefix;   /**< A prefix such as "transformer" that the stored names or the
                                    targets may lack. It is added or dropped if that makes more
                                    names match. */
} ckpt_restore_rules;

/** Reads @p rules from the JSON file at @p path. Free them with ckpt_restore_rules_free(). */
CKPT_CHECKED ckpt_status ckpt_restore_rules_load(const char *path, ckpt_restore_rules **rules,
                                                 ckpt_error *err);

/** Frees rules that the library made. */
CKPT_API void ckpt_restore_rules_free(ckpt_restore_rules *rules);

/** What a restore did with a name. Each name has one of the first four. */
enum ckpt_outcome {
    CKPT_OUTCOME_LOADED = 1,     /**< A target that is stored, or is tied to one that is. */
    CKPT_OUTCOME_MISSING = 2,    /**< A target that is not stored. It is left as it was. */
    CKPT_OUTCOME_UNEXPECTED = 3, /**< Stored, and without a target. */
    CKPT_OUTCOME_SKIPPED = 4,    /**< A target or a stored name that the rules leave out. */
    CKPT_OUTCOME_RESIZED = 5,    /**< Loaded, into another shape or by a remap. */
    CKPT_OUTCOME_CAST = 6        /**< Loaded, into another dtype. */
};

/**
 * Receives one of the first four ::ckpt_outcome for @p name, which is a target's or the new name of
 * a stored tensor. @p stored is that tensor's name as it is stored, or NULL for a target that takes
 * none.
 */
typedef void (*ckpt_match_fn)(void *context, int32_t outcome, const char *name, const char *stored);

/**
 * Applies @p rules to names alone, and calls @p each (optional) for each of @p targets, and then
 * for each of @p stored that has no target. Each list ends with a NULL, and may be NULL, so that
 * the call only checks the rules. Names without a partner are no failure here; two stored names
 * that would become one give ::CKPT_MISMATCH.
 */
CKPT_CHECKED ckpt_status ckpt_restore_rules_match(const ckpt_restore_rules *rules,
                                                  const char *const *stored,
                                                  const char *const *targets, ckpt_match_fn each,
                                                  void *context, ckpt_error *err);

/** The outcome for each name of a restore. It outlives the reader and the targets. */
typedef struct ckpt_report ckpt_report;

/**
 * Fills @p targets as ckpt_reader_read() does, once every name is accounted for. Before any target
 * is touched, it gives ::CKPT_MISMATCH for a missing or unexpected name, dtype or shape that the
 * @p rules do not allow, and if @p reader holds tensors of which none would be loaded. A pattern
 * that matches nothing, and a cast that turns finite values into infinity, are warnings.
 *
 * Unlike other handles, @p report (optional) is also set after ::CKPT_MISMATCH, when it gives the
 * outcome that each name would have had. Free it in either case.
 */
CKPT_CHECKED ckpt_status ckpt_reader_restore(const ckpt_reader *reader, const ckpt_dict *targets,
                                             const ckpt_restore_rules *rules, ckpt_report **report,
                                             ckpt_error *err);

/**
 * Sets @p weights to the part of @p reader that ckpt_reader_restore() would read, or to NULL if
 * that is all of it. Free it before @p reader.
 *
 * A file of the Lightning plug-in that was opened without an item stands for its entry
 * "state_dict", "model_state_dict" or "model", unless @p targets or @p rules (optional) use the
 * dotted names of the whole file. ckpt_diff() takes each side as the targets of the other.
 */
CKPT_CHECKED ckpt_status ckpt_reader_open_weights(const ckpt_reader *reader,
                                                  const ckpt_dict *targets,
                                                  const ckpt_restore_rules *rules,
                                                  ckpt_reader **weights, ckpt_error *err);

/**
 * Gives the status, warnings and @p report (optional) that ckpt_reader_restore() would, for a
 * reader that holds the names, dtypes and shapes in @p stored, and that messages call @p source. It
 * moves no values, and so does not compare those of tied tensors. Use it before you fill @p targets
 * from several readers, or with values that you compute.
 */
CKPT_CHECKED ckpt_status ckpt_restore_rules_check(const ckpt_restore_rules *rules,
                                                  const char *source, const ckpt_dict *stored,
                                                  const ckpt_dict *targets,
                                                  const ckpt_options *options, ckpt_report **report,
                                                  ckpt_error *err);

/**
 * The tensors, without data, that had this ::ckpt_outcome; NULL if it is not one. A block is listed
 * as its whole.
 */
CKPT_API const ckpt_dict *ckpt_report_tensors(const ckpt_report *report, int32_t outcome);

/** The pattern at @p index among those that matched nothing, or NULL past the end. */
CKPT_API const char *ckpt_report_unmatched(const ckpt_report *report, uint64_t index);

/** @p report as readable text: a table by prefix, with parameter counts. */
CKPT_API const char *ckpt_report_table(const ckpt_report *report);

/** Frees @p report. */
CKPT_API void ckpt_report_free(ckpt_report *report);

/** @} */
/** @defgroup states States
 *  @{ */

/** What one checkpoint holds: named dicts (items), attached files and metrics. */
typedef struct ckpt_state ckpt_state;

/**
 * The role of an item or file, and how an item is resumed. Without a role, an item whose name
 * starts with "model", or is "adapter_model" or "diffusion_pytorch_model", is weights, one named
 * like "ema" or "swa" is an average, and any other is training state; a file is weights. An
 * average needs the whole word, unlike "schema", and no word such as "optimizer" beside it.
 */
enum ckpt_item_flag {
    CKPT_ITEM_WEIGHTS = 1,   /**< Needed to use the model. */
    CKPT_ITEM_TRAINING = 2,  /**< Needed only to go on training: may be stripped. */
    CKPT_ITEM_OPTIONAL = 4,  /**< A resume leaves it alone if the checkpoint lacks it. */
    CKPT_ITEM_ALLOCATE = 8,  /**< A resume replaces the dict's contents instead of filling them. */
    CKPT_ITEM_GROW = 16,     /**< A resume fills the dict, and adds what else is stored. */
    CKPT_ITEM_PER_RANK = 32, /**< Each rank of a ::ckpt_group has its own, such as a random
                                 generator. A resume leaves it alone on a rank that has none
                                 stored. */
    /** An average of weights. It is saved as weights if the checkpoint has others, and is never the
     *  default item. Else it is training state, so that a model without a role is not stripped. */
    CKPT_ITEM_AVERAGE = 64
};

/** The role of an item called @p name that is given none; 0 if @p name is NULL. */
CKPT_API uint32_t ckpt_item_default_role(const char *name);

/** An empty state, or NULL without memory. A call that is given that NULL fails cleanly. */
CKPT_API ckpt_state *ckpt_state_new(void);

/** Frees @p state and releases its references to its dicts. */
CKPT_API void ckpt_state_free(ckpt_state *state);

/**
 * Adds the item @p name, stored as `name.safetensors`, with any of ::ckpt_item_flag. The state
 * shares @p dict with the caller, and sees tensors that are added to it later. A name is 1 to 200
 * bytes. It may not hold a slash or a control character, start with a dot, or end like
 * `-00001-of-00002` or `.rank-3`.
 */
CKPT_CHECKED ckpt_status ckpt_state_add(ckpt_state *state, const char *name, ckpt_dict *dict,
                                        uint32_t flags, ckpt_error *err);

/**
 * Chooses the block of a @p stored tensor that this rank loads, by changing @p start and @p shape,
 * which describe all of it at first. Any status but ::CKPT_OK fails the resume.
 */
typedef ckpt_status (*ckpt_block_fn)(void *context, const ckpt_tensor *stored, uint64_t *start,
                                     uint64_t *shape, ckpt_error *err);

/**
 * Makes a resume allocate only a block of each tensor that it adds to the @p item, which has
 * ::CKPT_ITEM_ALLOCATE or ::CKPT_ITEM_GROW. The state keeps @p choose and @p context.
 */
CKPT_CHECKED ckpt_status ckpt_state_choose_blocks(ckpt_state *state, const char *item,
                                                  ckpt_block_fn choose, void *context,
                                                  ckpt_error *err);

/**
 * Sees a @p tensor that a resume is about to allocate. To have it read into memory of your own,
 * such as a device's, clear ::CKPT_TENSOR_OWNED, and set `data`, or `context` with `sink` or
 * `device`. Any status but ::CKPT_OK fails the resume.
 */
typedef ckpt_status (*ckpt_place_fn)(void *context, ckpt_tensor *tensor, ckpt_error *err);

/**
 * Lets @p place give the memory of the tensors that a resume adds to the @p item, which has
 * ::CKPT_ITEM_ALLOCATE or ::CKPT_ITEM_GROW. If a checkpoint proves damaged, that memory is given up
 * and @p place is called again for the next. The state keeps @p place and @p context.
 */
CKPT_CHECKED ckpt_status ckpt_state_place_tensors(ckpt_state *state, const char *item,
                                                  ckpt_place_fn place, void *context,
                                                  ckpt_error *err);

/**
 * 1 if the last resume or fallback of @p state succeeded and loaded this @p item, which an optional
 * or a per-rank one may not be.
 */
CKPT_API int32_t ckpt_state_was_loaded(const ckpt_state *state, const char *item);

/** Any status but ::CKPT_OK fails a save, with the message left in @p err if there is one. */
typedef ckpt_status (*ckpt_check_fn)(void *context, ckpt_error *err);

/**
 * Lets a save with ::CKPT_SAVE_NO_COPY find out whether the tensors that it borrows from @p state
 * have changed. It calls @p check (NULL: none) once it has read them, from the background, before
 * ckpt_job_wait_captured() returns and before the commit. The state and its jobs keep @p context.
 */
CKPT_CHECKED ckpt_status ckpt_state_set_check(ckpt_state *state, ckpt_check_fn check, void *context,
                                              ckpt_error *err);

/**
 * Makes each save copy the file or folder at @p path into the checkpoint, as the relative path
 * @p name (NULL: the last component of @p path). A NULL @p path only gives the role in @p flags to
 * something that the caller writes into a ::ckpt_staging. Attaching a name again replaces it.
 *
 * @p path is made absolute now. A folder is copied without its empty folders, and without the run
 * itself. @p name must stay inside the checkpoint, and may not be `ckpt.json` or that of an item's
 * file, compressed or plain.
 */
CKPT_CHECKED ckpt_status ckpt_state_attach(ckpt_state *state, const char *name, const char *path,
                                           uint32_t flags, ckpt_error *err);

/** Like ckpt_state_attach(), for a file that holds a copy of these @p bytes. */
CKPT_CHECKED ckpt_status ckpt_state_attach_bytes(ckpt_state *state, const char *name,
                                                 const void *bytes, uint64_t length, uint32_t flags,
                                                 ckpt_error *err);

/**
 * Sets a metric for the next save, whatever its step. If that save fails, the metric stays for
 * another attempt at its step alone. Unless the save follows at once, use
 * ckpt_state_set_metric_at().
 */
CKPT_CHECKED ckpt_status ckpt_state_set_metric(ckpt_state *state, const char *name, double value,
                                               ckpt_error *err);

/** Sets a metric that was measured at @p step: the next save records it only if it is of that step.
 */
CKPT_CHECKED ckpt_status ckpt_state_set_metric_at(ckpt_state *state, int64_t step, const char *name,
                                                  double value, ckpt_error *err);

/**
 * Sets a string that every later save of @p state records, such as an experiment's id, or removes
 * it if @p value is NULL. The strings may not hold U+0000, and have 64 KiB in all. A resume does
 * not change them: see ckpt_checkpoint_info::metadata_keys.
 */
CKPT_CHECKED ckpt_status ckpt_state_set_metadata(ckpt_state *state, const char *key,
                                                 const char *value, ckpt_error *err);

/** @} */
/** @defgroup policies Retention
 *  @{ */

/** Which end of a metric is good. It is never guessed. */
enum ckpt_mode {
    CKPT_MIN = 1, /**< Lower is better. */
    CKPT_MAX = 2  /**< Higher is better. */
};

/** What a "best" rule does with checkpoints that lack its metric. */
enum ckpt_unscored {
    CKPT_UNSCORED_WAIT = 1, /**< Keep those newer than the newest scored one, and all while fewer
                                 than `keep_best` rank. The default. */
    CKPT_UNSCORED_KEEP = 2, /**< Keep them all. */
    CKPT_UNSCORED_DROP = 3  /**< Keep none once any checkpoint ranks, unless another rule does. */
};

/** A special value for the overrides of a ::ckpt_policy, and for ::ckpt_sweep_options. */
enum ckpt_rule_value {
    CKPT_RULE_OFF = -1 /**< Turns the rule off; 0 would leave it as it is. */
};

/** One more metric to keep the best checkpoints of. */
typedef struct ckpt_ranking {
    uint32_t size;                   /**< `sizeof(ckpt_ranking)`. */
    int32_t mode;                    /**< One of ::ckpt_mode. */
    const char *metric;              /**< The metric's name. */
    int64_t keep_best;               /**< How many to keep. */
    const struct ckpt_ranking *next; /**< A further ranking, or NULL. */
} ckpt_ranking;

/**
 * Which checkpoints a run keeps: the union of the `keep_` rules, the pinned, the newest, the newest
 * that holds training state, and the last finite one of a run that has diverged. Without any
 * `keep_` rule it keeps all. `max_bytes` then thins those. NaN never ranks, and a tie goes to the
 * earlier step.
 */
typedef struct ckpt_policy {
    uint32_t size;            /**< `sizeof(ckpt_policy)`. */
    int32_t mode;             /**< One of ::ckpt_mode; required with `metric`. */
    const char *metric;       /**< The metric that "best" means. With a `mode`, NULL is the stored
                                   policy's, or else Trainer's "best_metric". */
    int64_t keep_best;        /**< Keep this many of the best by `metric`. */
    int64_t keep_last;        /**< Keep this many of the newest. */
    int64_t keep_every;       /**< Keep the steps that are multiples of this. */
    double keep_hours;        /**< Keep one checkpoint per this many hours. */
    int64_t keep_training;    /**< Strip training state from all but this many of the newest, and
                                   the pinned. */
    int32_t unscored;         /**< One of ::ckpt_unscored. */
    uint32_t reserved;        /**< 0. */
    const ckpt_ranking *also; /**< Further metrics, or NULL. */
    int64_t max_bytes;        /**< A budget for all that is in the run's folder. Over it, the oldest
                                   that no ranking keeps go first, and then the lower ranks, but
                                   never the first by a metric, nor one that is always kept. */
} ckpt_policy;

/** Reads a @p policy from the JSON file at @p path. Free it with ckpt_policy_free(). */
CKPT_CHECKED ckpt_status ckpt_policy_load(const char *path, ckpt_policy **policy, ckpt_error *err);

/** Frees a policy that the library made. */
CKPT_API void ckpt_policy_free(ckpt_policy *policy);

/** @} */
/** @defgroup checkpoints Checkpoints
 *  @{ */

/**
 * One checkpoint as it was when the handle was made. The handle outlives its run. It still works
 * once ckpt_run_options::keep_local has left the checkpoint to the store.
 */
typedef struct ckpt_checkpoint ckpt_checkpoint;

/** What wrote a checkpoint. libckpt changes those of other tools only to strip Trainer's. */
enum ckpt_layout {
    CKPT_LAYOUT_LIBCKPT = 1, /**< It has a manifest, with checksums. */
    CKPT_LAYOUT_TRAINER = 2, /**< The Trainer of Hugging Face transformers. */
    CKPT_LAYOUT_PLAIN = 3    /**< Any tool: a numbered folder under ckpt_run_options::prefix. */
};

/** What is known about a checkpoint. */
typedef struct ckpt_checkpoint_info {
    uint32_t size;                   /**< `sizeof(ckpt_checkpoint_info)`. */
    ckpt_status condition;           /**< ::CKPT_OK unless it is visibly unusable. */
    const char *problem;             /**< Why it is unusable, or NULL. */
    const char *path;                /**< Its folder: a URL if it is only in a store. */
    const char *id;                  /**< Differs between two saves of a step; "" if unknown. */
    int64_t step;                    /**< Its step. */
    double time;                     /**< When it was saved, in seconds since 1970; 0 if unknown. */
    uint64_t bytes;                  /**< The size of its files. */
    int32_t pinned;                  /**< 1 if retention never deletes it. */
    uint32_t metric_count;           /**< The number of metrics. */
    const char *const *metric_names; /**< Their names. */
    const double *metric_values;     /**< Their values. */
    uint32_t item_count;             /**< The number of items. */
    uint32_t file_count;             /**< The number of attached files. */
    const char *const *item_names;   /**< The items. */
    const uint32_t *item_roles;      /**< ::CKPT_ITEM_WEIGHTS or ::CKPT_ITEM_TRAINING for each. */
    const char *const *file_names;   /**< The attached files, relative to `path`. */
    const uint32_t *file_roles;      /**< ::CKPT_ITEM_WEIGHTS or ::CKPT_ITEM_TRAINING for each. */
    int32_t layout;                  /**< One of ::ckpt_layout. */
    uint32_t ranks;                  /**< How many processes saved it. */
    uint64_t metadata_count;         /**< The number of strings that the save recorded. */
    const char *const *metadata_keys;   /**< Their keys. */
    const char *const *metadata_values; /**< Their values. */
    const char *training_problem; /**< Why the training state of another tool's checkpoint is not
                                       whole, though its weights are; or NULL. */
    int32_t uploaded;             /**< 1 if a store holds it. */
    int32_t local;                /**< 1 if `path` is a local folder. */
} ckpt_checkpoint_info;

/** Opens the checkpoint folder @p path; ::CKPT_NOT_FOUND if it is not a checkpoint. */
CKPT_CHECKED ckpt_status ckpt_checkpoint_open(const char *path, const ckpt_options *options,
                                              ckpt_checkpoint **checkpoint, ckpt_error *err);

/** Frees the handle. The checkpoint stays on disk. */
CKPT_API void ckpt_checkpoint_free(ckpt_checkpoint *checkpoint);

/** The facts about @p checkpoint. */
CKPT_API const ckpt_checkpoint_info *ckpt_checkpoint_describe(const ckpt_checkpoint *checkpoint);

/**
 * Opens a @p reader on one @p item, after checking its files against the manifest. A NULL @p item
 * is "model", or else the only item that is weights. For "/", see ckpt_reader_open_item().
 */
CKPT_CHECKED ckpt_status ckpt_checkpoint_open_item(const ckpt_checkpoint *checkpoint,
                                                   const char *item, ckpt_reader **reader,
                                                   ckpt_error *err);

/** Checks the attached file @p name against its checksum, before the caller reads it. */
CKPT_CHECKED ckpt_status ckpt_checkpoint_verify_file(const ckpt_checkpoint *checkpoint,
                                                     const char *name, ckpt_error *err);

/**
 * Records a late score, which the next prune takes into account. It fails with ::CKPT_MISMATCH if
 * the step has been saved again since the handle was made.
 */
CKPT_CHECKED ckpt_status ckpt_checkpoint_score(const ckpt_checkpoint *checkpoint,
                                               const char *metric, double value, ckpt_error *err);

/** Like ckpt_checkpoint_score(), for @p count scores in one write: all are recorded, or none. */
CKPT_CHECKED ckpt_status ckpt_checkpoint_score_many(const ckpt_checkpoint *checkpoint,
                                                    const char *const *metrics,
                                                    const double *values, uint32_t count,
                                                    ckpt_error *err);

/** Pins @p checkpoint, or unpins it if @p pinned is 0. It fails as ckpt_checkpoint_score() does. */
CKPT_CHECKED ckpt_status ckpt_checkpoint_pin(const ckpt_checkpoint *checkpoint, int32_t pinned,
                                             ckpt_error *err);

/** What to export, and how. */
typedef struct ckpt_export_options {
    uint32_t size;              /**< `sizeof(ckpt_export_options)`. */
    ckpt_dtype dtype;           /**< Cast F64, F32, F16 and BF16 tensors to this one. 0: no cast. */
    const char *item;           /**< NULL: "model", or else the only item that is weights. */
    uint64_t max_shard_size;    /**< 0: one file. */
    const char *const *exclude; /**< Patterns, as in ::ckpt_restore_rules, of further files to leave
                                   out, ended by a NULL. Optional. */
} ckpt_export_options;

/**
 * Makes @p destination a model folder: one item as `model.safetensors`, and the attached files that
 * are weights, all verified on the way. An earlier export is replaced atomically, and its folder's
 * mode and the files that its owner has added or edited are kept. Besides the failures of the
 * system, it gives:
 * - ::CKPT_EXISTS if @p destination is neither empty nor an export, or its weights have changed;
 * - ::CKPT_INVALID if it is part of a run's checkpoints, the current folder or a mount point;
 * - ::CKPT_NOT_FOUND without the item, or if the checkpoint has been deleted or saved again;
 * - ::CKPT_DAMAGED if what it reads is damaged;
 * - ::CKPT_WRONG_FORMAT for a cast or shards of weights that are not safetensors;
 * - ::CKPT_TOO_NEW if a later libckpt wrote the checkpoint or the earlier export;
 * - ::CKPT_NOT_DURABLE if the export is in place but could not be synced.
 *
 * An export to a URL is not atomic, and is refused if it would replace a file of its owner's.
 */
CKPT_CHECKED ckpt_status ckpt_checkpoint_export(const ckpt_checkpoint *checkpoint,
                                                const char *destination,
                                                const ckpt_export_options *options,
                                                ckpt_error *err);

/** @} */
/** @defgroup transforms Converting, averaging and comparing
 *
 * These stream, in bounded memory, and verify what they read. They work under the options of their
 * first reader. A destination that is named like a tensor file becomes one, as by
 * ckpt_dict_save(). Any other becomes a model folder, as by ckpt_checkpoint_export(), with the
 * configuration and tokenizer files of its source. ckpt_export_options::item must be NULL.
 *
 * A ".ckpt" file of the Lightning plug-in gives its weights, with a warning that names the rest. A
 * destination that ends in ".ckpt" keeps the rest too, and so does a conversion to ".ckptz".
 *  @{ */

/**
 * Writes the tensors of @p reader to @p destination under the `skip`, `only` and `rename` of
 * @p rules. @p report (optional) is as for ckpt_reader_restore().
 */
CKPT_CHECKED ckpt_status ckpt_reader_convert(const ckpt_reader *reader, const char *destination,
                                             const ckpt_restore_rules *rules,
                                             const ckpt_export_options *options,
                                             ckpt_report **report, ckpt_error *err);

/**
 * Writes the mean of @p count @p readers, by @p weights (NULL: equal) in proportion to their sum.
 * Floats are summed as F64 and rounded once. Integers, booleans, metadata and other files come from
 * the newest: the highest step if all are checkpoints, or else the last. Names, dtypes or shapes
 * that differ between readers give ::CKPT_MISMATCH, as do floats narrower than 16 bits.
 */
CKPT_CHECKED ckpt_status ckpt_average(const ckpt_reader *const *readers, const double *weights,
                                      uint64_t count, const char *destination,
                                      const ckpt_export_options *options, ckpt_error *err);

/** How a tensor differs between two readers. */
enum ckpt_change {
    CKPT_DIFF_SAME = 1,    /**< The same dtype, shape and bytes. */
    CKPT_DIFF_CHANGED = 2, /**< Another dtype, shape or bytes. */
    CKPT_DIFF_ADDED = 3,   /**< Only in the second. */
    CKPT_DIFF_REMOVED = 4  /**< Only in the first. */
};

/** What ckpt_diff() found out about one name. */
typedef struct ckpt_difference {
    uint32_t size;             /**< `sizeof(ckpt_difference)`. */
    int32_t change;            /**< One of ::ckpt_change. */
    const ckpt_tensor *before; /**< In the first reader, without data; or NULL. */
    const ckpt_tensor *after;  /**< In the second; or NULL. */
    double largest;            /**< The largest absolute difference between elements of which
                                    neither is NaN; NaN if they cannot be compared. */
    uint64_t differing;        /**< The number of elements that differ, if they can be compared. */
    uint64_t nans_before;      /**< The NaNs in `before`. */
    uint64_t nans_after;       /**< The NaNs in `after`. */
} ckpt_difference;

/** Receives a difference, which is valid during the call. */
typedef void (*ckpt_difference_fn)(void *context, const ckpt_difference *difference);

/** Compares two readers, and calls @p each for every name. Differences are not a failure. */
CKPT_CHECKED ckpt_status ckpt_diff(const ckpt_reader *before, const ckpt_reader *after,
                                   ckpt_difference_fn each, void *context, ckpt_error *err);

/** @} */
/** @defgroup runs Runs
 *  @{ */

/** A folder of checkpoints. */
typedef struct ckpt_run ckpt_run;

/** Special values for a step, which is otherwise 0 or more. */
enum ckpt_step_choice {
    CKPT_LATEST = -1, /**< The highest step that is not visibly damaged. */
    CKPT_BEST = -2    /**< The best by the policy's metric. */
};

/** The bits of ckpt_run_options::flags. */
enum ckpt_run_flag {
    /**
     * `CKPT_DIR` is used for a NULL path, and these variables override the options that they are
     * named for: `CKPT_SAVE_EVERY_STEPS`, `CKPT_SAVE_EVERY_SECONDS`, `CKPT_KEEP_LAST`,
     * `CKPT_KEEP_BEST`, `CKPT_KEEP_EVERY`, `CKPT_KEEP_HOURS`, `CKPT_KEEP_TRAINING`,
     * `CKPT_UNSCORED`, `CKPT_METRIC`, `CKPT_MODE`, `CKPT_MAX_BYTES`, `CKPT_EXPORT_BEST`,
     * `CKPT_REMOTE`, `CKPT_KEEP_LOCAL` and `CKPT_INCREMENTAL` (1 or 0). A bad value is
     * ::CKPT_INVALID.
     */
    CKPT_RUN_FROM_ENV = 1,
    /**
     * A file that equals one of the previous checkpoint, byte for byte, is shared with it by a
     * reflink or a hard link, and is read-only. Tensors with ::CKPT_TENSOR_FROZEN get shards of
     * their own. A source may be asked for its bytes again, from offset 0.
     *
     * The item "adapter_model" is not split, since peft wants it whole. Staged and compressed files
     * are shared once written, which saves only space. Attached files under 1 MiB are not shared,
     * since those are often edited in place, and an export is never a hard link.
     */
    CKPT_RUN_INCREMENTAL = 2
};

/**
 * Gives every rank the @p length bytes that each has at @p mine, back to back by rank at @p all, as
 * `MPI_Allgather` does. @p length is the same on every rank. It must fail, not wait for ever, when
 * a rank has died, unless the launcher then ends the others.
 */
typedef ckpt_status (*ckpt_allgather_fn)(void *context, const void *mine, void *all,
                                         uint64_t length, ckpt_error *err);

/**
 * The processes that share a run's checkpoints, and its folder.
 *
 * These calls are then *collective*: ckpt_run_resume(), ckpt_run_resume_or_fall_back(),
 * ckpt_run_fall_back(), ckpt_run_should_save(), ckpt_run_save(), ckpt_run_start_save(),
 * ckpt_run_begin() and ckpt_staging_commit(). Every rank makes them in the same order, from one
 * thread at a time, with the same step, flags, items and tensor names, and all get the same result.
 * Each rank saves its blocks and its ::CKPT_ITEM_PER_RANK items; all else is taken from rank 0. Any
 * one process may make the other calls. Only a NULL run or staging, or a failed allgather, fails a
 * call on one rank alone; after the latter, open the run again.
 *
 * A per-rank item that the ranks saved before it had that flag goes to all of them, with a warning.
 */
typedef struct ckpt_group {
    uint32_t size;               /**< `sizeof(ckpt_group)`. */
    uint32_t flags;              /**< None is defined: 0. */
    uint32_t rank;               /**< This process, from 0. */
    uint32_t ranks;              /**< How many there are. */
    ckpt_allgather_fn allgather; /**< Required with more than one rank. */
    void *context;               /**< Passed to `allgather` on the thread that made the call. */
    void *background_context;    /**< Passed to it on the thread of a background save: a second
                                      channel. Without one, such a save ends before the call
                                      returns. */
} ckpt_group;

/** How a run saves, and what it keeps. */
typedef struct ckpt_run_options {
    uint32_t size;             /**< `sizeof(ckpt_run_options)`. */
    uint32_t flags;            /**< Any of ::ckpt_run_flag. */
    const ckpt_policy *policy; /**< Saves store its rules and prune by them. Without rules, saves
                                    delete nothing and the stored policy ranks. */
    const ckpt_options *io;    /**< For every call on the run and on its checkpoints. */
    int64_t save_every_steps;  /**< For ckpt_run_should_save(). */
    double save_every_seconds; /**< For ckpt_run_should_save(). */
    const char *prefix; /**< Treat every folder named this and a number, such as "model_1200", as a
                           checkpoint. It may be "". Such a run cannot be saved into. Optional. */
    const ckpt_group *group; /**< NULL: this process alone. */
    const char *export_best; /**< A folder to keep an export of the best checkpoint in. Saves,
                                  scores and prunes through this handle and its checkpoints rewrite
                                  it when the best changes. A failure is a warning. It needs a
                                  metric, the run's own or the stored one. Scores from elsewhere
                                  count at a later save or wait. Optional. */
    const char *remote;      /**< The URL of a store that saves are uploaded to, behind the caller.
                                  The run's checkpoints are then those of both places. Optional. */
    int64_t keep_local;      /**< Keep local copies of only this many of the newest, and of those
                                  that the store lacks. 0: of all, or of one in a cache. */
} ckpt_run_options;

/**
 * Opens the run at @p path. Nothing is written: the first save makes the folder. A file, a single
 * checkpoint or a model folder is refused, since it would look like an empty run.
 *
 * A @p path that is a URL becomes ckpt_run_options::remote, and the folder is a cache under
 * `CKPT_CACHE`. A save then succeeds only once the store has it. The cache is not synced, and gives
 * way if the store has lost the run or holds another.
 */
CKPT_CHECKED ckpt_status ckpt_run_open(const char *path, const ckpt_run_options *options,
                                       ckpt_run **run, ckpt_error *err);

/**
 * Frees the handle, after any background save and uploads have ended. Here a failure can only be
 * logged: call ckpt_run_wait() first. The checkpoints stay.
 */
CKPT_API void ckpt_run_free(ckpt_run *run);

/** The absolute path of the run's folder, or the URL that it was opened by. */
CKPT_API const char *ckpt_run_path(const ckpt_run *run);

/** The options in force, after the environment's. Their `policy` and `io` are never NULL. */
CKPT_API const ckpt_run_options *ckpt_run_describe(const ckpt_run *run);

/**
 * Loads a checkpoint into the items of @p state, whose names, dtypes and shapes must be exactly
 * those stored. @p found (optional) gets its handle, to be freed by the caller.
 *
 * ::CKPT_LATEST falls back past damaged checkpoints, with a warning, and fails if all are damaged.
 * On a run without any checkpoint it succeeds, touches nothing and sets @p found to NULL. Any other
 * @p step loads that checkpoint or fails. A required item that is not stored is ::CKPT_MISMATCH.
 *
 * A dict that is filled in place keeps its own metadata; if it is also optional, it is read twice,
 * to verify and then to fill it. ::CKPT_ITEM_ALLOCATE and ::CKPT_ITEM_GROW give a dict the stored
 * tensors, metadata and tree only once everything has loaded. With the latter, all of the dict's
 * own tensors must be stored.
 */
CKPT_CHECKED ckpt_status ckpt_run_resume(ckpt_run *run, int64_t step, ckpt_state *state,
                                         ckpt_checkpoint **found, ckpt_error *err);

/** The bits of ckpt_fallback::flags. */
enum ckpt_fallback_flag {
    CKPT_FALLBACK_REQUIRED = 1 /**< It is chosen without a look at whether it exists. With
                                  ckpt_fallback::fill, its path may then be a URL. */
};

/**
 * Fills the item @p target of a state from the @p item of a fallback, which is NULL for its default
 * one. Any status but ::CKPT_OK fails the call, with the message left in @p err if there is one.
 */
typedef ckpt_status (*ckpt_fill_fn)(void *context, const char *target, const char *item,
                                    ckpt_error *err);

/** Weights that a run without a checkpoint can start from. Give either `path` or `checkpoint`. */
typedef struct ckpt_fallback {
    uint32_t size;                     /**< `sizeof(ckpt_fallback)`. */
    uint32_t flags;                    /**< Any of ::ckpt_fallback_flag. */
    const char *path;                  /**< As for ckpt_reader_open_item(). */
    const ckpt_checkpoint *checkpoint; /**< An open checkpoint, which is never skipped. */
    const char *item;                  /**< The one item of a checkpoint to take. Optional. */
    const ckpt_restore_rules *rules;   /**< As for ckpt_reader_restore(). Optional. */
    ckpt_fill_fn fill;                 /**< Is called in place of each restore, for a source or
                                            weights that libckpt cannot reach. Optional. */
    void *context;                     /**< Passed to `fill`. */
    const struct ckpt_fallback *next;  /**< What to try if this one does not exist, or NULL. */
} ckpt_fallback;

/**
 * Resumes the latest checkpoint as ckpt_run_resume() does, or, if the run has none, does what
 * ckpt_run_fall_back() does. @p fallbacks are checked first, so a mistake in them shows at every
 * start. At most one of @p found and @p used (both optional) is then not NULL.
 */
CKPT_CHECKED ckpt_status ckpt_run_resume_or_fall_back(ckpt_run *run, ckpt_state *state,
                                                      const ckpt_fallback *fallbacks,
                                                      ckpt_checkpoint **found,
                                                      const ckpt_fallback **used,
                                                      ckpt_report **report, ckpt_error *err);

/**
 * Restores the weights of @p state from the first of @p fallbacks (optional) that exists, and sets
 * @p used (optional) to that one. If none exists, it warns, touches nothing and sets it to NULL. A
 * source that is damaged, or behind a dangling symlink, is not skipped: the call fails. In a group
 * rank 0 chooses, and all fail if one cannot load its choice, or has a copy with other values.
 *
 * An item with ::CKPT_ITEM_ALLOCATE has no tensors to fill. Of the other weights items, the model
 * is the one called "model", which must have tensors, or else the first. Each further one takes the
 * source's item of its own name, or else the model's if it has the same names and shapes. A weights
 * item that is not filled gives a warning. @p report (optional) is the model's, as for
 * ckpt_reader_restore(); it is NULL with ckpt_fallback::fill.
 */
CKPT_CHECKED ckpt_status ckpt_run_fall_back(ckpt_run *run, ckpt_state *state,
                                            const ckpt_fallback *fallbacks,
                                            const ckpt_fallback **used, ckpt_report **report,
                                            ckpt_error *err);

/**
 * Where a training loop starts: the step after the one that this handle last resumed, or @p fresh
 * if it has resumed none.
 */
CKPT_API int64_t ckpt_run_first_step(const ckpt_run *run, int64_t fresh);

/**
 * 1 if a save is due: @p step is a multiple of ckpt_run_options::save_every_steps, enough seconds
 * have passed since the last save (or the opening), or one was requested. It is never due at the
 * step that this handle last saved or resumed. It does no I/O. In a group, a save that is due on
 * one rank is due on all; a save is also due when the ranks cannot agree, and it then reports why.
 */
CKPT_API int32_t ckpt_run_should_save(ckpt_run *run, int64_t step);

/** Makes a save due until one succeeds. Safe to call from a signal handler. */
CKPT_API void ckpt_run_request_save(ckpt_run *run);

/**
 * What a save does about the checkpoints that are already there. These share no bit with
 * ::ckpt_option_flag, so passing one of those by mistake is refused.
 */
enum ckpt_save_flag {
    CKPT_SAVE_SKIP = 0x10000, /**< If the step exists, succeed and write nothing. A metric that it
                                 lacks gives a warning. */
    CKPT_SAVE_OVERWRITE = 0x20000, /**< If the step exists, replace it. A pin stays, and so do the
                                      scores if the contents are the same. */
    CKPT_SAVE_REWIND = 0x40000,    /**< If later steps exist, move them aside under `.ckpt/`. */
    CKPT_SAVE_NO_COPY = 0x80000    /**< For ckpt_run_start_save() alone: take no snapshot. */
};

/**
 * Commits @p state as checkpoint @p step, whole or not at all, and then prunes. @p flags are any of
 * ::ckpt_save_flag; without them, a step at or below the newest gives ::CKPT_EXISTS. A prune that
 * fails is only a warning. A symlink or a file with the step's name fails the save, and is left
 * alone. A lasting condition, such as a missing metric, gives a warning once, not at every save.
 */
CKPT_CHECKED ckpt_status ckpt_run_save(ckpt_run *run, int64_t step, ckpt_state *state,
                                       uint32_t flags, ckpt_error *err);

/** A save that goes on in the background. */
typedef struct ckpt_job ckpt_job;

/**
 * Like ckpt_run_save(), but it returns once it has a snapshot of @p state, in a buffer that the run
 * reuses. It first waits for the save before it, so saves commit in order and there is at most one
 * snapshot. If that save failed and no call has returned the failure, this call returns it. @p step
 * is checked against the run in the background, so ::CKPT_EXISTS is a failure of the job.
 *
 * With ::CKPT_SAVE_NO_COPY, tensors are written from where they are: leave them unchanged until
 * ckpt_job_wait_captured(). Owned and volatile tensors, those whose sources are not concurrent, and
 * attached files are still read at once. But if such a source has a ::ckpt_device and its tensor is
 * not volatile, the call only enqueues the transfer into the snapshot, and the job waits for it.
 *
 * Calls on @p run that look at its checkpoints wait for the save. Its log lines are logged by the
 * next call that waits, and it reports no progress. While it is stuck on a lock, the progress
 * callback of a call that waits for it may cancel it. @p job is optional.
 *
 * A callback that runs during the snapshot, or under a run's lock, may call libckpt, but those
 * calls do not wait for the save. If it frees another run whose save needs that lock, the lock's
 * holder waits for that save instead, and logs its failure. A tensor's `source` must not call the
 * run from the background.
 *
 * After a fork, the save and its buffer belong to the parent. In the child, waits return at once,
 * the job gives ::CKPT_INVALID if it had not ended, and new saves work. If no thread can be
 * started, this call makes the whole save.
 */
CKPT_CHECKED ckpt_status ckpt_run_start_save(ckpt_run *run, int64_t step, ckpt_state *state,
                                             uint32_t flags, ckpt_job **job, ckpt_error *err);

/**
 * Waits for the background save, and gives any failure that no call has returned yet. It then waits
 * for the uploads, with progress, and fails if one does: a later call tries that again.
 */
CKPT_CHECKED ckpt_status ckpt_run_wait(ckpt_run *run, ckpt_error *err);

/**
 * Uploads the checkpoints that ckpt_run_options::remote lacks, with the local scores and pins, and
 * deletes nothing. It sets @p copied (optional) to their number. It passes over those that are
 * damaged or another tool's, and then fails.
 */
CKPT_CHECKED ckpt_status ckpt_run_push(ckpt_run *run, uint64_t *copied, ckpt_error *err);

/** Like ckpt_run_push(), from the store to the run's folder. */
CKPT_CHECKED ckpt_status ckpt_run_pull(ckpt_run *run, uint64_t *copied, ckpt_error *err);

/** 1 if @p job has ended, whether it succeeded or failed. */
CKPT_API int32_t ckpt_job_is_done(const ckpt_job *job);

/**
 * Waits until @p job no longer reads the caller's tensors. That does not mean that it has
 * succeeded.
 */
CKPT_API void ckpt_job_wait_captured(const ckpt_job *job);

/** Waits for @p job and gives its result. A failure given here is not given again by the run. */
CKPT_CHECKED ckpt_status ckpt_job_wait(const ckpt_job *job, ckpt_error *err);

/** Frees the handle, which may outlive its run. The save goes on. */
CKPT_API void ckpt_job_free(ckpt_job *job);

/**
 * A save in progress, for callers who write some of the files themselves. A forked child may write
 * into its folder, but cannot commit it, and freeing it there leaves the folder alone.
 */
typedef struct ckpt_staging ckpt_staging;

/** Starts a save as ckpt_run_save() would. Free @p staging before @p run. */
CKPT_CHECKED ckpt_status ckpt_run_begin(ckpt_run *run, int64_t step, uint32_t flags,
                                        ckpt_staging **staging, ckpt_error *err);

/** The folder to write into. */
CKPT_API const char *ckpt_staging_path(const ckpt_staging *staging);

/**
 * Writes @p state (optional) beside the caller's files, and commits them all. Of the caller's
 * files, each `NAME.safetensors` becomes an item and the others become attached files. It can be
 * tried only once for each staging.
 *
 * An item's file may also be a `NAME.ckptz`, or an index with its shards. With checksums, it is
 * verified and kept as it is; else it is rewritten with them, and compressed if the run compresses.
 * Symlinks and special files are refused.
 */
CKPT_CHECKED ckpt_status ckpt_staging_commit(ckpt_staging *staging, ckpt_state *state,
                                             ckpt_error *err);

/**
 * Frees @p staging, and removes its folder unless it was committed. In a group that has not tried
 * to commit it, other ranks may still write there, so the next save removes it.
 */
CKPT_API void ckpt_staging_free(ckpt_staging *staging);

/**
 * Finds the checkpoint at @p step, ::CKPT_LATEST or ::CKPT_BEST. It gives ::CKPT_NOT_FOUND if there
 * is none, and ::CKPT_INVALID for the best of a run that has no metric to rank by.
 *
 * A numbered step is found whatever its ckpt_checkpoint_info::condition. The latest and the best
 * skip damaged checkpoints, with a warning. They give ::CKPT_TOO_NEW, ::CKPT_MISMATCH or ::CKPT_IO
 * if a checkpoint in that condition might be the one asked for. For the latest, ::CKPT_DAMAGED
 * means that all are damaged; for the best, it and ::CKPT_TOO_NEW may also be about the stored
 * policy. The latest also skips another tool's checkpoint whose training state is cut short.
 */
CKPT_CHECKED ckpt_status ckpt_run_find(ckpt_run *run, int64_t step, ckpt_checkpoint **checkpoint,
                                       ckpt_error *err);

/** ckpt_run_find() and ckpt_checkpoint_export() in one call. */
CKPT_CHECKED ckpt_status ckpt_run_export(ckpt_run *run, int64_t step, const char *destination,
                                         const ckpt_export_options *options, ckpt_error *err);

/** One line of a run's history. */
typedef struct ckpt_score {
    uint32_t size;      /**< `sizeof(ckpt_score)`. */
    uint32_t reserved;  /**< 0. */
    int64_t step;       /**< The step that was scored. */
    const char *metric; /**< The metric's name. */
    double value;       /**< Its value. */
    double time;        /**< When it was recorded, in seconds since 1970. */
} ckpt_score;

/** Receives a score, which is valid during the call. */
typedef void (*ckpt_score_fn)(void *context, const ckpt_score *score);

/** Calls @p each for every score in the order recorded, including those of deleted checkpoints. */
CKPT_CHECKED ckpt_status ckpt_run_history(ckpt_run *run, ckpt_score_fn each, void *context,
                                          ckpt_error *err);

/** Like ckpt_verify(), for the checkpoints that @p run sees, such as those under its prefix. */
CKPT_CHECKED ckpt_status ckpt_run_verify(ckpt_run *run, ckpt_finding_fn each, void *context,
                                         ckpt_error *err);

/** What takes up a run's folder. Sizes are in bytes. */
typedef struct ckpt_usage {
    uint32_t size;          /**< `sizeof(ckpt_usage)`. */
    uint32_t reserved;      /**< 0. */
    uint64_t bytes;         /**< All that ckpt_policy::max_bytes counts. */
    uint64_t rewound_count; /**< The checkpoints that rewinds have moved under `.ckpt/`. */
    uint64_t rewound_bytes; /**< Their size. */
    uint64_t damaged_count; /**< The damaged checkpoints that saves have moved there. */
    uint64_t damaged_bytes; /**< Their size. */
    uint64_t extra_bytes;   /**< The files that were moved there out of deleted checkpoints. */
} ckpt_usage;

/**
 * Fills @p usage, whose `size` the caller sets, by a walk of the run's whole folder. A shared file
 * counts once, and as moved aside only if nothing else has it.
 */
CKPT_CHECKED ckpt_status ckpt_run_measure(ckpt_run *run, ckpt_usage *usage, ckpt_error *err);

/** The checkpoints of a run, oldest first, with the policy's verdict on each. */
typedef struct ckpt_plan ckpt_plan;

/** What retention does with a checkpoint. */
enum ckpt_action {
    CKPT_ACTION_KEEP = 1,  /**< Leave it as it is. */
    CKPT_ACTION_STRIP = 2, /**< Delete its training state and keep its weights. */
    CKPT_ACTION_DROP = 3   /**< Delete it. */
};

/** One line of a plan. */
typedef struct ckpt_verdict {
    uint32_t size;                     /**< `sizeof(ckpt_verdict)`. */
    int32_t action;                    /**< One of ::ckpt_action. */
    const ckpt_checkpoint *checkpoint; /**< The checkpoint, which belongs to the plan. */
    const char *reason;                /**< Why, in words: "newest, best 2 of 3 by val_loss". */
    uint64_t bytes_freed;              /**< What the action frees, after those before it. */
    uint64_t bytes_shared; /**< The size of those of its files that it shares with the checkpoints
                              before it. It is 0 in a selection, and in a run with a store. */
} ckpt_verdict;

/** Lists a run. If its stored policy cannot be read, that is a warning and all are kept. */
CKPT_CHECKED ckpt_status ckpt_run_list(ckpt_run *run, ckpt_plan **plan, ckpt_error *err);

/** Which usable checkpoints to select, and their order. */
enum ckpt_selection {
    CKPT_SELECT_LAST = 1,    /**< The newest, newest first. */
    CKPT_SELECT_BEST = 2,    /**< Those that rank by the policy's metric, best first. */
    CKPT_SELECT_UNSCORED = 3 /**< Those that lack the metric, oldest first. */
};

/**
 * Like ckpt_run_list(), but with only the first @p count (0: all) of a ::ckpt_selection, in its
 * order; there may be fewer. @p metric is for ::CKPT_SELECT_UNSCORED alone, where NULL means the
 * policy's; if that has none either, it selects those without any score.
 */
CKPT_CHECKED ckpt_status ckpt_run_select(ckpt_run *run, int32_t selection, uint64_t count,
                                         const char *metric, ckpt_plan **plan, ckpt_error *err);

/** One pass over the checkpoints that lack a score. The handle outlives its run. */
typedef struct ckpt_evaluation ckpt_evaluation;

/**
 * Starts an @p evaluation of the checkpoints that ::CKPT_SELECT_UNSCORED gives for @p metric
 * (optional) at this moment. It holds no lock, so a trainer can save and prune meanwhile.
 */
CKPT_CHECKED ckpt_status ckpt_run_evaluate(ckpt_run *run, const char *metric,
                                           ckpt_evaluation **evaluation, ckpt_error *err);

/** The metric that @p evaluation is for: the one given, or else the policy's, or NULL. */
CKPT_API const char *ckpt_evaluation_metric(const ckpt_evaluation *evaluation);

/**
 * The next checkpoint that has not been deleted or saved again since, or NULL after the last. It is
 * valid until @p evaluation is freed.
 */
CKPT_API const ckpt_checkpoint *ckpt_evaluation_next(ckpt_evaluation *evaluation);

/**
 * Ends the work on the checkpoint from ckpt_evaluation_next(), whose result was @p status. It can
 * be called once for each. With ::CKPT_OK it records @p count scores, in one write. @p names may be
 * NULL for one score, which is the metric's.
 *
 * Any other @p status is returned as it is, and @p err is left alone. But a failure other than
 * ::CKPT_CANCELLED, the caller's or the recording's, gives ::CKPT_OK if the checkpoint has been
 * deleted or saved again. @p recorded (optional) is set to 1 only if the scores were recorded.
 * Scores that lack the metric give a warning, and the next evaluation has that checkpoint again.
 */
CKPT_CHECKED ckpt_status ckpt_evaluation_record(ckpt_evaluation *evaluation, ckpt_status status,
                                                const char *const *names, const double *values,
                                                uint32_t count, int32_t *recorded, ckpt_error *err);

/** Frees @p evaluation and its checkpoint handles. */
CKPT_API void ckpt_evaluation_free(ckpt_evaluation *evaluation);

/** The flags of ckpt_run_prune(). */
enum ckpt_prune_flag {
    CKPT_PRUNE_DRY_RUN = 1, /**< Make the same plan, and write nothing. */
    CKPT_PRUNE_REWOUND = 2, /**< Also delete the checkpoints that rewinds have moved aside, but for
                                 the pinned. Their verdicts come last in the plan. */
    /** Another tool has just saved, so do as a save does: store the run's own rules, prune by no
     *  others, and keep what a former rule holds. It cannot be a dry run. */
    CKPT_PRUNE_AFTER_SAVE = 4
};

/**
 * Verifies the newest checkpoint and those that displace others, and then deletes what the policy
 * does not keep, including what saves have kept for a former rule. The policy is the run's, or else
 * the stored one; each nonzero field of @p overrides (optional) replaces its own rule for this
 * call. @p flags are any of ::ckpt_prune_flag, and @p plan is optional.
 */
CKPT_CHECKED ckpt_status ckpt_run_prune(ckpt_run *run, const ckpt_policy *overrides, uint32_t flags,
                                        ckpt_plan **plan, ckpt_error *err);

/** Frees @p plan and its checkpoint handles. */
CKPT_API void ckpt_plan_free(ckpt_plan *plan);

/** The number of checkpoints in @p plan. */
CKPT_API uint64_t ckpt_plan_count(const ckpt_plan *plan);

/** The verdict at @p index, or NULL past the end. */
CKPT_API const ckpt_verdict *ckpt_plan_at(const ckpt_plan *plan, uint64_t index);

/** The policy that @p plan follows. All its fields are zero if there is none. */
CKPT_API const ckpt_policy *ckpt_plan_policy(const ckpt_plan *plan);

/** The verdict on the best checkpoint by that policy's metric, or NULL. */
CKPT_API const ckpt_verdict *ckpt_plan_best(const ckpt_plan *plan);

/** @} */
/** @defgroup sweeps Sweeps
 *  @{ */

/** The bits of ckpt_sweep_options::flags. */
enum ckpt_sweep_flag {
    CKPT_SWEEP_DRY_RUN = 1, /**< Make the same leaderboard, and write nothing. */
    CKPT_SWEEP_FINAL = 2    /**< No run is live: `skip_last` and `min_age` exempt none. */
};

/** What a sweep keeps. */
typedef struct ckpt_sweep_options {
    uint32_t size;      /**< `sizeof(ckpt_sweep_options)`. */
    uint32_t flags;     /**< Any of ::ckpt_sweep_flag. */
    const char *metric; /**< NULL: that of the runs' stored policies, or Trainer's "best_metric". */
    int32_t mode;       /**< One of ::ckpt_mode. 0: the one that the stored policies agree on. */
    uint32_t reserved;  /**< 0. */
    int64_t per_run;    /**< How many of its best checkpoints each run enters. 0: 1. */
    int64_t keep_best;  /**< How many of all those to keep. 0: 4. */
    int64_t skip_last;  /**< This many runs, the last in natural order, may be live. 0: 2;
                             ::CKPT_RULE_OFF: none. */
    double min_age;     /**< A run that was written to within this many seconds may be live too.
                             0: 600; ::CKPT_RULE_OFF: none. */
    const char *export_to; /**< Where to keep an export of the winner. Optional. */
    const ckpt_export_options *export_options; /**< How to make it. Optional. */
    const ckpt_options *io;                    /**< Optional. */
} ckpt_sweep_options;

/** The state of a run in a sweep. A leaderboard has them in this order. */
enum ckpt_standing {
    CKPT_TRIAL_RANKED = 1,   /**< It has a score. These go from best to worst. */
    CKPT_TRIAL_DIVERGED = 2, /**< All its scores are NaN, so it ranks last. */
    CKPT_TRIAL_LIVE = 3,     /**< It may still be training, and is left alone. */
    CKPT_TRIAL_UNSCORED = 4, /**< It lacks the metric, and is left alone. */
    CKPT_TRIAL_FAILED = 5    /**< It cannot be read or ranked, and is left alone. */
};

/** One run of a sweep. The ledger still lists runs whose checkpoints are gone. */
typedef struct ckpt_trial {
    uint32_t size;          /**< `sizeof(ckpt_trial)`. */
    int32_t standing;       /**< One of ::ckpt_standing. */
    const char *name;       /**< Its folder, relative to the root. */
    const char *reason;     /**< Why it has this standing, in words. */
    const char *parameters; /**< The trial's parameters as a JSON object; "{}" if unknown. */
    double score;           /**< Its best score, or NaN. */
    int64_t step;           /**< The step of that score, or -1. */
    const ckpt_plan *plan;  /**< The verdict on each checkpoint that the sweep found in it. */
} ckpt_trial;

/** What was done about ckpt_sweep_options::export_to. */
enum ckpt_export_outcome {
    CKPT_EXPORT_NONE = 0,      /**< None was asked for, or there is no winner yet. */
    CKPT_EXPORT_WRITTEN = 1,   /**< The winner was exported; in a dry run, it would be. */
    CKPT_EXPORT_UNCHANGED = 2, /**< It holds the winner already. */
    CKPT_EXPORT_BETTER = 3     /**< It holds a model that is no worse than the winner, and stays. */
};

/** The result of a sweep. */
typedef struct ckpt_leaderboard {
    uint32_t size;      /**< `sizeof(ckpt_leaderboard)`. */
    int32_t mode;       /**< The ::ckpt_mode used for ranking. */
    const char *metric; /**< The metric used for ranking, or NULL if there was nothing to rank. */
    uint64_t count;     /**< The number of trials. */
    const ckpt_trial *const *trials; /**< The trials, by their standing. */
    const ckpt_verdict *winner;      /**< The best checkpoint that still exists, or NULL. */
    uint64_t bytes_freed;            /**< What the verdicts free. */
    int32_t export_outcome;          /**< One of ::ckpt_export_outcome. */
    uint32_t reserved;               /**< 0. */
} ckpt_leaderboard;

/**
 * Keeps the best checkpoints, and the pinned, of the finished runs under @p root, which may be
 * libckpt's or Trainer's, and deletes the rest. First it verifies those that stay, makes the
 * export, and records every score in a ledger under `.ckpt/`; if either of the last two fails, it
 * deletes nothing. Free @p leaderboard (optional) with ckpt_leaderboard_free().
 *
 * Sweeps of one root run one at a time. A @p root that is a run and holds no others is refused, and
 * so is a mode under which a run's "best_metric" would have got worse over time.
 */
CKPT_CHECKED ckpt_status ckpt_sweep(const char *root, const ckpt_sweep_options *options,
                                    ckpt_leaderboard **leaderboard, ckpt_error *err);

/** Frees @p leaderboard, with its trials and their plans. */
CKPT_API void ckpt_leaderboard_free(ckpt_leaderboard *leaderboard);

/** @} */

#ifdef __cplusplus
}
#endif

#endif

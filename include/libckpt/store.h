/**
 * @file store.h
 * @brief Stores: what holds the objects that URLs name, and how to add one of your own.
 *
 * A program that only gives URLs to libckpt does not need this header. The conventions of libckpt.h
 * hold here too.
 */
#ifndef LIBCKPT_STORE_H
#define LIBCKPT_STORE_H

#include <libckpt.h>

#ifdef __cplusplus
extern "C" {
#endif

/** @defgroup stores Stores
 *  @{ */

/** What a ::ckpt_object is. */
enum ckpt_object_kind {
    CKPT_OBJECT_FILE = 1,   /**< An object. */
    CKPT_OBJECT_FOLDER = 2, /**< A name that objects lie below. It has no slash at its end. */
    CKPT_OBJECT_MORE = 3    /**< The listing goes on: `version` is the token of its next page. */
};

/** What a store says about an object. */
typedef struct ckpt_object {
    uint32_t size;       /**< `sizeof(ckpt_object)`. */
    int32_t kind;        /**< One of ::ckpt_object_kind. */
    const char *name;    /**< In a listing, its path from the listed URL. Else NULL. */
    const char *version; /**< An opaque token that changes with its bytes, or NULL if there is
                              none. A listing need not give it, unless it is of unfinished puts. */
    uint64_t bytes;      /**< Its whole size. */
    double time;         /**< In a listing, when it was written, in seconds since 1970; or 0. */
} ckpt_object;

/** Receives an object, which is valid during the call. Any status but ::CKPT_OK fails the call. */
typedef ckpt_status (*ckpt_object_fn)(void *context, const ckpt_object *object, ckpt_error *err);

/** Nonzero if the request is to end with ::CKPT_CANCELLED. */
typedef int32_t (*ckpt_stop_fn)(void *context);

/** The bits of ckpt_store_request::flags. */
enum ckpt_store_flag {
    CKPT_STORE_IF_ABSENT = 1, /**< Put only if there is no such object. */
    CKPT_STORE_RECURSIVE = 2, /**< List the objects at every depth, and no folders. */
    CKPT_STORE_UNFINISHED = 4 /**< List, at every depth, what puts that never ended have left; or
                                   remove the one with this URL and `version`. */
};

/** The arguments of a verb. Its callbacks must be called on the thread that the verb runs on. */
typedef struct ckpt_store_request {
    uint32_t size;           /**< `sizeof(ckpt_store_request)`. */
    uint32_t flags;          /**< Any of ::ckpt_store_flag. */
    const char *url;         /**< With no slash at its end. Nothing in it is percent-encoded. */
    const char *version;     /**< The version that a put must replace, or the token of the page to
                                  list. Optional. */
    uint64_t offset;         /**< Where a get starts. */
    uint64_t length;         /**< The most that a get reads, or the size of what is put. */
    void *buffer;            /**< What a get fills. */
    ckpt_transfer_fn source; /**< Gives a put its bytes: in order from offset 0, once each, and at
                                  most 4 MiB at a time. If it fails, so must the put. */
    ckpt_object_fn each;     /**< Is called once by a get, and for each name by a list. */
    ckpt_stop_fn stop;       /**< To be asked several times a second by a verb that waits. */
    void *context;           /**< Passed to the three callbacks. */
} ckpt_store_request;

/**
 * One verb of a store. It may be called on many threads at once, and in a forked child.
 *
 * Only an absent object is ::CKPT_NOT_FOUND. A missing bucket, a refusal or a timeout is ::CKPT_IO.
 * With `EAGAIN` as its ckpt_error::os_error, libckpt pauses and tries again. A message must name
 * the URL and the cause, and hold no secret.
 */
typedef ckpt_status (*ckpt_store_fn)(void *context, const ckpt_store_request *request,
                                     ckpt_error *err);

/** A store. Once a put or a remove has succeeded, every get and list must show it. */
typedef struct ckpt_store {
    uint32_t size;  /**< `sizeof(ckpt_store)`. */
    uint32_t flags; /**< None is defined: 0. */
    /**
     * Durably makes or replaces an object, whole or not at all. A condition that is not met gives
     * ::CKPT_MISMATCH, and one that the store cannot check gives ::CKPT_INVALID. Only puts of up to
     * 64 MiB have one.
     */
    ckpt_store_fn put;
    /** Reads as much of the range as the object has, which may be nothing, and calls `each`. */
    ckpt_store_fn get;
    /**
     * Calls `each` for a page of the names below the URL, in any order, and last for a
     * ::CKPT_OBJECT_MORE if there is another page. A URL with nothing below it is no failure.
     */
    ckpt_store_fn list;
    /** Removes an object. That it is absent is no failure. */
    ckpt_store_fn remove;
    void *context; /**< Passed to each verb. */
} ckpt_store;

/**
 * Has a copy of @p store serve the URLs that start with @p scheme and "://", in this process and in
 * place of any that did. The scheme "*" stands for all that have no store of their own. A NULL
 * @p store undoes it. The store's context must stay valid until the calls that use it have ended.
 */
CKPT_CHECKED ckpt_status ckpt_store_register(const char *scheme, const ckpt_store *store,
                                             ckpt_error *err);

/**
 * Calls ckpt_store::put of the store that serves the request's URL, and again after each failure
 * that may pass. Each attempt reads `source` from offset 0. `stop` is optional. A put that reports
 * a failure may still have landed.
 */
CKPT_CHECKED ckpt_status ckpt_store_put(const ckpt_store_request *request, ckpt_error *err);

/** Like ckpt_store_put(), for ckpt_store::get. `each` is optional. */
CKPT_CHECKED ckpt_status ckpt_store_get(const ckpt_store_request *request, ckpt_error *err);

/** Like ckpt_store_put(), for ckpt_store::list. It goes through all the pages. */
CKPT_CHECKED ckpt_status ckpt_store_list(const ckpt_store_request *request, ckpt_error *err);

/** Like ckpt_store_put(), for ckpt_store::remove. */
CKPT_CHECKED ckpt_status ckpt_store_remove(const ckpt_store_request *request, ckpt_error *err);

/** Keys for S3. Each is text that ends with a NUL. */
typedef struct ckpt_s3_keys {
    uint32_t size;            /**< `sizeof(ckpt_s3_keys)`. */
    uint32_t reserved;        /**< 0. */
    char access_key[256];     /**< The key's id. */
    char secret_key[256];     /**< Its secret. */
    char session_token[8192]; /**< Or "". */
} ckpt_s3_keys;

/**
 * Fills @p keys, on any thread, before each request. It should remember them until they are about
 * to expire, or until @p refused is 1: the server has just called the last ones expired.
 */
typedef ckpt_status (*ckpt_s3_keys_fn)(void *context, int32_t refused, ckpt_s3_keys *keys,
                                       ckpt_error *err);

/**
 * Has `s3://` ask @p give (NULL: nobody) for keys, when neither the AWS variables nor the profile
 * has any. libckpt keeps @p context.
 */
CKPT_API void ckpt_s3_set_keys(ckpt_s3_keys_fn give, void *context);

/** @} */

#ifdef __cplusplus
}
#endif

#endif

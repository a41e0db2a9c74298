/* The devices that some tensors' transfers are enqueued on: waiting for them, and their memory. */
#include "tensor/devices.h"

#include "base/alloc.h"
#include "base/sized.h"

ckpt_status device_check(const ckpt_device *device, ckpt_error *err)
{
    ckpt_device ours;
    TRY(SIZED_READ(ckpt_device, &ours, device, err));
    if (device->size < sizeof ours) /* no version has had a shorter one */
        return error_set(err, CKPT_INVALID, "ckpt_device.size is %u; set it to sizeof(ckpt_device)",
                         device->size);
    if (!ours.allocate != !ours.release)
        return error_set(err, CKPT_INVALID,
                         "a ckpt_device has both allocate and release, or neither");
    return sized_check_flags(ours.flags, 0, "ckpt_device", err);
}

static ckpt_status report(ckpt_status status, const char *what, const ckpt_error *failure,
                          ckpt_error *err)
{
    error_fill(err, status, failure->os_error, "%s%s%.*s", what, failure->message[0] ? ": " : "",
               (int)sizeof failure->message - 1, failure->message);
    return status;
}

ckpt_status device_wait(const ckpt_device *device, ckpt_error *err)
{
    if (!device || !device->wait)
        return CKPT_OK;
    ckpt_error failure = ERROR_INIT;
    ckpt_status status = device->wait(device->context, &failure);
    return status == CKPT_OK ? status : report(status, "a device's transfer failed", &failure, err);
}

ckpt_status device_allocate(const ckpt_device *device, size_t bytes, void **memory, ckpt_error *err)
{
    ckpt_error failure = ERROR_INIT;
    *memory = NULL;
    ckpt_status status = device->allocate(device->context, bytes, memory, &failure);
    if (status == CKPT_OK && *memory)
        return CKPT_OK;
    *memory = NULL;
    status = report(status == CKPT_OK ? CKPT_NO_MEMORY : status, "", &failure, err);
    return error_prepend(err, status, "a device cannot allocate %zu bytes of host memory", bytes);
}

static bool is_same(const ckpt_device *a, const ckpt_device *b)
{
    return a->context == b->context && a->wait == b->wait && a->allocate == b->allocate;
}

ckpt_status devices_add(struct devices *devices, const ckpt_tensor *tensor, ckpt_error *err)
{
    if (!tensor->device)
        return CKPT_OK;
    for (size_t i = 0; i < devices->count; i++)
        if (is_same(&devices->at[i], tensor->device))
            return CKPT_OK;
    TRY(MEM_RESERVE(devices->at, devices->capacity, devices->count + 1, err));
    devices->at[devices->count++] = *tensor->device;
    return CKPT_OK;
}

ckpt_status devices_wait(const struct devices *devices, ckpt_status status, ckpt_error *err)
{
    for (size_t i = 0; devices && i < devices->count; i++) {
        ckpt_status waited = device_wait(&devices->at[i], status == CKPT_OK ? err : NULL);
        status = status == CKPT_OK ? waited : status;
    }
    return status;
}

const ckpt_device *devices_allocator(const struct devices *devices)
{
    for (size_t i = 0; devices && i < devices->count; i++)
        if (devices->at[i].allocate)
            return &devices->at[i];
    return NULL;
}

void devices_clear(struct devices *devices)
{
    mem_free(devices->at);
    *devices = (struct devices){0};
}

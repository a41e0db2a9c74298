/* The warnings about values that a narrower dtype could not hold. */
#include "tensor/losses.h"

#include <inttypes.h>

#include "base/alloc.h"

#define REMEDY "; choose a dtype of wider range to keep them"

static ckpt_status add_warning(const struct losses *losses, struct text *text, ckpt_error *err)
{
    char *line;
    text_add(text, REMEDY);
    TRY(text_finish(text, &line, err));
    ckpt_status status = strings_add(losses->warnings, line, err);
    mem_free(line);
    return status;
}

static struct text describe(const struct losses *losses, const ckpt_tensor *tensor, uint64_t count,
                            const char *fate)
{
    struct text text = {0};
    text_format(&text, "%s: %" PRIu64 " of the %s of \"%s\" became %s as %s", losses->where, count,
                losses->noun, tensor->name, fate, ckpt_dtype_name(tensor->dtype));
    return text;
}

ckpt_status losses_add(struct losses *losses, const ckpt_tensor *tensor, uint64_t overflows,
                       uint64_t underflows, ckpt_error *err)
{
    if (underflows &&
        (!losses->worst || (double)underflows / (double)tensor->bytes >
                               (double)losses->worst_underflows / (double)losses->worst->bytes)) {
        losses->worst = tensor;
        losses->worst_underflows = underflows;
    }
    losses->underflows += underflows;
    losses->tensors += underflows != 0;
    if (!overflows)
        return CKPT_OK;
    struct text text = describe(losses, tensor, overflows, "infinite");
    return add_warning(losses, &text, err);
}

/* Nearly every large tensor has a few values too small for F16, so they share one warning. */
ckpt_status losses_finish(const struct losses *losses, ckpt_error *err)
{
    if (!losses->worst)
        return CKPT_OK;
    struct text text = describe(losses, losses->worst, losses->worst_underflows, "zero");
    if (losses->tensors > 1)
        text_format(&text, ", as did %" PRIu64 " in %" PRIu64 " other tensor%s",
                    losses->underflows - losses->worst_underflows, losses->tensors - 1,
                    losses->tensors > 2 ? "s" : "");
    return add_warning(losses, &text, err);
}

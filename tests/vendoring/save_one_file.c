/* The least that a program can do with libckpt, for measuring what the linker keeps. */
#include <libckpt.h>
#include <stddef.h>

int main(int count, char **arguments)
{
    float weights[4] = {0};
    const char *path = count > 1 ? arguments[1] : "model.safetensors";
    ckpt_dict *model = ckpt_dict_new();
    ckpt_status status =
        ckpt_dict_add(model, "weights", CKPT_F32, 1, (uint64_t[]){4}, weights, NULL);
    if (status == CKPT_OK)
        status = ckpt_dict_save(model, path, NULL, NULL);
    ckpt_dict_free(model);
    return status != CKPT_OK;
}

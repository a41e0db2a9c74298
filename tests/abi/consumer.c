/* A user's program, valid as C and as C++: it saves a tensor through an installed libckpt. */
#include <libckpt.h>
#include <stdio.h>

/* The library has a function of this name too. A user must not have to know. */
int os_open(void);
int os_open(void)
{
    return 0;
}

int main(void)
{
    ckpt_error err = {sizeof err, CKPT_OK, 0, ""};
    ckpt_dict *dict = ckpt_dict_new();
    ckpt_reader *reader = NULL;
    int32_t value = 42;

    ckpt_status status = ckpt_dict_add(dict, "value", CKPT_I32, 0, NULL, &value, &err);
    if (status == CKPT_OK)
        status = ckpt_dict_save(dict, "value.safetensors", NULL, &err);
    value = 0;
    if (status == CKPT_OK)
        status = ckpt_reader_open("value.safetensors", NULL, &reader, &err);
    if (status == CKPT_OK)
        status = ckpt_reader_read(reader, dict, &err);
    ckpt_reader_free(reader);
    ckpt_dict_free(dict);

    if (status != CKPT_OK) {
        fprintf(stderr, "%s\n", err.message);
        return 1;
    }
    printf("header %d.%d.%d, library %s, value %d\n", CKPT_VERSION_MAJOR, CKPT_VERSION_MINOR,
           CKPT_VERSION_PATCH, ckpt_version(), value);
    return 0;
}

/* Tiny states whose every value follows from a version. */
#include "specimen.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct words words_of(const char *format, ...)
{
    struct words words;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(words.text, sizeof words.text, format, arguments);
    va_end(arguments);
    return words;
}

int64_t specimen_step(const char *version)
{
    return strtol(version, NULL, 10);
}

static int number_of(const char *version)
{
    return (int)specimen_step(version) * 2 + (version[strspn(version, "0123456789")] == 'b');
}

static bool is_frozen(int number)
{
    return number / 2 >= 10 && number / 2 <= 99;
}

bool specimen_is_frozen(const char *version)
{
    return is_frozen(number_of(version));
}

struct words specimen_vocabulary(const char *version)
{
    return words_of("one\ntwo\nthree %d", number_of(version) % 2);
}

static float value_of(int number, int tensor, int element)
{
    /* From 2^23 on, the lowest bit of a float is worth 1. */
    if (tensor == 0 && is_frozen(number))
        return (float)((1 << 23) + 2 * element + (element == SPECIMEN_LENGTH - 1 ? number % 2 : 0));
    return (float)(number * 1000 + tensor * 100 + element);
}

double specimen_loss(const char *version)
{
    return 1000 - number_of(version);
}

struct words specimen_config(const char *version)
{
    return words_of("{\"number\": %d}\n", number_of(version));
}

ckpt_status specimen_open(struct specimen *specimen, const char *version, ckpt_error *err)
{
    *specimen = (struct specimen){
        .model = ckpt_dict_new(), .optimizer = ckpt_dict_new(), .state = ckpt_state_new()};
    if (!specimen->model || !specimen->optimizer || !specimen->state)
        return error_no_memory(err);
    const char *names[] = {"first", "second", "moment"};
    for (int t = 0; t < 3; t++) {
        for (int i = 0; i < SPECIMEN_LENGTH; i++)
            specimen->values[t][i] = value_of(number_of(version), t, i);
        const ckpt_tensor tensor = {.size = sizeof tensor,
                                    .flags = t == 0 ? CKPT_TENSOR_FROZEN : 0,
                                    .name = names[t],
                                    .dtype = CKPT_F32,
                                    .rank = 1,
                                    .shape = (uint64_t[]){SPECIMEN_LENGTH},
                                    .data = specimen->values[t]};
        TRY(ckpt_dict_add_tensor(t < 2 ? specimen->model : specimen->optimizer, &tensor, err));
    }
    struct words vocabulary = specimen_vocabulary(version);
    if (specimen_is_frozen(version))
        TRY(ckpt_state_attach_bytes(specimen->state, "vocab.txt", vocabulary.text,
                                    strlen(vocabulary.text), 0, err));
    struct words config = specimen_config(version);
    TRY(ckpt_state_add(specimen->state, "model", specimen->model, 0, err));
    TRY(ckpt_state_add(specimen->state, "optimizer", specimen->optimizer, 0, err));
    TRY(ckpt_state_attach_bytes(specimen->state, "config.json", config.text, strlen(config.text), 0,
                                err));
    TRY(ckpt_state_set_metadata(specimen->state, "version", version, err));
    return ckpt_state_set_metric(specimen->state, "loss", specimen_loss(version), err);
}

void specimen_close(struct specimen *specimen)
{
    ckpt_state_free(specimen->state);
    ckpt_dict_free(specimen->model);
    ckpt_dict_free(specimen->optimizer);
}

struct words specimen_version(const struct specimen *specimen, int tensors)
{
    float telling = specimen->values[1][0];
    int number = telling >= 0 && telling < 1e6F ? (int)telling / 1000 : 0;
    for (int t = 0; t < tensors; t++)
        for (int i = 0; i < SPECIMEN_LENGTH; i++)
            if (specimen->values[t][i] != value_of(number, t, i))
                return words_of("wrong values");
    return words_of("%d%c", number / 2, 'a' + number % 2);
}

struct path path_in(const char *folder, const char *name)
{
    struct path path;
    ckpt_error err = ERROR_INIT;
    must(path_join(&path, folder, name, &err), &err);
    return path;
}

void must(ckpt_status status, const ckpt_error *err)
{
    if (status == CKPT_OK)
        return;
    fprintf(stderr, "cannot set the test up: %s\n", err->message);
    abort();
}

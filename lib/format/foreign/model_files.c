/* What the name of a file in a model's folder says: weights, of which model, or training state. */
#include "format/foreign/model_files.h"

#include <fnmatch.h>
#include <string.h>

#include "base/checked.h"
#include "format/foreign/detect.h"
#include "format/safetensors/index.h"

#define DIGITS "0123456789"
#define MATCHES(name, ...) matches_any(name, (const char *const[]){__VA_ARGS__, NULL})

static const char *const weights_suffixes[] = {
    ".bin",  ".ckpt",   ".distcp",  ".engine", ".ggml",      ".gguf",      ".h5",
    ".hdf5", ".keras",  ".mlmodel", ".nemo",   ".msgpack",   ".npz",       ".onnx",
    ".ort",  ".ot",     ".pb",      ".pt",     ".pdparams",  ".pdiparams", ".pt2",
    ".pte",  ".tflite", ".pth",     ".t7",     ".caffemodel"};

/* These may as well hold a tokenizer or statistics. */
static const char *const other_suffixes[] = {
    ".npy", ".pkl", ".pickle", ".joblib", ".mat", ".json", ".yaml", ".yml",     ".txt",  ".csv",
    ".zip", ".tar", ".gz",     ".xz",     ".zst", ".bz2",  ".tgz",  ".parquet", ".arrow"};

static bool matches_any(const char *name, const char *const *globs)
{
    for (name = path_name(name); *globs; globs++)
        if (fnmatch(*globs, name, 0) == 0)
            return true;
    return false;
}

static const char *find_suffix(const char *name, const char *const *suffixes, size_t count)
{
    const char *dot = strrchr(name, '.');
    for (size_t i = 0; dot && i < count; i++)
        if (text_equals_in_any_case(dot, suffixes[i]))
            return suffixes[i];
    return NULL;
}

/* Removes "-00001-of-00002" from a stem, where a variant may come before it or after. */
static bool cut_shard_number(char *stem)
{
    for (char *dash = strchr(stem, '-'); dash; dash = strchr(dash + 1, '-')) {
        char *of = dash + 1 + strspn(dash + 1, DIGITS);
        if (of == dash + 1 || !text_starts_with(of, "-of-"))
            continue;
        char *count = of + strlen("-of-"), *rest = count + strspn(count, DIGITS);
        if (rest > count && (!*rest || *rest == '.')) {
            memmove(dash, rest, strlen(rest) + 1);
            return true;
        }
    }
    return false;
}

static void cut_end(char *text, const char *end)
{
    text[strlen(text) - strlen(end)] = '\0';
}

/* Removes `mark` and ".json" from an index's name, and leaves any variant between them. */
static bool cut_index(char *name, const char *mark)
{
    char *start = strstr(name, mark);
    if (!start || !text_ends_with(start + strlen(mark), ".json") || start[strlen(mark)] != '.')
        return false;
    cut_end(name, ".json");
    memmove(start, start + strlen(mark), strlen(start + strlen(mark)) + 1);
    return true;
}

bool model_file_parse(const char *name, struct tensor_name *parsed)
{
    if (path_set(&parsed->stem, name, NULL) != CKPT_OK)
        return false;
    char *own = (char *)path_name(parsed->stem.text);
    const char *suffix = index_tensor_suffix(own);
    if (!suffix) {
        parsed->form = TENSOR_NAME_INDEX;
        parsed->compressed = cut_index(own, COMPRESSED_SUFFIX ".index");
        return (parsed->compressed || cut_index(own, TENSOR_SUFFIX ".index")) && *own;
    }
    parsed->compressed = strcmp(suffix, COMPRESSED_SUFFIX) == 0;
    cut_end(own, suffix);
    parsed->form = cut_shard_number(own) ? TENSOR_NAME_SHARD : TENSOR_NAME_WHOLE;
    /* Some models on the Hub have shards such as "model.safetensors-00001-of-00002.safetensors". */
    if (parsed->form == TENSOR_NAME_SHARD && text_ends_with(own, suffix))
        cut_end(own, suffix);
    return *own != '\0';
}

/* The length of `stem` without a variant, such as ".fp16". */
static size_t base_length(const char *stem)
{
    const char *dot = strchr(path_name(stem), '.');
    bool has_variants = model_file_is_librarys(stem) || MATCHES(stem, "model.*");
    return dot && has_variants ? (size_t)(dot - stem) : strlen(stem);
}

ckpt_status model_file_index_name(struct path *name, const char *stem, const char *suffix,
                                  ckpt_error *err)
{
    size_t base = base_length(stem);
    return path_format(name, err, "%.*s%s.index%s.json", (int)base, stem, suffix, stem + base);
}

bool model_file_is_adapters(const char *name)
{
    return MATCHES(name, "adapter_model", "adapter_model.*");
}

bool model_file_is_librarys(const char *name)
{
    return model_file_is_adapters(name) ||
           MATCHES(name, "diffusion_pytorch_model", "diffusion_pytorch_model.*");
}

bool model_file_is_pickled_model(const char *name)
{
    return MATCHES(name, "adapter_model.bin", "*pytorch_model*.bin",
                   "*pytorch_model*.bin.index*.json");
}

bool model_file_may_be_imported(const char *name)
{
    return MATCHES(name, "*.pdparams", "*.pt", "*.pth", "*.bin", "*.ckpt", "*.npz",
                   "*.bin.index.json", "*.bin.index.*.json") &&
           !MATCHES(name, ".*", "*optim*", "*sched*", "*scaler*", "*sampler*", "*rng_state*",
                    "*training_args*", "*-[0-9]*-of-[0-9]*.*", "*_rank[0-9]*", "opt[_.]*",
                    "*[_.]opt[_.]*");
}

bool model_file_rules_out_guess(const char *name)
{
    bool is_step = text_starts_with(name, "checkpoint-") && name[strlen("checkpoint-")] &&
                   !name[strlen("checkpoint-") + strspn(name + strlen("checkpoint-"), DIGITS)];
    return is_step || MATCHES(name, ".ckpt", "ckpt.json", "model_index.json", "checkpoint",
                              "tf_model.h5", "flax_model.msgpack");
}

bool model_file_is_weights(const char *name)
{
    return index_tensor_suffix(name) || detect_by_name(name) ||
           find_suffix(name, weights_suffixes, COUNT_OF(weights_suffixes)) ||
           MATCHES(name, "*.onnx_data", "*.onnx.data", "*.meta", "*.index.json", "*.index.*.json");
}

bool model_file_is_text(const char *name)
{
    return MATCHES(name, "*.json", "*.jsonl", "*.txt", "*.md", "*.yaml", "*.yml", "*.toml", "*.csv",
                   "*.jinja", "*.py", "*.log", "tokenizer.model", "spiece.model", "*.bpe.model");
}

bool model_file_is_training(const char *name, bool is_folder)
{
    /* A diffusers pipeline has a folder "scheduler", with a "scheduler_config.json". */
    if (is_folder)
        return MATCHES(name, "global_step[0-9]*", "optimizer", "optimizer_[0-9]*");
    if (MATCHES(name, "trainer_state.json", "training_args.bin", "zero_to_fp32.py", "latest",
                "checkpoint", "*.pdopt", "rng_state*", "random_states_*.pkl"))
        return true;
    return (model_file_is_weights(name) || !strchr(path_name(name), '.')) &&
           MATCHES(name, "optim", "optim[._]*", "*[_-]optim[._]*", "*optimi[sz]er*", "scheduler*",
                   "*_scheduler*", "scaler", "scaler.pt*", "sampler*.bin", "rng", "rng[._]*",
                   "dl_state_dict*");
}

const char *model_file_foreign_suffix(const char *name)
{
    const char *suffix = find_suffix(name, weights_suffixes, COUNT_OF(weights_suffixes));
    return suffix ? suffix : find_suffix(name, other_suffixes, COUNT_OF(other_suffixes));
}

bool model_file_is_among(const struct strings *names, const char *stem)
{
    struct tensor_name other;
    for (size_t i = 0; i < names->count; i++)
        if (model_file_parse(names->at[i], &other) && other.form != TENSOR_NAME_SHARD &&
            (stem ? strcmp(other.stem.text, stem) == 0
                  : !model_file_is_training(names->at[i], false)))
            return true;
    return false;
}

/* Mistral's own loader wants a "consolidated" copy, which folders on the Hub have as well. */
bool model_file_is_second_copy(const struct strings *names, const char *name)
{
    struct tensor_name parsed;
    if (!model_file_parse(name, &parsed))
        return false;
    if (strcmp(parsed.stem.text, "consolidated") == 0)
        return model_file_is_among(names, "model");
    char *variant = parsed.stem.text + base_length(parsed.stem.text);
    if (!*variant)
        return false;
    *variant = '\0';
    return model_file_is_among(names, parsed.stem.text);
}

/* What the name of a file in a model's folder says: weights, of which model, or training state. */
#pragma once

#include "base/path.h"
#include "base/text.h"

/* A safetensors or compressed file, a shard of one, or their index. */
struct tensor_name {
    struct path stem; /* with any folder and variant: "unet/diffusion_pytorch_model.fp16" */
    enum { TENSOR_NAME_WHOLE, TENSOR_NAME_SHARD, TENSOR_NAME_INDEX } form;
    bool compressed;
};

/* False for any other file. */
bool model_file_parse(const char *name, struct tensor_name *parsed);

/* The index that transformers and diffusers look for: a variant's goes after ".index". */
MUST_CHECK ckpt_status model_file_index_name(struct path *name, const char *stem,
                                             const char *suffix, ckpt_error *err);

/* Whether a folder's `names` have the file or index of `stem`; or, if that is NULL, of any model.
 */
bool model_file_is_among(const struct strings *names, const char *stem);

/* Whether `name` is part of a variant, or the like, of another model among those `names`. */
bool model_file_is_second_copy(const struct strings *names, const char *name);

/* The rest look only at the last component. */

/* Whether it starts as peft names its file; and as either peft or diffusers does. */
bool model_file_is_adapters(const char *name);
bool model_file_is_librarys(const char *name);

/* Whether it is a pickle that the Hugging Face libraries load as a model, or its index. */
bool model_file_is_pickled_model(const char *name);

/* Whether it is in a format that weights are stored in, ours included. */
bool model_file_is_weights(const char *name);

/* Whether it is in a format that weights are not stored in, as a config or a vocabulary is. */
bool model_file_is_text(const char *name);

/* Whether a file, a folder or an item is named as state that only training needs. */
bool model_file_is_training(const char *name, bool is_folder);

/* The ending by which `name` promises a format that libckpt does not write, or NULL. */
const char *model_file_foreign_suffix(const char *name);

/* Whether a model in torch's, NumPy's or Paddle's format may well be called so. */
bool model_file_may_be_imported(const char *name);

/* Whether it shows its folder to be a run, a checkpoint, a pipeline, or TensorFlow's or flax's. */
bool model_file_rules_out_guess(const char *name);

/* The top-level entries of a training checkpoint that is one file. */
#pragma once

/* In place of an entry's name: all of the file, even where its weights would be the default. */
#define ENTRY_ALL "."

/* Where Lightning and training scripts put the weights, beside the optimizer and the epoch. */
#define WEIGHTS_ENTRIES "state_dict", "model_state_dict", "model"

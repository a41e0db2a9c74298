/* What the files in another tool's checkpoint are for, by their names from its folder. */
#pragma once

#include <stdbool.h>

#define TRAINER_ARGUMENTS "training_args.bin"

/* Trainer has it in a folder for as long as a save after SIGTERM takes. */
#define TRAINER_UNFINISHED "checkpoint-is-incomplete.txt"

/* A folder of torch.distributed.checkpoint has data files, and this one, which is written last. */
#define DCP_DATA_SUFFIX ".distcp"
#define DCP_METADATA ".metadata"

#define FSDP_WEIGHTS "pytorch_model_fsdp*"
#define DEEPSPEED_MODEL "global_step*/*model_states.pt"
#define DEEPSPEED_OPTIMIZER "global_step*/*optim_states.pt"

/* A guess, which errs on the side of yes. */
bool file_name_suggests_optimizer(const char *name);
bool file_name_suggests_training(const char *name);

/* Whether Trainer, accelerate or DeepSpeed write this very name, and only in order to resume. */
bool file_name_is_for_resuming(const char *name);

/* Whether it is part of FSDP's or DeepSpeed's own copy of the weights. */
bool file_name_is_engine_weights(const char *name);

/* Whether it is a folder that FSDP or DeepSpeed make for their files. */
bool file_name_is_engine_folder(const char *name);

/* Whether torch.save or the like has written it. */
bool file_name_is_archive(const char *name);

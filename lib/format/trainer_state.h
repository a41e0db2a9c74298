/* trainer_state.json, which the Hugging Face Trainer writes last into each of its checkpoints. */
#pragma once

#define TRAINER_STATE_NAME "trainer_state.json"

/* The metric of the checkpoint that Trainer calls its best. */
#define TRAINER_BEST_METRIC "best_metric"

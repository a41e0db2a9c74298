/* Retention of the checkpoints that rewinds have moved aside. */
#include "retention/rewound.h"

#include "base/alloc.h"
#include "os/folder.h"
#include "run/aside.h"
#include "run/notes.h"

/* The pin of another tool's checkpoint is in a note, which has stayed with the run. */
static ckpt_status find_pin(const ckpt_run *run, ckpt_checkpoint *checkpoint, ckpt_error *err)
{
    struct path path;
    struct manifest note = {0};
    TRY(note_path_in(&path, run->path, checkpoint, err));
    ckpt_status status = checkpoint_read_manifest_file(path.text, &note, err);
    checkpoint->info.pinned |= note.pinned;
    manifest_clear(&note);
    return status == CKPT_NOT_FOUND ? CKPT_OK : status;
}

/* Each folder is a run of its own. */
static ckpt_status add_folder(const ckpt_run *run, char *folder, struct scan *all, ckpt_error *err)
{
    struct scan scan;
    TRY(run_scan(&(ckpt_run){.path = folder, .options = run->options}, &scan, err));
    ckpt_status status = notes_check(&scan, err);
    if (status == CKPT_OK)
        status = MEM_RESERVE(all->at, all->capacity, all->count + scan.count, err);
    for (size_t i = 0; status == CKPT_OK && i < scan.count; i++) {
        all->at[all->count++] = checkpoint_retain(scan.at[i]);
        if (checkpoint_is_foreign(scan.at[i]))
            status = find_pin(run, scan.at[i], err);
    }
    scan_clear(&scan);
    return status;
}

/* Lists the paths of the real folders that rewinds have made. The caller clears `folders`. */
static ckpt_status list_folders(const ckpt_run *run, struct strings *folders, ckpt_error *err)
{
    struct workplace workplace = run_workplace(run);
    struct strings ids = {0};
    ckpt_status status = workplace_list(&workplace, ASIDE_REWOUND "-", &ids, err);
    for (size_t i = 0; status == CKPT_OK && i < ids.count; i++) {
        struct path folder;
        struct os_info info = {0};
        status = workplace_path(&folder, &workplace, ASIDE_REWOUND "-", ids.at[i], err);
        if (status == CKPT_OK)
            status = os_lstat(folder.text, &info, err);
        if (status == CKPT_OK && info.kind == OS_FOLDER)
            status = strings_add(folders, folder.text, err);
    }
    strings_clear(&ids);
    return status;
}

static ckpt_status add_verdicts(ckpt_plan *rewound, ckpt_error *err)
{
    rewound->verdicts = mem_zeroed(rewound->scan.count, sizeof *rewound->verdicts);
    if (!rewound->verdicts)
        return error_no_memory(err);
    for (; rewound->count < rewound->scan.count; rewound->count++) {
        const ckpt_checkpoint *checkpoint = rewound->scan.at[rewound->count];
        ckpt_verdict *verdict = &rewound->verdicts[rewound->count];
        *verdict = (ckpt_verdict){sizeof *verdict, CKPT_ACTION_DROP, checkpoint, "rewound",
                                  .bytes_freed = checkpoint->info.bytes};
        if (checkpoint->info.pinned)
            plan_keep(verdict, "rewound, pinned");
        if (checkpoint->info.condition != CKPT_OK)
            plan_keep(verdict, "rewound, unusable");
    }
    return CKPT_OK;
}

ckpt_status rewound_plan_for(ckpt_plan *plan, struct scan *rewound, ckpt_error *err)
{
    if (!(plan->rewound = mem_zeroed(1, sizeof *plan->rewound)))
        return error_no_memory(err);
    plan->rewound->scan = *rewound;
    *rewound = (struct scan){0};
    return add_verdicts(plan->rewound, err);
}

ckpt_status rewound_add_to_plan(const ckpt_run *run, ckpt_plan *plan, ckpt_error *err)
{
    struct strings folders = {0};
    struct scan all = {0};
    ckpt_status status = list_folders(run, &folders, err);
    for (size_t i = 0; status == CKPT_OK && i < folders.count; i++)
        status = add_folder(run, folders.at[i], &all, err);
    if (status == CKPT_OK)
        status = rewound_plan_for(plan, &all, err);
    strings_clear(&folders);
    scan_clear(&all);
    return status;
}

void rewound_keep_if_needed(ckpt_plan *plan)
{
    for (size_t i = 0; i < plan->count; i++)
        if (plan->scan.at[i]->info.condition == CKPT_OK)
            return;
    for (size_t i = 0; plan->rewound && i < plan->rewound->count; i++)
        plan_keep(&plan->rewound->verdicts[i], "rewound, but the run has no other");
}

/* A folder that could not be renamed is deleted in place, with a record beside it as in any run. */
static ckpt_status tidy(const char *folder, ckpt_error *err)
{
    struct path hidden;
    TRY(path_join(&hidden, folder, RUN_PRIVATE, err));
    TRY(replace_finish(&(struct workplace){folder, RUN_PRIVATE "/"}, err));
    TRY(os_sync_dir(folder, err));
    os_remove_empty_dir(hidden.text, NULL);
    os_remove_empty_dir(folder, NULL);
    return CKPT_OK;
}

ckpt_status rewound_tidy(const ckpt_run *run, ckpt_error *err)
{
    struct strings folders = {0};
    ckpt_status status = list_folders(run, &folders, err);
    for (size_t i = 0; status == CKPT_OK && i < folders.count; i++)
        status = tidy(folders.at[i], err);
    strings_clear(&folders);
    return status;
}

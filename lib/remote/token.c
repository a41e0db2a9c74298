/* The writer's token: who may commit to a run, and who has been displaced. */
#include "remote/token.h"

#include <string.h>

#include "os/monitor.h"
#include "os/process.h"
#include "store/retry.h"

enum role token_role(struct remote *remote)
{
    os_monitor_enter();
    enum role role = remote->role;
    os_monitor_leave();
    return role;
}

void token_hold(struct remote *remote, enum role role, const struct head_id *token)
{
    os_monitor_enter();
    if (role >= remote->role) {
        remote->role = role;
        remote->token = *token;
        remote->token_taken_by = os_process_id();
    }
    if (role == ROLE_TRAINER)
        remote->token_owed_by = 0;
    os_monitor_leave();
}

bool token_can_wait(struct remote *remote, int64_t step, const ckpt_error *failure)
{
    struct head record;
    if (failure->status != CKPT_IO || failure->os_error != RETRY_STORE_IS_AWAY ||
        remote->mode != REMOTE_GIVEN || remote->displaced || token_role(remote) == ROLE_TRAINER)
        return false;
    bool goes_on = tiers_read_record(remote->folder.path, &record, NULL) == CKPT_OK && record.url &&
                   strcmp(record.url, remote->url) == 0 &&
                   (!record.live.count || head_newest(&record)->facts.step < step);
    head_clear(&record);
    return goes_on;
}

void token_owe(struct remote *remote, int64_t step)
{
    os_monitor_enter();
    if (remote->token_owed_by != os_process_id())
        remote->owed_since = step;
    remote->token_owed_by = os_process_id();
    os_monitor_leave();
}

bool token_is_owed(const struct remote *remote, int64_t *since)
{
    os_monitor_enter();
    bool is_owed = remote->token_owed_by == os_process_id();
    if (is_owed && since)
        *since = remote->owed_since;
    os_monitor_leave();
    return is_owed;
}

static ckpt_status refuse(const struct remote *remote, ckpt_error *err)
{
    return error_set(err, CKPT_MISMATCH,
                     "another trainer has taken over %s, so this one commits and prunes nothing "
                     "there; stop it, or open the run again and resume",
                     remote->url);
}

/* An older look at the head may not have this handle's token yet. */
static bool is_displaced(const struct tiers *tiers)
{
    struct remote *remote = tiers->remote;
    os_monitor_enter();
    if (remote->role == ROLE_TRAINER && tiers->head.sequence >= remote->seen.sequence &&
        !head_same_id(&tiers->head.writer, &remote->token))
        remote->displaced = true;
    os_monitor_leave();
    return remote->displaced;
}

ckpt_status token_check_held(const struct tiers *tiers, struct head_id *token, ckpt_error *err)
{
    struct remote *remote = tiers->remote;
    os_monitor_enter();
    *token = remote->token;
    os_monitor_leave();
    if (is_displaced(tiers) || !token->text[0] || !head_same_id(token, &tiers->head.writer))
        return refuse(remote, err);
    return CKPT_OK;
}

/* What it has loaded is then no longer what the run goes on from. */
static bool was_overtaken_since_resume(const struct tiers *tiers, bool by_own_folder)
{
    const struct head *head = &tiers->head;
    const struct remote *remote = tiers->remote;
    os_monitor_enter();
    bool overtaken = remote->has_resumed && remote->role != ROLE_TRAINER &&
                     (head->rewinds != remote->resumed.rewinds ||
                      (!by_own_folder && head->committer.text[0] &&
                       head_same_id(&head->committer, &head->writer) &&
                       !head_same_id(&head->writer, &remote->resumed.writer)));
    os_monitor_leave();
    return overtaken;
}

ckpt_status token_check_may_save(const struct tiers *tiers, ckpt_error *err)
{
    bool is_owed = token_is_owed(tiers->remote, NULL);
    /* A push may have taken the token for its saves. */
    bool by_own_folder = is_owed && head_same_id(&tiers->head.writer, &tiers->record.token);
    bool is_late =
        was_overtaken_since_resume(tiers, by_own_folder) || (is_owed && tiers_have_diverged(tiers));
    return is_displaced(tiers) || is_late ? refuse(tiers->remote, err) : CKPT_OK;
}

/* The writer's token: who may commit to a run, and who has been displaced. */
#include "remote/token.h"

#include "os/monitor.h"
#include "os/process.h"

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
    os_monitor_leave();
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
static bool was_overtaken_since_resume(const struct tiers *tiers)
{
    const struct head *head = &tiers->head;
    const struct remote *remote = tiers->remote;
    os_monitor_enter();
    bool overtaken = remote->has_resumed && remote->role != ROLE_TRAINER &&
                     (head->rewinds != remote->resumed.rewinds ||
                      (head->committer.text[0] && head_same_id(&head->committer, &head->writer) &&
                       !head_same_id(&head->writer, &remote->resumed.writer)));
    os_monitor_leave();
    return overtaken;
}

ckpt_status token_check_may_save(const struct tiers *tiers, ckpt_error *err)
{
    return is_displaced(tiers) || was_overtaken_since_resume(tiers) ? refuse(tiers->remote, err)
                                                                    : CKPT_OK;
}

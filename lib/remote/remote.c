/* The lists that a handle's threads share. */
#include "remote/remote.h"

#include "os/monitor.h"

bool remote_list_has(const struct strings *list, const char *text)
{
    os_monitor_enter();
    bool found = strings_contain(list, text);
    os_monitor_leave();
    return found;
}

ckpt_status remote_list_add(struct strings *list, const char *text, ckpt_error *err)
{
    os_monitor_enter();
    ckpt_status status = strings_contain(list, text) ? CKPT_OK : strings_add(list, text, err);
    os_monitor_leave();
    return status;
}

void remote_list_replace(struct strings *list, struct strings with)
{
    os_monitor_enter();
    struct strings before = *list;
    *list = with;
    os_monitor_leave();
    strings_clear(&before);
}

void remote_warn_once(struct remote *remote, const struct io *io, const char *key,
                      const char *message)
{
    if (!remote_list_has(&remote->warned, key) &&
        remote_list_add(&remote->warned, key, NULL) == CKPT_OK)
        io_log(io, CKPT_LOG_WARNING, "%s", message);
}

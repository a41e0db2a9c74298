/* Opening a socket that is closed on exec. */
#include "os/socket.h"

#include <fcntl.h>
#include <sys/socket.h>

int os_open_socket(int family, int type, int protocol)
{
#ifdef SOCK_CLOEXEC
    int fd = socket(family, type | SOCK_CLOEXEC, protocol);
#else
    /* The guard holds back a fork between the two calls. */
    int fd = socket(family, type, protocol);
    if (fd >= 0)
        fcntl(fd, F_SETFD, FD_CLOEXEC);
#endif
#ifdef SO_NOSIGPIPE
    /* On macOS, the guard cannot drop that signal. */
    if (fd >= 0)
        setsockopt(fd, SOL_SOCKET, SO_NOSIGPIPE, &(int){1}, sizeof(int));
#endif
    return fd;
}

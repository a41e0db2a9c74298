/* Linked into the MPI example, this kills rank KILL_RANK at its sync number KILL_AT_SYNC. */
#include <mpi.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static long setting(const char *name)
{
    const char *text = getenv(name);
    return text ? strtol(text, NULL, 10) : -1;
}

/* The library's calls come here in place of the C library's. */
int fsync(int fd)
{
    static long syncs;
    int rank = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == setting("KILL_RANK") && ++syncs == setting("KILL_AT_SYNC"))
        raise(SIGKILL);
    return (int)syscall(SYS_fsync, fd);
}

/*
 * Puts a server on loopback far away: a relay that holds back each request, and no other bytes.
 *
 *     delay PORT MILLISECONDS
 *
 * It prints the port that it listens on. It parses nothing: what a client sends first, or next
 * after an answer, starts a request. The bytes are spliced, so that the relay takes little CPU.
 */
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "measure.h"

enum { PIPE_BYTES = 1 << 20 };

static uint16_t server_port;
static useconds_t delay;

struct link {
    int client, server;
    atomic_bool answered;
};

static struct sockaddr_in loopback(uint16_t port)
{
    return (struct sockaddr_in){
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
}

static bool drain(int from, int to, ssize_t length)
{
    for (ssize_t sent = 0; length > 0; length -= sent) {
        sent = splice(from, NULL, to, NULL, (size_t)length, 0);
        if (sent <= 0)
            return false;
    }
    return true;
}

/* Moves the bytes of one direction, until either end closes. */
static void pump(struct link *link, int from, int to)
{
    int ends[2], on = 1;
    check_system(pipe(ends) == 0, "pipe");
    fcntl(ends[1], F_SETPIPE_SZ, PIPE_BYTES);
    setsockopt(to, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    for (ssize_t length; (length = splice(from, NULL, ends[1], NULL, PIPE_BYTES, 0)) > 0;) {
        if (from == link->server)
            link->answered = true;
        else if (atomic_exchange(&link->answered, false))
            usleep(delay);
        if (!drain(ends[0], to, length))
            break;
    }
    shutdown(to, SHUT_RDWR);
    close(ends[0]);
    close(ends[1]);
}

static void *relay_answers(void *context)
{
    struct link *link = context;
    pump(link, link->server, link->client);
    return NULL;
}

static void *relay(void *context)
{
    struct link *link = context;
    struct sockaddr_in address = loopback(server_port);
    pthread_t answers;
    link->server = socket(AF_INET, SOCK_STREAM, 0);
    check_system(link->server >= 0, "socket");
    check_system(connect(link->server, (struct sockaddr *)&address, sizeof address) == 0,
                 "connect");
    check_system(pthread_create(&answers, NULL, relay_answers, link) == 0, "pthread_create");
    pump(link, link->client, link->server);
    pthread_join(answers, NULL);
    close(link->client);
    close(link->server);
    free(link);
    return NULL;
}

static int listen_anywhere(void)
{
    struct sockaddr_in address = loopback(0);
    socklen_t length = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    check_system(listener >= 0, "socket");
    check_system(bind(listener, (struct sockaddr *)&address, length) == 0, "bind");
    check_system(listen(listener, SOMAXCONN) == 0, "listen");
    check_system(getsockname(listener, (struct sockaddr *)&address, &length) == 0, "getsockname");
    printf("%d\n", ntohs(address.sin_port));
    fflush(stdout);
    return listener;
}

int main(int argc, char **argv)
{
    if (argc != 3)
        errx(2, "usage: delay PORT MILLISECONDS");
    server_port = (uint16_t)number(argv[1]);
    delay = (useconds_t)(1000 * number(argv[2]));
    signal(SIGPIPE, SIG_IGN);
    for (int listener = listen_anywhere();;) {
        struct link *link = malloc(sizeof *link);
        check_system(link, "malloc");
        *link = (struct link){.client = accept(listener, NULL, NULL), .answered = true};
        check_system(link->client >= 0, "accept");
        pthread_t thread;
        check_system(pthread_create(&thread, NULL, relay, link) == 0, "pthread_create");
        pthread_detach(thread);
    }
}

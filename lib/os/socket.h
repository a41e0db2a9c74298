/* Sockets, for a library for networks to use. */
#pragma once

/* Like socket, but the programs that this one starts do not inherit it. Call it under a guard. */
int os_open_socket(int family, int type, int protocol);

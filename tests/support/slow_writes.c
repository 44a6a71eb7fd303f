/* Preloaded into a server under test. Each entry that it adds to an SSD cache takes a tenth of a second longer. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int rename(const char *from, const char *to) {
    if (strstr(to, ".expert") != NULL) {
        usleep(100000);
    }
    return syscall(SYS_renameat2, AT_FDCWD, from, AT_FDCWD, to, 0);
}

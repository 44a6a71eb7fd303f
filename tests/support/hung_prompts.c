/* Preloaded into a server under test. While the file $HANG_FILE exists, reads of stored prompts hang. */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static int is_hung(int file) {
    char link[64];
    char path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    return readlink(link, path, sizeof path - 1) > 0 && strstr(path, ".prompt") && access(getenv("HANG_FILE"), F_OK) == 0;
}

ssize_t read(int file, void *buffer, size_t bytes) {
    while (is_hung(file)) {
        usleep(1000);
    }
    return syscall(SYS_read, file, buffer, bytes);
}

/* Preloaded into a server under test. It dies by SIGKILL half-way through writing a block of a stored prompt. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static int is_stored_prompt(int file) {
    char link[64];
    char path[4096] = "";
    snprintf(link, sizeof(link), "/proc/self/fd/%d", file);
    return readlink(link, path, sizeof(path) - 1) > 0 && strstr(path, "/expert-arena-prompts-") != NULL;
}

ssize_t write(int file, const void *bytes, size_t count) {
    if (count > 100000 && is_stored_prompt(file)) {
        syscall(SYS_write, file, bytes, count / 2);
        raise(SIGKILL);
    }
    return syscall(SYS_write, file, bytes, count);
}

/* Preloaded into a server under test. While the file $FAULT_FILE holds a fault's name, direct reads have that fault. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static int fault_is(const char *name) {
    char text[32] = "";
    const int file = open(getenv("FAULT_FILE"), O_RDONLY);
    const int matches = file >= 0 && read(file, text, sizeof text - 1) > 0 && strcmp(text, name) == 0;
    close(file);
    return matches;
}

static ssize_t fail(int error) {
    errno = error;
    return -1;
}

/* The page cache never has the model, so that every read meets the fault. */
ssize_t preadv2(int file, const struct iovec *buffers, int count, off_t offset, int flags) {
    (void)file, (void)buffers, (void)count, (void)offset, (void)flags;
    return fail(EAGAIN);
}

ssize_t pread64(int file, void *buffer, size_t bytes, off64_t offset) {
    static _Thread_local unsigned calls;
    if (fcntl(file, F_GETFL) & O_DIRECT) {
        while (fault_is("stall")) {
            usleep(1000);
        }
        if (fault_is("slow")) {
            usleep(100000);
        }
        if (fault_is("eio")) {
            return fail(EIO);
        }
        if (fault_is("refuse")) {
            return fail(EINVAL);
        }
        if (fault_is("eintr") && calls++ % 4 != 0) {
            return fail(EINTR);
        }
        if (fault_is("short") && bytes > 8192) {
            bytes = 8192;
        }
        if (fault_is("wrong")) {
            offset /= 2 * 4096;
            offset *= 4096;
        }
    }
    return syscall(SYS_pread64, file, buffer, bytes, offset);
}

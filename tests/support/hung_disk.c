/* Preloaded into a server under test. While the file $HANG_FILE exists, reads of its own file system hang. Each then
 * fills its buffer with rubbish, as a disk that is failing may. */
#define _GNU_SOURCE
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static int is_hung(int file) {
    struct stat marker;
    struct stat target;
    return stat(getenv("HANG_FILE"), &marker) == 0 && fstat(file, &target) == 0 && target.st_dev == marker.st_dev;
}

/* The page cache never has the model, so that every read goes to the disk. */
ssize_t preadv2(int file, const struct iovec *buffers, int count, off_t offset, int flags) {
    (void)file, (void)buffers, (void)count, (void)offset, (void)flags;
    errno = EAGAIN;
    return -1;
}

ssize_t pread64(int file, void *buffer, size_t bytes, off64_t offset) {
    if (!is_hung(file)) {
        return syscall(SYS_pread64, file, buffer, bytes, offset);
    }
    while (is_hung(file)) {
        usleep(1000);
    }
    memset(buffer, 0x5A, bytes);
    return (ssize_t)bytes;
}

/* Preloaded into a server under test. While the file $HANG_FILE exists, reads of its own file system hang. Each then
 * fills its buffer with rubbish, as a disk that is failing may. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static int is_hung(int file) {
    struct stat marker;
    struct stat target;
    return stat(getenv("HANG_FILE"), &marker) == 0 && fstat(file, &target) == 0 && target.st_dev == marker.st_dev;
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

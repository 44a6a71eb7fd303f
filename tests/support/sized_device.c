/* Preloaded into a program that has a device, it gives that device as many bytes as the file $DEVICE_BYTES_FILE says. In
 * an RPC server the device is the CPU. The file is read each time, so the device can shrink under a running server. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_BUFFERS = 1024 };

static struct {
    void *buffer;
    size_t bytes;
} served[MOST_BUFFERS];

static size_t total_bytes(void) {
    size_t bytes = 0;
    FILE *file = fopen(getenv("DEVICE_BYTES_FILE"), "r");
    if (file == NULL || fscanf(file, "%zu", &bytes) != 1) {
        abort();
    }
    fclose(file);
    return bytes;
}

static size_t free_bytes(void) {
    size_t left = total_bytes();
    for (int index = 0; index < MOST_BUFFERS; index++) {
        left -= served[index].bytes < left ? served[index].bytes : left;
    }
    return left;
}

void ggml_backend_dev_memory(void *device, size_t *available, size_t *total) {
    (void)device;
    *available = free_bytes();
    *total = total_bytes();
}

/* Elsewhere it allocates RAM too, so only an RPC server's buffers are counted. */
void *ggml_backend_buft_alloc_buffer(void *type, size_t bytes) {
    void *(*real)(void *, size_t) = dlsym(RTLD_NEXT, __func__);
    if (getenv("DEVICE_COUNTS_BUFFERS") == NULL) {
        return real(type, bytes);
    }
    for (int index = 0; index < MOST_BUFFERS && bytes <= free_bytes(); index++) {
        if (served[index].buffer == NULL) {
            served[index].bytes = bytes;
            return served[index].buffer = real(type, bytes);
        }
    }
    return NULL;
}

void ggml_backend_buffer_free(void *buffer) {
    void (*real)(void *) = dlsym(RTLD_NEXT, __func__);
    for (int index = 0; index < MOST_BUFFERS; index++) {
        if (served[index].buffer == buffer) {
            served[index].buffer = NULL;
            served[index].bytes = 0;
        }
    }
    real(buffer);
}

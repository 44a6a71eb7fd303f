/* Preloaded into the patched host, it gives an RPC device one of a real GPU's traits, which $ODDITY names. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { GPU = 1, INTEGRATED_GPU = 2, ACCELERATOR = 3, SMALL_BUFFER_BYTES = 1 << 20 };

static int is(const char *oddity) {
    return strcmp(getenv("ODDITY"), oddity) == 0;
}

int ggml_backend_dev_type(void *device) {
    int (*real)(void *) = dlsym(RTLD_NEXT, __func__);
    const int type = real(device);
    if (is("accelerator") && type == GPU) return ACCELERATOR;
    return is("unified") && type == GPU ? INTEGRATED_GPU : type;
}

/* An accelerator has no memory of its own. */
void *ggml_backend_dev_buffer_type(void *device) {
    void *(*real)(void *) = dlsym(RTLD_NEXT, __func__);
    void *(*ram)(void) = dlsym(RTLD_NEXT, "ggml_backend_cpu_buffer_type");
    return is("accelerator") ? ram() : real(device);
}

bool ggml_backend_dev_supports_buft(void *device, void *type) {
    bool (*real)(void *, void *) = dlsym(RTLD_NEXT, __func__);
    return is("accelerator") || real(device, type);
}

static int is_called_by_the_glue(const void *caller) {
    Dl_info library;
    return dladdr(caller, &library) != 0 && strstr(library.dli_fname, "libllama.") != NULL;
}

size_t ggml_backend_buft_get_max_size(void *type) {
    size_t (*real)(void *) = dlsym(RTLD_NEXT, __func__);
    return is("small buffers") && is_called_by_the_glue(__builtin_return_address(0)) ? SMALL_BUFFER_BYTES : real(type);
}

/* That is the CUDA back end as it is built for AMD, so the library does not look for a driver. */
const char *ggml_backend_reg_name(void *registry) {
    const char *(*real)(void *) = dlsym(RTLD_NEXT, __func__);
    const char *name = real(registry);
    return is("cuda kernels") && strcmp(name, "RPC") == 0 && is_called_by_the_glue(__builtin_return_address(0)) ? "ROCm" : name;
}

/* Uploads into a bank lose their offset. */
void ggml_backend_tensor_set(void *tensor, const void *data, size_t offset, size_t bytes) {
    void (*real)(void *, const void *, size_t, size_t) = dlsym(RTLD_NEXT, __func__);
    const char *(*name_of)(void *) = dlsym(RTLD_NEXT, "ggml_get_name");
    const int is_bank = strncmp(name_of(tensor), "moe_cache.", strlen("moe_cache.")) == 0;
    real(tensor, data, is("broken uploads") && is_bank ? 0 : offset, bytes);
}

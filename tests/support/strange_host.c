/* Preloaded into a stock host, it makes that differ from what the plug-in knows, in the way that $STRANGE names. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

static int is(const char *strangeness) {
    return strcmp(getenv("STRANGE"), strangeness) == 0;
}

static void *(*real_dlsym)(void *, const char *);

static size_t larger_tensors(void) {
    return 400;
}

static void crash(void) {
    raise(SIGKILL);
}

static void do_nothing(void) {}

static void *(*real_registry)(const char *);

static void *registry_with_metal(const char *name) {
    return real_registry(strcmp(name, "MTL") == 0 ? "CPU" : name);
}

/* The plug-in asks ggml's own library for its functions, so it would not see one that was merely preloaded. */
void *dlsym(void *library, const char *name) {
    if (real_dlsym == NULL) {
        real_dlsym = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
    }
    if (is("layout") && strcmp(name, "ggml_tensor_overhead") == 0) {
        return larger_tensors;
    }
    if (is("crash") && strcmp(name, "ggml_backend_buffer_clear") == 0) {
        return crash;
    }
    if (is("bits") && strcmp(name, "ggml_graph_add_node") == 0) {
        return do_nothing;
    }
    void *found = real_dlsym(library, name);
    if (is("metal") && strcmp(name, "ggml_backend_reg_by_name") == 0 && found != NULL) {
        real_registry = found;
        return registry_with_metal;
    }
    return found;
}

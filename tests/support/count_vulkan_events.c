/* Preloaded into a host. It appends a byte to the file $EVENTS_FILE for each VkEvent that ggml makes. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int (*real_create)(void *, const void *, const void *, void *);

static int create_event(void *device, const void *settings, const void *allocator, void *event) {
    FILE *file = fopen(getenv("EVENTS_FILE"), "a");
    fputc('e', file);
    fclose(file);
    return real_create(device, settings, allocator, event);
}

/* ggml finds every Vulkan function through this one. */
void *vkGetInstanceProcAddr(void *instance, const char *name) {
    void *(*real)(void *, const char *) = dlsym(dlopen("libvulkan.so.1", RTLD_NOW | RTLD_NOLOAD), __func__);
    void *found = real(instance, name);
    if (strcmp(name, __func__) == 0) {
        return vkGetInstanceProcAddr;
    }
    if (found == NULL || strcmp(name, "vkCreateEvent") != 0) {
        return found;
    }
    real_create = found;
    return create_event;
}

/* A device of stand_in_cuda.c, described to the library as llama.cpp describes a GPU. */
#pragma once

#include "engine.h"
#include "stand_in_cuda.h"

#include <stdio.h>
#include <stdlib.h>

enum { EVENTS = 32, BANKS = 16 };

struct device {
    struct context *context;
    struct stream *compute;
    struct event *events[EVENTS];
    uint64_t banks[BANKS];
};

static inline void check(expert_arena_status status) {
    if (status != EXPERT_ARENA_OK) {
        fprintf(stderr, "error %d: %s\n", (int)status, expert_arena_last_error());
        exit(1);
    }
}

static inline void enter(const struct device *device) {
    cuCtxPushCurrent_v2(device->context);
}

/* Between the host's own calls no context is current, so the library must bring its own. */
static const char *leave(void) {
    struct context *left;
    cuCtxPopCurrent_v2(&left);
    return NULL;
}

static inline void open_device(struct device *device, int ordinal) {
    cuDevicePrimaryCtxRetain(&device->context, ordinal);
    enter(device);
    cuStreamCreate(&device->compute, 1);
    for (int number = 0; number < EVENTS; number++) {
        cuEventCreate(&device->events[number], 0);
    }
    leave();
}

static inline void allocate(struct device *device, uint32_t bank, size_t bytes) {
    enter(device);
    cuMemAlloc_v2(&device->banks[bank], bytes);
    leave();
}

static inline void finish_compute(struct device *device) {
    enter(device);
    cuStreamSynchronize(device->compute);
    leave();
}

static inline void close_device(struct device *device, int ordinal) {
    enter(device);
    cuStreamDestroy_v2(device->compute);
    leave();
    cuDevicePrimaryCtxRelease_v2(ordinal);
}

static const char *copy(void *user, uint32_t bank, size_t offset, void *memory, size_t bytes) {
    (void)user, (void)bank, (void)offset, (void)memory, (void)bytes;
    return "on CUDA the library makes its own copies";
}

static const char *synchronize(void *user, uint32_t event) {
    (void)user, (void)event;
    return "on CUDA the library waits for events itself";
}

static const char *record(void *user, uint32_t event) {
    struct device *device = user;
    enter(device);
    cuEventRecord(device->events[event], device->compute);
    return leave();
}

static const char *wait_for(void *user, uint32_t event) {
    struct device *device = user;
    enter(device);
    cuStreamWaitEvent(device->compute, device->events[event], 0);
    return leave();
}

static inline void *event_of(void *user, uint32_t number) {
    return ((struct device *)user)->events[number];
}

static inline void *bank_of(void *user, uint32_t number) {
    return (void *)((struct device *)user)->banks[number];
}

static expert_arena_device describe(struct device *device) {
    return (expert_arena_device){sizeof(expert_arena_device), device, copy, copy, record, wait_for, synchronize, event_of, bank_of};
}

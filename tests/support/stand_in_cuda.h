/* What a host calls of stand_in_cuda.c. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct context;
struct event;
struct stream;

int cuInit(unsigned flags);
int cuDevicePrimaryCtxRetain(struct context **context, int device);
int cuDevicePrimaryCtxRelease_v2(int device);
int cuCtxPushCurrent_v2(struct context *context);
int cuCtxPopCurrent_v2(struct context **context);
int cuMemAlloc_v2(uint64_t *address, size_t bytes);
int cuStreamCreate(struct stream **stream, unsigned flags);
int cuStreamSynchronize(struct stream *stream);
int cuStreamDestroy_v2(struct stream *stream);
int cuStreamWaitEvent(struct stream *stream, struct event *event, unsigned flags);
int cuLaunchHostFunc(struct stream *stream, void (*function)(void *), void *argument);
int cuEventCreate(struct event **event, unsigned flags);
int cuEventRecord(struct event *event, struct stream *stream);

struct stand_in_clock {
    double link_bytes_per_second;
    /* What each call costs the host, and each copy the link. */
    double call_seconds, copy_seconds;
};

void stand_in_start_clock(struct stand_in_clock costs);
/* In seconds. */
double stand_in_now(void);
/* Queues a kernel that takes so long. */
void stand_in_compute(struct stream *stream, double seconds);

void stand_in_check_read(uint64_t address, size_t bytes);

/* Checks that everything has been given back, and prints how many copies used pinned memory and how many did not. */
void stand_in_finish(void);

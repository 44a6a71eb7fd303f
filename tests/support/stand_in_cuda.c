/* A stand-in for libcuda: the driver calls that the library makes, and the few that its hosts need, written from the
 * driver API's documentation. It ends the process on any use that the documentation forbids or leaves undefined.
 *
 * Queued work runs late, in an order that $CUDA_SEED picks from those that streams and events allow. $CUDA_PIN_BYTES is
 * how much it will pin. $CUDA_IGNORE names a call that then does nothing, to show that a test would notice its absence.
 *
 * Once it is given a clock, it also works out when each piece of work would end on a device, and copies nothing.
 */
#define _GNU_SOURCE
#include "stand_in_cuda.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { DEVICES = 2, MOST = 512, PAGE = 4096, NON_BLOCKING = 1, PORTABLE = 1, DEVICE_ORDINAL = 9 };
enum { SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, ALREADY_REGISTERED = 712 };

struct context {
    int retained;
};

/* How much of a stream's work must have run. */
struct point {
    struct stream *stream;
    size_t count;
};

struct work {
    void *to;
    const void *from;
    size_t bytes;
    void *staged;
    void (*function)(void *);
    struct point awaited;
    struct work *next;
};

struct stream {
    struct context *context;
    struct work *first, *last;
    size_t queued, done;
    /* By the clock. */
    double idle_at;
};

struct event {
    struct context *context;
    struct point point;
    double passed_at;
};

struct range {
    const char *start;
    size_t bytes;
    struct context *context;
};

static struct context contexts[DEVICES];
static _Thread_local struct context *stack[MOST];
static _Thread_local int depth;
static struct stream *streams[MOST];
static struct range allocations[MOST], pins[MOST];
static int is_initialised, stream_count;
static size_t pinned_bytes, pinned_copies, pageable_copies, pinnings, unpinnings;
static pthread_mutex_t mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

static struct stand_in_clock costs;
/* The clock is real time, as the host's own work is real, plus the calls and waits that it is spared. */
static double spared_seconds, link_idle_at;

static void unlock(int *unused) {
    (void)unused;
    pthread_mutex_unlock(&mutex);
}

/* Every call holds the lock until it returns. */
#define LOCKED __attribute__((cleanup(unlock))) int locked = pthread_mutex_lock(&mutex)

static int has_clock(void) {
    return costs.link_bytes_per_second > 0;
}

static double later(double one, double other) {
    return one > other ? one : other;
}

void stand_in_start_clock(struct stand_in_clock given) {
    costs = given;
}

double stand_in_now(void) {
    struct timespec real;
    clock_gettime(CLOCK_MONOTONIC, &real);
    return real.tv_sec + real.tv_nsec / 1e9 + spared_seconds;
}

static void wait_until(double time) {
    spared_seconds += costs.call_seconds + later(0, time - stand_in_now());
}

/* Work starts once its stream is free, and not before `ready_at`. */
static void occupy(struct stream *stream, double ready_at, double seconds) {
    spared_seconds += costs.call_seconds;
    stream->idle_at = later(later(stream->idle_at, ready_at), stand_in_now()) + seconds;
}

static void occupy_link(struct stream *stream, size_t bytes) {
    occupy(stream, link_idle_at, costs.copy_seconds + bytes / costs.link_bytes_per_second);
    link_idle_at = stream->idle_at;
}

void stand_in_compute(struct stream *stream, double seconds) {
    LOCKED;
    occupy(stream, 0, seconds);
}

static void require(int is_true, const char *rule) {
    if (!is_true) {
        fprintf(stderr, "misuse of the driver: %s\n", rule);
        _Exit(3);
    }
}

static int is_ignored(const char *call) {
    return getenv("CUDA_IGNORE") != NULL && strcmp(getenv("CUDA_IGNORE"), call) == 0;
}

static struct context *current(void) {
    require(depth > 0 && stack[depth - 1]->retained > 0, "no live context is current");
    return stack[depth - 1];
}

static struct range *overlapping(struct range *ranges, const void *start, size_t bytes) {
    for (struct range *range = ranges; range < ranges + MOST; range++) {
        if (range->bytes > 0 && (const char *)start < range->start + range->bytes &&
            range->start < (const char *)start + bytes) {
            return range;
        }
    }
    return NULL;
}

static int holds(const struct range *range, const void *start, size_t bytes) {
    return range != NULL && range->start <= (const char *)start &&
           (const char *)start + bytes <= range->start + range->bytes;
}

static void add_range(struct range *ranges, const void *start, size_t bytes) {
    struct range *unused = ranges;
    while (unused->bytes > 0) {
        require(++unused < ranges + MOST, "the stand-in has no room for another range");
    }
    *unused = (struct range){start, bytes, current()};
}

static void run_to(struct point point) {
    while (point.stream != NULL && point.stream->done < point.count) {
        struct work *work = point.stream->first;
        run_to(work->awaited);
        if (work->function != NULL) {
            work->function(work->to);
        } else if (work->bytes > 0) {
            memcpy(work->to, work->from, work->bytes);
        }
        point.stream->first = work->next;
        point.stream->done++;
        free(work->staged);
        free(work);
    }
}

static struct point end_of(struct stream *stream) {
    return (struct point){stream, stream->queued};
}

static int queue(struct stream *stream, struct work work) {
    require(stream != NULL, "the default stream would wait for the whole device");
    require(stream->context == current(), "a stream is used outside its context, or has been destroyed");
    if (has_clock()) {
        return SUCCESS;
    }
    struct work *added = malloc(sizeof work);
    *added = work;
    *(stream->first == NULL ? &stream->first : &stream->last->next) = added;
    stream->last = added;
    stream->queued++;
    /* Now and then one stream races ahead, and the others stand still. */
    if (rand() % 16 == 0) {
        struct stream *eager = streams[rand() % stream_count];
        run_to((struct point){eager, eager->done + rand() % (eager->queued - eager->done + 1)});
    }
    return SUCCESS;
}

/* Returns whether the host's side is pinned. */
static int check_copy(uint64_t device, const void *host, size_t bytes) {
    const struct range *allocation = overlapping(allocations, (void *)device, bytes);
    require(holds(allocation, (void *)device, bytes), "a copy lies outside device memory");
    require(allocation->context == current(), "a copy is for another device's memory");
    const struct range *pin = overlapping(pins, host, bytes);
    require(pin == NULL || holds(pin, host, bytes), "a copy crosses the end of a pinned range");
    ++*(pin != NULL ? &pinned_copies : &pageable_copies);
    return pin != NULL;
}

int cuInit(unsigned flags) {
    LOCKED;
    if (!is_initialised) {
        srand(atoi(getenv("CUDA_SEED")));
    }
    is_initialised = 1;
    return flags == 0 ? SUCCESS : INVALID_VALUE;
}

int cuDeviceGet(int *device, int ordinal) {
    LOCKED;
    require(is_initialised && ordinal >= 0 && ordinal < DEVICES, "there is no such device, or cuInit was not called");
    *device = ordinal;
    return SUCCESS;
}

int cuDevicePrimaryCtxRetain(struct context **context, int device) {
    LOCKED;
    *context = &contexts[device];
    contexts[device].retained++;
    return SUCCESS;
}

int cuDevicePrimaryCtxRelease_v2(int device) {
    LOCKED;
    require(contexts[device].retained-- > 0, "a context is released more often than it was retained");
    return SUCCESS;
}

int cuCtxPushCurrent_v2(struct context *context) {
    require(depth < MOST, "contexts are pushed and never popped");
    stack[depth++] = context;
    return SUCCESS;
}

int cuCtxPopCurrent_v2(struct context **context) {
    require(depth > 0, "no context has been pushed");
    *context = stack[--depth];
    return SUCCESS;
}

int cuMemAlloc_v2(uint64_t *address, size_t bytes) {
    LOCKED;
    *address = (uint64_t)calloc(1, bytes);
    add_range(allocations, (void *)*address, bytes);
    return SUCCESS;
}

int cuPointerGetAttribute(void *value, int attribute, uint64_t address) {
    LOCKED;
    const struct range *allocation = overlapping(allocations, (void *)address, 1);
    if (allocation == NULL || attribute != DEVICE_ORDINAL) {
        return INVALID_VALUE;
    }
    *(int *)value = (int)(allocation->context - contexts);
    return SUCCESS;
}

int cuMemHostRegister_v2(void *start, size_t bytes, unsigned flags) {
    LOCKED;
    require(flags == PORTABLE, "memory is pinned for one context alone");
    require((uintptr_t)start % PAGE == 0 && bytes > 0, "a pinned range does not start a page");
    if (overlapping(pins, start, bytes) != NULL) {
        require(holds(overlapping(pins, start, bytes), start, bytes), "a range is pinned in part already");
        return ALREADY_REGISTERED;
    }
    if (pinned_bytes + bytes > strtoull(getenv("CUDA_PIN_BYTES"), NULL, 10)) {
        return OUT_OF_MEMORY;
    }
    pinned_bytes += bytes;
    pinnings++;
    add_range(pins, start, bytes);
    return SUCCESS;
}

int cuMemHostUnregister(void *start) {
    LOCKED;
    struct range *pin = overlapping(pins, start, 1);
    require(current() != NULL && pin != NULL && pin->start == start, "memory is unpinned that was not pinned");
    for (int index = 0; index < stream_count; index++) {
        for (const struct work *work = streams[index]->first; work != NULL; work = work->next) {
            require(!holds(pin, work->from, 1) && !holds(pin, work->to, 1), "memory is unpinned under a copy");
        }
    }
    pinned_bytes -= pin->bytes;
    unpinnings++;
    pin->bytes = 0;
    return SUCCESS;
}

int cuStreamCreate(struct stream **stream, unsigned flags) {
    LOCKED;
    require(flags == NON_BLOCKING && stream_count < MOST, "a stream would wait for the default one");
    *stream = streams[stream_count++] = calloc(1, sizeof **stream);
    (*stream)->context = current();
    return SUCCESS;
}

int cuStreamSynchronize(struct stream *stream) {
    LOCKED;
    require(stream->context == current(), "a stream is used outside its context, or has been destroyed");
    if (!is_ignored(__func__)) {
        run_to(end_of(stream));
    }
    wait_until(stream->idle_at);
    return SUCCESS;
}

/* Its work still runs. */
int cuStreamDestroy_v2(struct stream *stream) {
    LOCKED;
    require(stream->context == current(), "a stream is destroyed outside its context, or twice");
    stream->context = NULL;
    return SUCCESS;
}

/* Pageable memory has been copied to a staging buffer by the time that this returns. */
int cuMemcpyHtoDAsync_v2(uint64_t to, const void *from, size_t bytes, struct stream *stream) {
    LOCKED;
    const int is_pinned = check_copy(to, from, bytes);
    if (has_clock()) {
        require(is_pinned, "the clock knows only copies from pinned memory");
        occupy_link(stream, bytes);
    }
    void *staged = is_pinned ? NULL : memcpy(malloc(bytes), from, bytes);
    return queue(stream, (struct work){.to = (void *)to, .from = staged ? staged : from, .bytes = bytes, .staged = staged});
}

/* To pageable memory it "might be synchronous", so nothing may count on that. */
int cuMemcpyDtoHAsync_v2(void *to, uint64_t from, size_t bytes, struct stream *stream) {
    LOCKED;
    check_copy(from, to, bytes);
    return queue(stream, (struct work){.to = to, .from = (void *)from, .bytes = bytes});
}

int cuLaunchHostFunc(struct stream *stream, void (*function)(void *), void *argument) {
    LOCKED;
    return queue(stream, (struct work){.to = argument, .function = function});
}

int cuEventCreate(struct event **event, unsigned flags) {
    LOCKED;
    (void)flags;
    *event = calloc(1, sizeof **event);
    (*event)->context = current();
    return SUCCESS;
}

int cuEventRecord(struct event *event, struct stream *stream) {
    LOCKED;
    require(event->context == current() && stream->context == current(), "an event is recorded outside its context");
    event->point = end_of(stream);
    occupy(stream, 0, 0);
    event->passed_at = stream->idle_at;
    return SUCCESS;
}

int cuStreamWaitEvent(struct stream *stream, struct event *event, unsigned flags) {
    LOCKED;
    require(flags == 0 && event->point.stream != NULL, "an event that was never recorded orders nothing");
    occupy(stream, event->passed_at, 0);
    return is_ignored(__func__) ? SUCCESS : queue(stream, (struct work){.awaited = event->point});
}

int cuEventSynchronize(struct event *event) {
    LOCKED;
    require(event->point.stream != NULL, "an event that was never recorded orders nothing");
    if (!is_ignored(__func__)) {
        run_to(event->point);
    }
    wait_until(event->passed_at);
    return SUCCESS;
}

/* Both an offer and a shrink begin with this advice. */
int madvise(void *start, size_t bytes, int advice) {
    if (advice == MADV_FREE) {
        LOCKED;
        require(overlapping(pins, start, bytes) == NULL, "pinned memory is offered or given back");
    }
    return syscall(SYS_madvise, start, bytes, advice);
}

void stand_in_check_read(uint64_t address, size_t bytes) {
    LOCKED;
    require(holds(overlapping(allocations, (void *)address, 1), (void *)address, bytes), "a kernel reads outside its bank");
}

void stand_in_finish(void) {
    require(depth == 0, "a context was left current");
    require(pinned_bytes == 0, "memory was left pinned");
    int live_streams = 0;
    for (int index = 0; index < stream_count; index++) {
        live_streams += streams[index]->context != NULL;
    }
    require(live_streams == 0, "a stream was not destroyed");
    require(contexts[0].retained == 0 && contexts[1].retained == 0, "a context was not released");
    printf("pinned_copies %zu\npageable_copies %zu\n", pinned_copies, pageable_copies);
    printf("pinnings %zu\nunpinnings %zu\n", pinnings, unpinnings);
}

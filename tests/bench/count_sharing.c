// Preloaded into the patched host: counts what its compute threads do that others can see, in the file COUNTS_FILE.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>

enum { BARRIERS, CHUNKS, SLEEPS, COUNTERS };

static atomic_ullong *counts;

__attribute__((constructor)) static void map_counts(void) {
    const int file = open(getenv("COUNTS_FILE"), O_RDWR);
    counts = mmap(NULL, COUNTERS * sizeof(*counts), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
}

static long sleeps_of_this_thread(void) {
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
}

void GOMP_barrier(void) {
    void (*real)(void) = dlsym(RTLD_NEXT, "GOMP_barrier");
    counts[BARRIERS] += 1;
    real();
}

int32_t expert_arena_multiply(const void *product) {
    int32_t (*real)(const void *) = dlsym(RTLD_NEXT, "expert_arena_multiply");
    counts[CHUNKS] += 1;
    return real(product);
}

int32_t expert_arena_wait(const void *arena, const void *lease, uint32_t part, const void **bytes) {
    int32_t (*real)(const void *, const void *, uint32_t, const void **) = dlsym(RTLD_NEXT, "expert_arena_wait");
    const long before = sleeps_of_this_thread();
    const int32_t status = real(arena, lease, part, bytes);
    counts[SLEEPS] += sleeps_of_this_thread() - before;
    return status;
}

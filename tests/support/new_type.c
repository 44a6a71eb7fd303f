/* Preloaded into a stock host, it gives that a storage type that the library has never heard of: Q8_0 under a number
 * that ggml has retired. */
#include <ggml-cpu.h>
#include <ggml.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { NEW_TYPE = 4 };

static void overwrite(const void *constant, const void *from, size_t bytes) {
    const uintptr_t start = (uintptr_t)constant;
    const uintptr_t page = start - start % (uintptr_t)getpagesize();
    if (mprotect((void *)page, start + bytes - page, PROT_READ | PROT_WRITE) != 0) {
        abort();
    }
    memcpy((void *)start, from, bytes);
}

__attribute__((constructor)) static void add_type(void) {
    const enum ggml_type new_type = (enum ggml_type)NEW_TYPE;
    overwrite(ggml_get_type_traits(new_type), ggml_get_type_traits(GGML_TYPE_Q8_0), sizeof(struct ggml_type_traits));
    overwrite(ggml_get_type_traits_cpu(new_type), ggml_get_type_traits_cpu(GGML_TYPE_Q8_0),
              sizeof(struct ggml_type_traits_cpu));
}

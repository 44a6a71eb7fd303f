/* Breaks the library's contract, so that a sanitizer has a fault to find inside the library's own code. */
#include "expert_arena.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static void *overwrite(void *size) {
    *(uint32_t *)size = sizeof(expert_arena_product);
    return NULL;
}

int main(int argc, char **argv) {
    if (argc != 2) {
        return 2;
    }
    expert_arena_product *product = calloc(1, sizeof *product);
    product->size = sizeof *product;
    if (strcmp(argv[1], "address") == 0) {
        expert_arena_product *volatile freed = product;
        free(product);
        expert_arena_multiply(freed);
        return 0;
    }
    pthread_t writer;
    pthread_create(&writer, NULL, overwrite, &product->size);
    expert_arena_multiply(product);
    pthread_join(writer, NULL);
    free(product);
    return 0;
}

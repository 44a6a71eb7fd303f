/* Preloaded into a server under test. It renames $SWAP_FROM over $SWAP_TO while llama.cpp loads the latter. The loader
 * opens the file twice: for its header, and then for its tensors. $SWAP_AT says whether this happens as that second
 * stream is opened ("fopen"), or once the dense weights have been read from it ("fclose"). */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int opens;
static FILE *for_tensors;

static void swap_if_at(const char *moment) {
    if (strcmp(getenv("SWAP_AT"), moment) == 0) {
        rename(getenv("SWAP_FROM"), getenv("SWAP_TO"));
    }
}

FILE *fopen(const char *path, const char *mode) {
    FILE *(*real)(const char *, const char *) = dlsym(RTLD_NEXT, "fopen");
    FILE *file = real(path, mode);
    if (strcmp(path, getenv("SWAP_TO")) == 0 && ++opens == 2) {
        for_tensors = file;
        swap_if_at("fopen");
    }
    return file;
}

int fclose(FILE *file) {
    int (*real)(FILE *) = dlsym(RTLD_NEXT, "fclose");
    if (file == for_tensors) {
        swap_if_at("fclose");
    }
    return real(file);
}

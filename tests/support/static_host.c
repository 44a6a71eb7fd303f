/* What a program with ggml linked into it does with $GGML_BACKEND_PATH. No library of ggml's is there to be found. */
#include <dlfcn.h>
#include <stdlib.h>

int main(void) {
    void *library = dlopen(getenv("GGML_BACKEND_PATH"), RTLD_NOW);
    void *(*start)(void) = dlsym(library, "ggml_backend_init");
    return start == NULL || start() == NULL;
}

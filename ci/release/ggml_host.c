/* The least host that a plug-in can be loaded in. It prints its devices. */
#include <stdio.h>

#include "ggml-backend.h"

int main(void) {
    ggml_backend_load_all();
    for (size_t index = 0; index < ggml_backend_dev_count(); ++index) {
        printf("device %s\n", ggml_backend_dev_name(ggml_backend_dev_get(index)));
    }
    return 0;
}

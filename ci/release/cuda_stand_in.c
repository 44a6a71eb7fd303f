/* Takes the place of ggml-cuda.dll in a trial archive. It imports from the libraries that the real one does, apart from
 * the driver, and offers no device. */
#include "ggml-backend-impl.h"

int cudaRuntimeGetVersion(int *version);
int cublasGetProperty(int kind, int *value);
/* From MSVC's run time: msvcp140.dll and vcruntime140_1.dll. */
long long _Query_perf_frequency(void);
void __CxxFrameHandler4(void);

static const char *name(ggml_backend_reg_t registry) {
    (void)registry;
    return "CUDA";
}

static size_t device_count(ggml_backend_reg_t registry) {
    (void)registry;
    return 0;
}

__declspec(dllexport) ggml_backend_reg_t ggml_backend_init(void) {
    static struct ggml_backend_reg registry = {GGML_BACKEND_API_VERSION, {name, device_count, NULL, NULL}, NULL};
    void (*volatile handler)(void) = __CxxFrameHandler4;
    int runtime = 0;
    int cublas = 0;
    /* With no driver, the first fails. */
    cudaRuntimeGetVersion(&runtime);
    cublasGetProperty(0, &cublas);
    return handler != NULL && cublas > 0 && _Query_perf_frequency() > 0 ? &registry : NULL;
}

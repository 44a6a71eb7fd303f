#include "load/cuda-notice.h"

#include "ggml-backend.h"
#include "src/llama-impl.h"

namespace expert_cache {

void warn_of_missing_cuda() {
#ifdef EXPERT_CACHE_BUILT_WITH_CUDA
    ggml_backend_reg_t cuda  = ggml_backend_reg_by_name("CUDA");
    const char *       cause = nullptr;
    if (cuda == nullptr) {
        cause =
            "the CUDA back end did not load; check the NVIDIA driver, and that no file beside this program is missing";
    } else if (ggml_backend_reg_dev_count(cuda) == 0) {
        cause = "CUDA finds no device; check nvidia-smi, the driver's version and CUDA_VISIBLE_DEVICES";
    }
    if (cause != nullptr) {
        LLAMA_LOG_WARN("this is a CUDA build, but it is NOT using a GPU: %s\n", cause);
    }
#endif
}

}  // namespace expert_cache

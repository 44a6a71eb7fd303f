#include "load/accelerators.h"

#include "ggml-backend.h"
#include "ggml-cpp.h"

#include <stdexcept>
#include <string>

namespace expert_cache {
namespace {

constexpr int64_t tokens_in_long_batch = 8192;

bool would_take(ggml_backend_dev_t device, ggml_tensor * experts) {
    const ggml_init_params params = { 3 * ggml_tensor_overhead(), nullptr, true };
    const ggml_context_ptr owner(ggml_init(params));
    ggml_context *         context = owner.get();

    ggml_tensor * inputs  = ggml_new_tensor_3d(context, GGML_TYPE_F32, experts->ne[0], 1, tokens_in_long_batch);
    ggml_tensor * routes  = ggml_new_tensor_2d(context, GGML_TYPE_I32, 1, tokens_in_long_batch);
    ggml_tensor * product = ggml_mul_mat_id(context, experts, inputs, routes);
    return ggml_backend_dev_supports_buft(device, ggml_backend_buffer_get_type(experts->buffer)) &&
           ggml_backend_dev_supports_op(device, product);
}

}  // namespace

void refuse_accelerators(const std::vector<ggml_tensor *> & experts) {
    for (size_t index = 0; index < ggml_backend_dev_count(); ++index) {
        ggml_backend_dev_t device = ggml_backend_dev_get(index);
        if (ggml_backend_dev_type(device) != GGML_BACKEND_DEVICE_TYPE_ACCEL) {
            continue;
        }
        for (ggml_tensor * tensor : experts) {
            if (would_take(device, tensor)) {
                throw std::runtime_error(std::string("expert cache: the back end ") + ggml_backend_dev_name(device) +
                                         " would compute this model's experts without the cache: use a build that "
                                         "does not have it");
            }
        }
    }
}

}  // namespace expert_cache

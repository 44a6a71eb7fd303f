// The buffer that cached experts are in. It has addresses but no memory, so code that reads them without asking the
// cache faults at once.
#pragma once

#include "ggml-backend.h"

namespace expert_cache {

ggml_backend_buffer_type_t buffer_type();

}  // namespace expert_cache

#pragma once

namespace expert_cache {

// ggml passes over a back end that fails to load, and says nothing. In a CUDA build, this warns if that has happened.
void warn_of_missing_cuda();

}  // namespace expert_cache

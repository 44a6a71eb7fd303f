// A graph's input, kept small. Attention masks are nearly all of it, and they are long runs of one value.
#pragma once

#include "engine.h"

#include <cstddef>
#include <cstdint>
#include <vector>

namespace expert_cache {

class packed_bytes {
  public:
    packed_bytes(const void * bytes, size_t count);

    void unpack(void * bytes) const;

    // Has a worker unpack it, so that only the runs cross the network. False if the tensor is on none.
    bool unpack_on_worker(ggml_tensor * tensor) const;

    // The memory that it takes.
    size_t size() const { return runs.size() * sizeof(expert_engine_run) + rest.size(); }

  private:
    using run = expert_engine_run;

    std::vector<run>  runs;
    std::vector<char> rest;  // what follows the runs, as it was
};

}  // namespace expert_cache

// A graph's input, kept small. Attention masks are nearly all of it, and they are long runs of one value.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace expert_cache {

class packed_bytes {
  public:
    packed_bytes(const void * bytes, size_t count);

    void unpack(void * bytes) const;

    // The memory that it takes.
    size_t size() const { return runs.size() * sizeof(run) + rest.size(); }

  private:
    struct run {
        uint32_t word;
        uint32_t repeats;
    };

    std::vector<run>  runs;
    std::vector<char> rest;  // what follows the runs, as it was
};

}  // namespace expert_cache

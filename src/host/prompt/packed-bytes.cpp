#include "prompt/packed-bytes.h"

#include "link/remote.h"

#include <algorithm>
#include <cstring>

namespace expert_cache {

packed_bytes::packed_bytes(const void * bytes, size_t count) {
    const char * next      = static_cast<const char *>(bytes);
    const char * end       = next + count;
    // Past this many runs, packing would cost more than it saves.
    const size_t most_runs = count / sizeof(run) / 2;
    while (end - next >= ptrdiff_t(sizeof(uint32_t)) && runs.size() < most_runs) {
        uint32_t word = 0;
        std::memcpy(&word, next, sizeof(word));
        next += sizeof(word);
        const bool is_repeat = !runs.empty() && runs.back().word == word && runs.back().repeats < UINT32_MAX;
        if (is_repeat) {
            ++runs.back().repeats;
        } else {
            runs.push_back({ word, 1 });
        }
    }
    runs.shrink_to_fit();
    rest.assign(next, end);
}

void packed_bytes::unpack(void * bytes) const {
    char * next = static_cast<char *>(bytes);
    for (const run repeated : runs) {
        for (uint32_t i = 0; i < repeated.repeats; ++i) {
            std::memcpy(next, &repeated.word, sizeof(repeated.word));
            next += sizeof(repeated.word);
        }
    }
    std::copy(rest.begin(), rest.end(), next);
}

bool packed_bytes::unpack_on_worker(ggml_tensor * tensor) const {
    if (!expert_engine_fill_on_worker(address_of(tensor), tensor, runs.data(), runs.size())) {
        return false;
    }
    ggml_backend_tensor_set(tensor, rest.data(), ggml_nbytes(tensor) - rest.size(), rest.size());
    return true;
}

}  // namespace expert_cache

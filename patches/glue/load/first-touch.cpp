#include "load/first-touch.h"

#include "base/library.h"

#include <algorithm>

namespace expert_cache {

void first_touch::expect(uint64_t compute_bytes, uint32_t tokens_in_full_batch, uint64_t encoder_bytes) {
    bytes_per_token         = compute_bytes / std::max(tokens_in_full_batch, 1u);
    untouched_encoder_bytes = encoder_bytes;
}

void first_touch::before_batch(uint32_t tokens) {
    const uint32_t most_so_far = most_tokens;
    if (tokens > most_so_far) {
        most_tokens = tokens;
        make_room(bytes_per_token * (tokens - most_so_far));
    }
}

void first_touch::before_encoding() {
    const uint64_t bytes = untouched_encoder_bytes.exchange(0);
    make_room(bytes);
}

}  // namespace expert_cache

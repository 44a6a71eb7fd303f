#include "load/first-touch.h"

#include "base/library.h"
#include "base/settings.h"

#include <algorithm>

namespace expert_cache {

void first_touch::expect(uint64_t compute_bytes, uint32_t tokens_in_full_batch, uint64_t encoder_bytes) {
    bytes_per_token         = compute_bytes / std::max(tokens_in_full_batch, 1u);
    untouched_encoder_bytes = encoder_bytes;
}

uint64_t first_touch::untouched_for(uint32_t tokens) const {
    const uint32_t most_so_far = most_tokens;
    return tokens > most_so_far ? bytes_per_token * (tokens - most_so_far) : 0;
}

void first_touch::before_batch(uint32_t tokens) {
    const uint64_t bytes = untouched_for(tokens);
    most_tokens          = std::max<uint32_t>(most_tokens, tokens);
    if (options().is_elastic()) {
        make_room(bytes);
    }
}

void first_touch::before_encoding() {
    const uint64_t bytes = untouched_encoder_bytes.exchange(0);
    if (options().is_elastic()) {
        make_room(bytes);
    }
}

}  // namespace expert_cache

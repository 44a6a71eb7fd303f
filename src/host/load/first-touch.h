// An elastic arena grows into buffers that have been reserved and not yet touched, as the OS counts them as free. Many
// threads then touch them at once, so room is made just before they do.
#pragma once

#include <atomic>
#include <cstdint>

namespace expert_cache {

class first_touch {
  public:
    // Before any graph runs.
    void expect(uint64_t compute_bytes, uint32_t tokens_in_full_batch, uint64_t encoder_bytes);

    // A batch touches the compute buffers in proportion to its tokens.
    uint64_t untouched_for(uint32_t tokens) const;
    void     before_batch(uint32_t tokens);
    void     before_encoding();

  private:
    uint64_t              bytes_per_token = 0;
    std::atomic<uint32_t> most_tokens{ 0 };
    std::atomic<uint64_t> untouched_encoder_bytes{ 0 };
};

}  // namespace expert_cache

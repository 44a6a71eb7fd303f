// One sequence's part of a context's memory, passed in pieces so that it never needs a whole copy.
#pragma once

#include "llama.h"
#include "store/byte-streams.h"

namespace expert_cache {

LLAMA_API void write_sequence(llama_context * ctx, llama_seq_id sequence, byte_sink & sink);

// The sequence must be empty. If this throws, it must be emptied again.
// `needs_masked_cells` is for a caller that will cut the sequence back without asking how far its window reaches.
LLAMA_API void read_sequence(llama_context *     ctx,
                             llama_seq_id        sequence,
                             const byte_source & source,
                             bool                needs_masked_cells);

}  // namespace expert_cache

#include "server/slot-state.h"

#include "speculative.h"
#include "store/sequence-state.h"
#include "tools/server/server-slot-sched.h"

#include <algorithm>
#include <stdexcept>

namespace expert_cache {
namespace {

// How many tokens a request must share to carry on from a memory that starts at `pos_min`.
llama_pos tokens_needed(llama_pos pos_min, int32_t window) {
    return window > 0 ? pos_min + window - 1 : pos_min + 1;
}

template <typename buffer> void write_buffer(byte_sink & sink, const buffer & bytes) {
    sink.write_number<uint64_t>(bytes.size());
    sink.write(bytes.data(), bytes.size());
}

template <typename buffer> void read_buffer(const byte_source & source, buffer & bytes) {
    bytes.resize(source.read_number<uint64_t>());
    source.read(bytes.data(), bytes.size());
}

void skip_buffer(const byte_source & source) {
    source.skip(source.read_number<uint64_t>());
}

void write_checkpoint(byte_sink & sink, const common_prompt_checkpoint & checkpoint) {
    sink.write_number<int64_t>(checkpoint.n_tokens);
    sink.write_number<int32_t>(checkpoint.pos_min);
    sink.write_number<int32_t>(checkpoint.pos_max);
    write_buffer(sink, checkpoint.data_tgt);
    write_buffer(sink, checkpoint.data_dft);
    write_buffer(sink, checkpoint.data_spec);
}

void read_checkpoint(const byte_source & source, server_prompt & prompt, const restore_limits & limits) {
    const auto checkpoint = std::make_shared<common_prompt_checkpoint>();
    checkpoint->n_tokens  = source.read_number<int64_t>();
    checkpoint->pos_min   = source.read_number<int32_t>();
    checkpoint->pos_max   = source.read_number<int32_t>();

    // The server would drop it at once, so it must not take the place of one that is of use.
    const bool is_past_shared_tokens = size_t(checkpoint->pos_max) > limits.shared_tokens;
    if (is_past_shared_tokens || limits.checkpoints == 0) {
        skip_buffer(source);
        skip_buffer(source);
        skip_buffer(source);
        return;
    }
    if (prompt.checkpoints.size() == limits.checkpoints) {
        prompt.checkpoints.pop_front();
    }
    const uint64_t bytes         = source.read_number<uint64_t>();
    const int64_t  tokens_before = prompt.checkpoints.empty() ? 0 : prompt.checkpoints.back()->n_tokens;
    if (!limits.make_room(bytes, std::max<int64_t>(checkpoint->n_tokens - tokens_before, 1))) {
        source.skip(bytes);
        skip_buffer(source);
        skip_buffer(source);
        return;
    }
    checkpoint->data_tgt.resize(bytes);
    source.read(checkpoint->data_tgt.data(), bytes);
    read_buffer(source, checkpoint->data_dft);
    read_buffer(source, checkpoint->data_spec);
    prompt.checkpoints.push_back(checkpoint);
}

void clear(const slot_state_parts & slot) {
    common_memory memory;
    memory.init(slot.target, slot.draft);
    memory.seq_rm(slot.id, -1, -1);
    slot.prompt.clear();
}

void read_into_empty_slot(const slot_state_parts &         slot,
                          const std::vector<llama_token> & tokens,
                          const restore_limits &           limits,
                          const byte_source &              source) {
    read_sequence(slot.target, slot.id, source, limits.needs_masked_cells);
    read_sequence(slot.draft, slot.id, source, limits.needs_masked_cells);
    std::vector<uint8_t> drafter_state;
    read_buffer(source, drafter_state);
    const uint64_t checkpoints = source.read_number<uint64_t>();
    for (uint64_t index = 0; index < checkpoints; ++index) {
        read_checkpoint(source, slot.prompt, limits);
    }

    const llama_pos last = llama_memory_seq_pos_max(llama_get_memory(slot.target), slot.id);
    if (size_t(last + 1) != tokens.size()) {
        throw std::runtime_error("its state does not match its tokens");
    }
    if (!drafter_state.empty()) {
        common_speculative_set_state(slot.drafter, slot.id, drafter_state);
    }
    slot.prompt.tokens.insert(tokens);
}

}  // namespace

std::vector<uint32_t> spans_of(const slot_state_parts & slot, int32_t window) {
    const llama_pos pos_min = llama_memory_seq_pos_min(llama_get_memory(slot.target), slot.id);
    if (pos_min < 0) {
        return {};
    }
    std::vector<uint32_t> spans;
    spans.push_back(tokens_needed(pos_min, window));
    spans.push_back(slot.prompt.n_tokens());
    for (const auto & checkpoint : slot.prompt.checkpoints) {
        const llama_pos for_window = checkpoint->pos_min == 0 ? 0 : tokens_needed(checkpoint->pos_min, window);
        const llama_pos resumes_at = std::max(checkpoint->pos_min + 1, checkpoint->pos_max);
        spans.push_back(std::max(for_window, checkpoint->pos_max));
        spans.push_back(std::min<int64_t>(resumes_at, checkpoint->n_tokens));
    }
    return spans;
}

void write_slot(const slot_state_parts & slot, byte_sink & sink) {
    write_sequence(slot.target, slot.id, sink);
    write_sequence(slot.draft, slot.id, sink);
    std::vector<uint8_t> drafter_state;
    common_speculative_get_state(slot.drafter, slot.id, drafter_state);
    write_buffer(sink, drafter_state);
    sink.write_number<uint64_t>(slot.prompt.checkpoints.size());
    for (const auto & checkpoint : slot.prompt.checkpoints) {
        write_checkpoint(sink, *checkpoint);
    }
}

void read_slot(const slot_state_parts &         slot,
               const std::vector<llama_token> & tokens,
               const restore_limits &           limits,
               const byte_source &              source) {
    clear(slot);
    try {
        read_into_empty_slot(slot, tokens, limits, source);
    } catch (...) {
        clear(slot);
        throw;
    }
}

}  // namespace expert_cache

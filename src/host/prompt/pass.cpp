#include "prompt/pass.h"

#include "base/logging.h"
#include "src/llama-impl.h"

#include <algorithm>
#include <cinttypes>

namespace expert_cache {
namespace {

expert_arena_pass_size grown_by(expert_arena_pass_size size, const micro_batch & batch) {
    size.size = sizeof(size);
    size.batches += 1;
    size.tokens += batch.tokens;
    size.carry_bytes += batch.carry_bytes();
    size.record_bytes += batch.record_bytes();
    size.uploads_experts |= !batch.uploads().empty();
    return size;
}

uint32_t judge(const expert_arena_pass_size & size) {
    return expert_engine_judge_pass(&size);
}

}  // namespace

uint32_t judge_pair(const micro_batch & batch) {
    return judge(grown_by(grown_by({}, batch), batch));
}

uint32_t pass::most_tokens_in_a_batch() const {
    uint32_t most = 0;
    for (const member & each : members) {
        most = std::max(most, each.batch->tokens);
    }
    return most;
}

bool pass::can_add(const micro_batch & batch) const {
    if (!batch.has_same_cuts(*members.front().batch)) {
        return false;
    }
    for (const auto & [tensor, use] : batch.state()) {
        const auto known = state.find(tensor);
        if (known != state.end() && known->second.merged_with(use).depends_on_order()) {
            return false;
        }
    }
    return judge(grown_by(size, batch)) != EXPERT_ARENA_PASS_TOO_LARGE;
}

bool pass::has_room_for(uint64_t more_tokens) const {
    const auto scaled = [&](uint64_t amount) {
        return amount * (size.tokens + more_tokens) / size.tokens;
    };
    expert_arena_pass_size grown = size;
    grown.batches                = scaled(size.batches);
    grown.tokens                 = scaled(size.tokens);
    grown.carry_bytes            = scaled(size.carry_bytes);
    grown.record_bytes           = scaled(size.record_bytes);
    return judge(grown) != EXPERT_ARENA_PASS_TOO_LARGE;
}

void pass::add(std::unique_ptr<micro_batch> batch) {
    for (const auto & [tensor, use] : batch->state()) {
        state_use & known = state.try_emplace(tensor, use).first->second;
        known             = known.merged_with(use);
    }
    const size_t carry_start = size.carry_bytes;
    size                     = grown_by(size, *batch);
    members.push_back({ std::move(batch), carry_start, {} });
}

void pass::add_read(const state_read & read, std::shared_ptr<void> owner) {
    members.back().reads.push_back(read);
    if (read_owners.empty() || read_owners.back() != owner) {
        read_owners.push_back(std::move(owner));
    }
}

ggml_status pass::compute(session & experts, const pass_observer & observer) {
    // An elastic arena may have shrunk since it was asked.
    const bool has_carry = members.size() > 1 && expert_engine_begin_pass(experts.stream, &size);
    if (!has_carry) {
        return compute_by_batch(experts, observer);
    }
    log_info(format("one pass for %" PRIu64 " tokens in %zu micro-batches, which carry %.1f MiB", size.tokens,
                    members.size(), size.carry_bytes / 1048576.0));
    std::vector<expert_upload> uploads;
    for (const member & each : members) {
        const std::vector<expert_upload> its_uploads = each.batch->uploads();
        uploads.insert(uploads.end(), its_uploads.begin(), its_uploads.end());
    }
    staged.stage(uploads, size.carry_bytes);
    return compute_by_layer(experts, observer);
}

ggml_status pass::compute_by_layer(session & experts, const pass_observer & observer) {
    for (size_t segment = 0; segment < members.front().batch->segment_count(); ++segment) {
        for (member & next : members) {
            next.batch->resume(segment, experts, staged, next.carry_start);
            const ggml_status status = compute_segment(next, segment, experts, observer);
            if (status != GGML_STATUS_SUCCESS) {
                return status;
            }
            next.batch->suspend(segment, experts, staged, next.carry_start);
        }
    }
    return GGML_STATUS_SUCCESS;
}

ggml_status pass::compute_by_batch(session & experts, const pass_observer & observer) {
    for (member & next : members) {
        next.batch->restore_all_inputs();
        for (size_t segment = 0; segment < next.batch->segment_count(); ++segment) {
            const ggml_status status = compute_segment(next, segment, experts, observer);
            if (status != GGML_STATUS_SUCCESS) {
                return status;
            }
        }
    }
    return GGML_STATUS_SUCCESS;
}

ggml_status pass::compute_segment(member & next, size_t segment, session & experts, const pass_observer & observer) {
    if (experts.has_failed()) {
        return GGML_STATUS_FAILED;
    }
    const bool is_wanted = observer(double(token_segments_done) / (size.tokens * next.batch->segment_count()));
    if (!is_wanted) {
        return GGML_STATUS_ABORTED;
    }
    const uint32_t    turns_left = &members.back() - &next + 1;
    const ggml_status status     = next.batch->compute(segment, experts, staged, turns_left);
    token_segments_done += next.batch->tokens;

    // Only one segment writes a cache, so it now holds what stock's would after this micro-batch.
    for (const state_read & read : next.reads) {
        const auto   use         = state.find(root_of(read.tensor));
        const size_t its_segment = use == state.end() ? 0 : use->second.first_segment;
        if (its_segment == segment) {
            ggml_backend_tensor_get(read.tensor, read.destination, read.offset, read.bytes);
        }
    }
    return status;
}

}  // namespace expert_cache

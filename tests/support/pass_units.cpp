// The parts of one pass that need no model: packing a graph's inputs, and finding what its segments carry.
#include "ggml-cpu.h"
#include "prompt/liveness.h"
#include "prompt/packed-bytes.h"

#include <random>
#include <string>

using namespace expert_cache;

namespace {

void packing_loses_nothing() {
    std::mt19937 random(1);
    for (int trial = 0; trial < 2000; ++trial) {
        const size_t length  = random() % 300;
        const size_t longest = 1 + random() % 60;
        std::string  bytes;
        while (bytes.size() < length) {
            bytes.append(1 + random() % longest, char(random() % 3));
        }
        const packed_bytes packed(bytes.data(), bytes.size());
        std::string        unpacked(bytes.size() + 1, 'x');
        packed.unpack(unpacked.data());
        GGML_ASSERT(unpacked == bytes + 'x' && packed.size() <= 2 * bytes.size());
    }
    const std::string mask(1 << 20, 0);
    GGML_ASSERT(packed_bytes(mask.data(), mask.size()).size() < 100);
}

std::string names_of(const std::vector<carried_tensor> & carried) {
    std::string names;
    for (const carried_tensor & each : carried) {
        names += each.tensor->name + std::to_string(each.offset);
    }
    return names;
}

// Each of the nodes a to d is a segment.
void segments_carry_what_later_ones_read() {
    const ggml_context_ptr owner(ggml_init({ 1 << 20, nullptr, true }));
    ggml_context *         ctx = owner.get();

    ggml_tensor * input = ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 8);
    ggml_set_input(input);
    ggml_tensor * a = ggml_set_name(ggml_scale(ctx, input, 2), "a");
    ggml_tensor * b = ggml_set_name(ggml_scale(ctx, a, 2), "b");
    ggml_tensor * c = ggml_set_name(ggml_add(ctx, b, a), "c");
    ggml_tensor * d = ggml_set_name(ggml_add(ctx, c, input), "d");

    ggml_cgraph * graph = ggml_new_graph(ctx);
    ggml_build_forward_expand(graph, d);
    const ggml_backend_ptr       cpu(ggml_backend_cpu_init());
    ggml_backend_t               backend = cpu.get();
    const ggml_backend_sched_ptr scheduler(ggml_backend_sched_new(&backend, nullptr, 1, 64, false, false));
    GGML_ASSERT(ggml_backend_sched_alloc_graph(scheduler.get(), graph));

    std::vector<segment> segments;
    for (int node = 0; node < 4; ++node) {
        segments.push_back({ node, { { backend, { node, node + 1 }, {} } } });
    }
    const recorded_graph recorded(scheduler.get());
    const liveness       found = find_liveness(recorded, segments);

    std::string plan;
    for (const segment_transfers & each : found.transfers) {
        plan += std::to_string(each.inputs.size()) + " <" + names_of(each.loads) + " >" + names_of(each.stores) + "; ";
    }
    GGML_ASSERT(plan == "1 < >a0; 0 <a0 >b32; 0 <a0b32 >c0; 1 <c0 >; " && found.carry_bytes == 64);
}

}  // namespace

int main() {
    packing_loses_nothing();
    segments_carry_what_later_ones_read();
}

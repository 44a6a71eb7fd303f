#include "compute/active-session.h"

namespace expert_cache {
namespace {

// Gives no experts, so that ops write zeros.
struct empty_stream final : expert_stream {
    bool begin(uint32_t, uint32_t, const ggml_tensor *, const void *) override { return false; }

    bool next_wave(wave &) override { return false; }

    const void * wait(const expert_arena_lease &, uint32_t) override { return nullptr; }

    void multiply(const expert_arena_product &) override {}

    void forecast(const ggml_tensor *) override {}

    void computed() override {}
};

struct graph_state {
    bool         is_in_graph = false;
    session *    experts     = nullptr;
    empty_stream no_experts;
};

// Thread-local: ggml gives an op only its tensors, which all of a model's contexts share.
thread_local graph_state graph;

}  // namespace

void enter_graph(session * experts) {
    graph.is_in_graph = true;
    graph.experts     = experts;
}

void leave_graph() {
    graph.is_in_graph = false;
    graph.experts     = nullptr;
}

session * active_session() {
    if (!graph.is_in_graph) {
        GGML_ABORT("cached experts can only be used to decode: run this tool without --expert-cache");
    }
    return graph.experts;
}

expert_stream & active_stream() {
    if (session * experts = active_session()) {
        return *experts;
    }
    return graph.no_experts;
}

}  // namespace expert_cache

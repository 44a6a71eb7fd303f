// One graph's computation: its session, and how a failure gets from a compute thread to the user.

#include "compute/session.h"

#include "device/link.h"
#include "hooks/call-sites.h"
#include "load/model-cache.h"
#include "src/llama-impl.h"

namespace expert_cache {
namespace {

// Gives no experts, so that ops write zeros.
struct empty_stream final : stream {
    bool begin(uint32_t, uint32_t, const ggml_tensor *, const void *) override { return false; }

    bool next_wave(wave &) override { return false; }

    const void * wait(const expert_arena_lease &, uint32_t) override { return nullptr; }

    void multiply(const expert_arena_product &) override {}

    void forecast(const ggml_tensor *) override {}

    void computed() override {}
};

empty_stream no_experts;

thread_local stream * this_threads_stream = nullptr;
thread_local bool     rehearsing          = false;

std::mutex  failure_mutex;
std::string failure;
bool        any_failure = false;

void record_failure(const char * cause) {
    LLAMA_LOG_ERROR("expert cache: %s\n", cause);
    std::lock_guard<std::mutex> lock(failure_mutex);
    failure     = cause;
    any_failure = true;
}

}  // namespace

rehearsal_scope::rehearsal_scope() {
    rehearsing = true;
}

rehearsal_scope::~rehearsal_scope() {
    rehearsing = false;
}

std::string last_failure() {
    std::lock_guard<std::mutex> lock(failure_mutex);
    return failure.empty() ? "" : " Expert cache: " + failure;
}

bool has_lost_device() {
    const char * loss = device_loss();
    if (loss != nullptr && last_failure().find(loss) == std::string::npos) {
        record_failure(format("stage device, cause: %s", loss).c_str());
    }
    return loss != nullptr;
}

bool has_failed() {
    has_lost_device();
    std::lock_guard<std::mutex> lock(failure_mutex);
    return any_failure;
}

step::step(const llama_model & model, bool generates_every_token) :
    cache(model_cache::of(model)),
    generated(generates_every_token) {
    if (!cache) {
        return;
    }
    this_threads_stream = &no_experts;
    if (rehearsing) {
        return;
    }
    try {
        current              = cache->take_session();
        current->kernel_mode = kernel_mode();
        this_threads_stream  = current.get();
        std::lock_guard<std::mutex> lock(failure_mutex);
        failure.clear();
    } catch (const std::exception & error) {
        record_failure(error.what());
    }
}

step::~step() {
    finish();
}

bool step::can_run() const {
    // Reading a mapped table past the end of a truncated file would kill the process.
    if (cache && cache->table_bytes != 0 && expert_arena_model_check(cache->files) != EXPERT_ARENA_OK) {
        record_failure(format("stage lookup, cause: %s", expert_arena_last_error()).c_str());
        return false;
    }
    return true;
}

bool step::finish() {
    this_threads_stream = nullptr;
    if (!current) {
        return !cache || rehearsing;
    }
    const bool is_whole = current->end_step(generated);
    cache->return_session(std::move(current));
    return is_whole && !has_lost_device();
}

session * session::active() {
    return &current() == &no_experts ? nullptr : static_cast<session *>(this_threads_stream);
}

stream & session::current() {
    if (this_threads_stream == nullptr) {
        GGML_ABORT("cached experts can only be used to decode: run this tool without --expert-cache");
    }
    return *this_threads_stream;
}

session::session(const model_cache & owner, const expert_arena * lender) : arena(lender), cache(owner) {
    check(expert_arena_session_new(arena, &handle));
}

session::~session() {
    expert_arena_session_free(handle);
}

bool session::succeeded(expert_arena_status status) {
    if (status != EXPERT_ARENA_OK && !has_failed.exchange(true)) {
        record_failure(expert_arena_last_error());
    }
    return !has_failed;
}

bool session::begin(uint32_t layer, uint32_t parts, const ggml_tensor * routing, const void * ids) {
    return begin_past(nullptr, layer, parts, routing, ids);
}

bool session::begin_past(expert_arena_tier * tier,
                         uint32_t            layer,
                         uint32_t            parts,
                         const ggml_tensor * routing,
                         const void *        ids) {
    if (has_failed) {
        return false;
    }
    parts_wanted = parts;
    if (routing == routed_by && layer == routed_layer && (parts & parts_done) == 0 &&
        slots_lent.empty() == (tier == nullptr)) {
        parts_done |= parts;
        return true;
    }
    routed_by    = routing;
    routed_layer = layer;
    parts_done   = parts;
    packed_ids.clear();
    for (int64_t token = 0; token < routing->ne[1]; ++token) {
        for (int64_t rank = 0; rank < routing->ne[0]; ++rank) {
            packed_ids.push_back(*reinterpret_cast<const int32_t *>(static_cast<const char *>(ids) +
                                                                    token * routing->nb[1] + rank * routing->nb[0]));
        }
    }
    if (tier == nullptr) {
        slots_lent.clear();
        return succeeded(expert_arena_route(handle, layer, packed_ids.data(), routing->ne[1], routing->ne[0]));
    }
    tier_used = tier;
    slots_lent.assign(cache.layers[layer].experts, -1);
    return succeeded(expert_arena_tier_lend(tier, handle, layer, packed_ids.data(), routing->ne[1], routing->ne[0],
                                            slots_lent.data()));
}

bool session::place(expert_arena_tier *          tier,
                    uint32_t                     layer,
                    const std::vector<int32_t> & ids,
                    uint32_t                     top_k,
                    int32_t *                    slots) {
    tier_used = tier;
    routed_by = nullptr;
    return !has_failed &&
           succeeded(expert_arena_tier_place(tier, handle, layer, ids.data(), ids.size() / top_k, top_k, slots));
}

bool session::next_wave(wave & next) {
    return !has_failed &&
           succeeded(expert_arena_wave(handle, parts_wanted, &next.leases, &next.count, &next.remaining));
}

const void * session::wait(const expert_arena_lease & lease, uint32_t part) {
    const void * bytes = nullptr;
    return !has_failed && succeeded(expert_arena_wait(arena, &lease, part, &bytes)) ? bytes : nullptr;
}

void session::multiply(const expert_arena_product & product) {
    succeeded(expert_arena_multiply(&product));
}

void session::forecast(const ggml_tensor * input) {
    const int64_t tokens      = input->ne[2];
    const bool    is_first_op = parts_done == parts_wanted;
    // A prompt's last layer is computed only for the tokens that have outputs.
    const bool    is_wasted   = tokens > longest_decode_batch && routed_layer + 2 == cache.layers.size();
    if (is_first_op && !is_wasted && input->type == GGML_TYPE_F32 && input->nb[2] >= input->ne[0] * sizeof(float)) {
        succeeded(expert_arena_forecast(handle, static_cast<const float *>(input->data), tokens, input->ne[0],
                                        input->nb[2] / sizeof(float)));
    }
}

void session::computed() {
    expert_arena_computed(handle);
}

bool session::end_step(bool generated) {
    if (tier_used != nullptr) {
        succeeded(expert_arena_tier_end_step(tier_used));
    }
    expert_arena_end_step(handle, generated && !has_failed);
    tier_used = nullptr;
    routed_by = nullptr;
    return !has_failed.exchange(false);
}

}  // namespace expert_cache

#include "store/prompt-store.h"

#include "base/library.h"
#include "base/logging.h"
#include "src/llama-impl.h"

namespace expert_cache {
namespace {

// The library has ended a save, and has counted it.
struct save_ended {
    bool is_for_want_of_time;
};

// Ends the transfer however the scope is left.
struct transfer_scope {
    expert_arena_prompts * handle;

    ~transfer_scope() {
        uint32_t is_whole = 0;
        expert_arena_prompts_end(handle, &is_whole);
    }
};

expert_arena_prompt describe(const prompt_outline & outline) {
    // The library takes no null pointer, even for no tokens.
    static constexpr int32_t no_token = 0;

    expert_arena_prompt prompt = {};
    prompt.size                = sizeof(prompt);
    prompt.setting             = outline.setting.c_str();
    prompt.tokens              = outline.tokens.empty() ? &no_token : outline.tokens.data();
    prompt.token_count         = outline.tokens.size();
    prompt.spans               = outline.spans.data();
    prompt.span_count          = outline.spans.size() / 2;
    prompt.opening_tokens      = outline.opening;
    return prompt;
}

void check_save(expert_arena_status status) {
    if (status == EXPERT_ARENA_BUSY || status == EXPERT_ARENA_STALLED) {
        throw save_ended{ true };
    }
    // The writer has logged the cause.
    if (status == EXPERT_ARENA_IO) {
        throw save_ended{ false };
    }
    check(status);
}

bool begin_save(expert_arena_prompts * handle,
                const prompt_outline & outline,
                uint64_t               state_bytes,
                const save_occasion &  occasion) {
    const expert_arena_prompt prompt    = describe(outline);
    const expert_arena_prompt request   = describe(occasion.request != nullptr ? *occasion.request : outline);
    uint32_t                  is_wanted = 0;
    check_save(expert_arena_prompts_save(handle, &prompt, state_bytes, occasion.kind, &request, &is_wanted));
    return is_wanted != 0;
}

void write_all(expert_arena_prompts * handle, const uint8_t * bytes, size_t count, const save_occasion & occasion) {
    while (count != 0) {
        size_t taken = 0;
        check_save(expert_arena_prompts_write(handle, bytes, count, &taken));
        bytes += taken;
        count -= taken;
        if (count != 0 && occasion.has_other_work && occasion.has_other_work()) {
            throw save_ended{ true };
        }
    }
}

}  // namespace

prompt_store::prompt_store(const std::vector<std::string> & paths) {
    std::vector<const char *> names;
    for (const std::string & path : paths) {
        names.push_back(path.c_str());
    }
    check(expert_engine_open_prompts(names.data(), names.size(), &handle));
}

prompt_store::~prompt_store() {
    expert_arena_prompts_free(handle);
}

bool prompt_store::save(const prompt_outline & prompt, const save_occasion & occasion, const state_writer & write) {
    const transfer_scope transfer{ handle };
    try {
        byte_sink counter;
        write(counter);
        if (begin_save(handle, prompt, counter.total, occasion)) {
            byte_sink sink;
            sink.take = [&](const void * bytes, size_t count) {
                write_all(handle, static_cast<const uint8_t *>(bytes), count, occasion);
            };
            write(sink);
        }
    } catch (const save_ended & ended) {
        return !ended.is_for_want_of_time;
    } catch (const std::exception & error) {
        log_warning(format("a prompt of %zu tokens is not kept: %s", prompt.tokens.size(), error.what()));
    }
    return true;
}

void prompt_store::look_ahead(const prompt_outline & request, const prompt_outline & held, bool are_others_running) {
    const expert_arena_prompt wanted  = describe(request);
    const expert_arena_prompt present = describe(held);
    // restore() meets any failure again, and logs it.
    expert_arena_prompts_look_ahead(handle, &wanted, &present, are_others_running);
}

bool prompt_store::await_lookup(uint32_t milliseconds) {
    uint32_t is_ready = 1;
    expert_arena_prompts_await(handle, milliseconds, &is_ready);
    return is_ready != 0;
}

void prompt_store::stop_looking() {
    expert_arena_prompts_look_ahead(handle, nullptr, nullptr, 0);
}

std::string prompt_store::erase(const prompt_outline & prompt) {
    const expert_arena_prompt described = describe(prompt);
    return objection_in(expert_arena_prompts_erase(handle, &described));
}

void prompt_store::restore(const prompt_outline & request, const prompt_outline & held, const state_reader & read) {
    const transfer_scope transfer{ handle };
    try {
        const expert_arena_prompt wanted  = describe(request);
        const expert_arena_prompt present = describe(held);
        const int32_t *           tokens  = nullptr;
        size_t                    count   = 0;
        check(expert_arena_prompts_find(handle, &wanted, &present, &tokens, &count));
        if (count == 0) {
            return;
        }
        byte_source source;
        source.fill = [&](void * bytes, size_t size) {
            check(expert_arena_prompts_read(handle, static_cast<uint8_t *>(bytes), size));
        };
        read(std::vector<int32_t>(tokens, tokens + count), source);
        log_info(format("restored a prompt of %zu tokens", count));
    } catch (const std::exception & error) {
        log_warning(format("a stored prompt is not used: %s", error.what()));
    }
}

}  // namespace expert_cache

// The library's store of prompts, with exceptions and streams of bytes.
#pragma once

#include "expert_arena.h"
#include "llama.h"
#include "store/byte-streams.h"

#include <string>
#include <vector>

namespace expert_cache {

// As expert_arena_prompt.
struct prompt_outline {
    std::string           setting;
    std::vector<int32_t>  tokens;
    std::vector<uint32_t> spans;
    size_t                opening = 0;
};

struct save_occasion {
    uint32_t               kind    = EXPERT_ARENA_WHILE_IDLE;
    const prompt_outline * request = nullptr;

    // Asked while the disk is behind.
    std::function<bool()> has_other_work;
};

class LLAMA_API prompt_store {
  public:
    using state_writer = std::function<void(byte_sink &)>;
    using state_reader = std::function<void(const std::vector<int32_t> & tokens, const byte_source &)>;

    // In the directory that the flags name. `paths` are the files that a state depends on. Throws on failure.
    explicit prompt_store(const std::vector<std::string> & paths);
    prompt_store(const prompt_store &) = delete;
    ~prompt_store();

    // Returns false if it is worth trying again at a quieter time. A failure is logged.
    bool save(const prompt_outline & prompt, const save_occasion & occasion, const state_writer & write);

    // Starts to find and read what restore() would, in the background.
    void look_ahead(const prompt_outline & request, const prompt_outline & held, bool are_others_running);

    // Returns whether that has ended.
    bool await_lookup(uint32_t milliseconds);

    void stop_looking();

    // Returns why the prompt's conversation is still on disk, or "".
    std::string erase(const prompt_outline & prompt);

    // Calls `read` if an entry spares `request` well more than `held` does. A failure is logged.
    void restore(const prompt_outline & request, const prompt_outline & held, const state_reader & read);

  private:
    expert_arena_prompts * handle = nullptr;
};

}  // namespace expert_cache

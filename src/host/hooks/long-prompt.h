// What a server calls so that one pass can span the batches and checkpoints of a prompt. It must make such batches one
// straight after another, on one thread, and start no other task between them.
#pragma once

#include "llama.h"

#include <atomic>
#include <functional>
#include <memory>

namespace expert_cache {

struct prompt_owner;

// A batch that holds one task's prompt, and nothing else.
struct lone_batch {
    int                            task          = -1;  // -1 for any other batch
    llama_seq_id                   sequence      = -1;
    bool                           has_more_text = false;
    uint64_t                       tokens_left   = 0;
    float *                        hidden_states = nullptr;  // where the batch's go, if not to the context
    std::function<void(llama_pos)> on_progress;              // is given the position that the work done amounts to
};

class LLAMA_API long_prompt {
  public:
    long_prompt();
    ~long_prompt();

    // Around llama_process(). end_batch() takes its result, and returns the one to use: 2 after a cancel.
    void    begin_batch(lone_batch batch);
    int32_t end_batch(int32_t result);

    // Whether the last batch has yet to be computed.
    bool is_deferred() const;

    // After a cancel. What the sequence has from here on is garbage.
    llama_pos first_lost_position() const;

    // True once for each batch that must be followed by the next.
    bool take_next_batch();

    // After the last batch. Returns the sequence whose tokens were left uncomputed, or -1.
    llama_seq_id abandon();

    // Around the saving of a checkpoint, which is then whole only once the pass has run.
    void begin_checkpoint(std::shared_ptr<void> checkpoint);
    void end_checkpoint();

    // These are for any thread.
    void cancel(int task);
    void cancel_all();
    void note_waiting_task();

    // While a pass reports its own progress: the position that its work amounts to. Else -1.
    llama_pos reported_position = -1;

  private:
    const std::unique_ptr<prompt_owner> owner;
    std::atomic<int>                    current_task{ -1 };
    std::atomic<bool>                   is_stopping{ false };
    std::atomic<bool>                   has_waiting_task{ false };
    llama_seq_id                        sequence         = -1;
    bool                                needs_next_batch = false;
    bool                                has_more_text    = false;
    uint32_t                            cancels_in_a_row = 0;
    int64_t                             last_report_ms   = 0;
};

}  // namespace expert_cache

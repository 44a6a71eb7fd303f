#include "store/sequence-state.h"

#include "hooks/cell-places.h"
#include "hooks/failures.h"
#include "src/llama-context.h"
#include "src/llama-io.h"
#include "src/llama-memory.h"

#include <algorithm>
#include <stdexcept>

namespace expert_cache {
namespace {

constexpr size_t piece_bytes = 1 << 20;

class state_writer final : public llama_io_write_i {
  public:
    explicit state_writer(byte_sink & target) : sink(target) {}

    void write(const void * bytes, size_t count) override { sink.write(bytes, count); }

    void write_tensor(ggml_tensor * tensor, size_t offset, size_t count) override {
        if (!sink.take) {
            sink.write(nullptr, count);
            return;
        }
        for (size_t done = 0; done < count; done += piece.size()) {
            piece.resize(std::min(piece_bytes, count - done));
            ggml_backend_tensor_get(tensor, piece.data(), offset + done, piece.size());
            if (has_lost_device()) {
                throw std::runtime_error("the device that held the state has gone");
            }
            sink.write(piece.data(), piece.size());
        }
    }

    size_t n_bytes() override { return sink.total; }

  private:
    byte_sink &          sink;
    std::vector<uint8_t> piece;
};

class state_reader final : public llama_io_read_i {
  public:
    explicit state_reader(const byte_source & origin) : source(origin) {}

    void read(void * bytes, size_t count) override {
        source.read(bytes, count);
        total += count;
    }

    void read_tensor(ggml_tensor * tensor, size_t offset, size_t count) override {
        for (size_t done = 0; done < count; done += piece.size()) {
            piece.resize(std::min(piece_bytes, count - done));
            read(piece.data(), piece.size());
            ggml_backend_tensor_set(tensor, piece.data(), offset + done, piece.size());
        }
    }

    size_t n_bytes() override { return total; }

  private:
    const byte_source &  source;
    size_t               total = 0;
    std::vector<uint8_t> piece;
};

// The sliding window again, with every cell where it lies.
void write_window(llama_context * ctx, llama_seq_id sequence, byte_sink & sink) {
    if (llama_model_n_swa(llama_get_model(ctx)) == 0) {
        return;
    }
    const cell_places_scope places;
    state_writer            writer(sink);
    ctx->get_memory()->state_write(writer, sequence, LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY);
}

void read_window(llama_context * ctx, llama_seq_id sequence, const byte_source & source) {
    const cell_places_scope places;
    state_reader            reader(source);
    ctx->get_memory()->state_read(reader, sequence, LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY);
}

bool shares_cells(llama_context * ctx, llama_seq_id sequence) {
    if (!ctx->get_cparams().kv_unified) {
        return false;
    }
    for (llama_seq_id other = 0; other < llama_seq_id(ctx->n_seq_max()); ++other) {
        if (other != sequence && ctx->get_memory()->seq_pos_max(other) >= 0) {
            return true;
        }
    }
    return false;
}

}  // namespace

void write_sequence(llama_context * ctx, llama_seq_id sequence, byte_sink & sink) {
    if (ctx == nullptr || ctx->get_memory() == nullptr) {
        return;
    }
    ctx->synchronize();
    state_writer writer(sink);
    ctx->get_memory()->state_write(writer, sequence, LLAMA_STATE_SEQ_FLAGS_NONE);

    byte_sink window_size;
    write_window(ctx, sequence, window_size);
    sink.write_number<uint64_t>(window_size.total);
    write_window(ctx, sequence, sink);
}

void read_sequence(llama_context * ctx, llama_seq_id sequence, const byte_source & source, bool needs_masked_cells) {
    if (ctx == nullptr || ctx->get_memory() == nullptr) {
        return;
    }
    ctx->synchronize();
    state_reader reader(source);
    ctx->get_memory()->state_read(reader, sequence, LLAMA_STATE_SEQ_FLAGS_NONE);

    const uint64_t window_bytes = source.read_number<uint64_t>();
    // A sequence that was alone has spread over all of the window's cells, and would not fit beside another.
    const bool     is_wanted    = needs_masked_cells || !shares_cells(ctx, sequence);
    if (window_bytes != 0 && is_wanted) {
        read_window(ctx, sequence, source);
    } else {
        source.skip(window_bytes);
    }
}

}  // namespace expert_cache

#include "load/buffer.h"

#include "compute/session.h"
#include "load/model-cache.h"

#ifdef _WIN32
#    ifndef NOMINMAX
#        define NOMINMAX
#    endif
#    include <windows.h>
#else
#    include <sys/mman.h>
#endif

namespace expert_cache {
namespace {

constexpr size_t tensor_alignment = 64;

struct forbidden_buffer final : tensor_source {
    size_t                       bytes;
    void *                       base;
    std::shared_ptr<model_cache> cache;

#ifdef _WIN32
    explicit forbidden_buffer(size_t size) :
        bytes(size),
        base(VirtualAlloc(nullptr, size, MEM_RESERVE, PAGE_NOACCESS)) {}

    ~forbidden_buffer() { VirtualFree(base, 0, MEM_RELEASE); }
#else
    explicit forbidden_buffer(size_t size) :
        bytes(size),
        base(mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0)) {
        base = base == MAP_FAILED ? nullptr : base;
    }

    ~forbidden_buffer() {
        if (base != nullptr) {
            munmap(base, bytes);
        }
    }
#endif

    place locate(const ggml_tensor * weights) const override { return cache->locate(weights); }

    stream & current_stream() const override { return session::current(); }
};

forbidden_buffer * context_of(ggml_backend_buffer_t buffer) {
    return static_cast<forbidden_buffer *>(static_cast<tensor_source *>(buffer->context));
}

// The tensors overlap, and the buffer's size is zero: it takes no memory, so --fit and --mlock must see none.
ggml_backend_buffer_t allocate(ggml_backend_buffer_type_t type, ggml_tensor ** tensors, int count) {
    size_t largest = 0;
    for (int i = 0; i < count; ++i) {
        largest = std::max(largest, ggml_nbytes(tensors[i]));
    }
    auto context = std::make_unique<forbidden_buffer>(largest + count * tensor_alignment);
    if (context->base == nullptr) {
        return nullptr;
    }
    char * const base = static_cast<char *>(context->base);

    ggml_backend_buffer_i methods = {};
    methods.free_buffer           = [](ggml_backend_buffer_t buffer) {
        delete context_of(buffer);
    };
    methods.get_tensor = [](ggml_backend_buffer_t, const ggml_tensor * tensor, void *, size_t, size_t) {
        GGML_ABORT("%s is in the expert cache, which this tool cannot use: run it without --expert-cache",
                   tensor->name);
    };
    ggml_backend_buffer_t buffer =
        ggml_backend_buffer_init(type, methods, static_cast<tensor_source *>(context.release()), 0);
    for (int i = 0; i < count; ++i) {
        tensors[i]->buffer = buffer;
        tensors[i]->data   = base + i * tensor_alignment;
    }
    return buffer;
}

ggml_backend_buffer_type make_buffer_type() {
    ggml_backend_buffer_type type = {};
    type.iface.get_name           = [](ggml_backend_buffer_type_t) {
        return buffer_type_name;
    };
    type.iface.alloc_buffer = [](ggml_backend_buffer_type_t, size_t) -> ggml_backend_buffer_t {
        return nullptr;
    };
    type.iface.alloc_buffer_n = allocate;
    type.iface.get_alignment  = [](ggml_backend_buffer_type_t) {
        return tensor_alignment;
    };
    type.iface.get_alloc_size_n = [](ggml_backend_buffer_type_t, ggml_tensor **, int) {
        return size_t(0);
    };
    type.iface.is_host = [](ggml_backend_buffer_type_t) {
        return true;
    };
    return type;
}

}  // namespace

ggml_backend_buffer_type_t buffer_type() {
    static ggml_backend_buffer_type type = make_buffer_type();
    return &type;
}

void bind_buffer(ggml_backend_buffer_t buffer, std::shared_ptr<model_cache> cache) {
    context_of(buffer)->cache = std::move(cache);
}

ggml_backend_buffer_type_t plain_buffer_type(ggml_backend_buffer_type_t type) {
    return type == buffer_type() ? ggml_backend_cpu_buffer_type() : type;
}

}  // namespace expert_cache

#include "load/buffer.h"

#include "ggml/src/ggml-backend-impl.h"

#include <algorithm>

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

#ifdef _WIN32
void * reserve_addresses(size_t bytes) {
    return VirtualAlloc(nullptr, bytes, MEM_RESERVE, PAGE_NOACCESS);
}

void release_addresses(void * base, size_t) {
    VirtualFree(base, 0, MEM_RELEASE);
}
#else
void * reserve_addresses(size_t bytes) {
    void * base = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0);
    return base == MAP_FAILED ? nullptr : base;
}

void release_addresses(void * base, size_t bytes) {
    munmap(base, bytes);
}
#endif

struct buffer_context {
    void * const base;
    const size_t bytes;

    buffer_context(void * reserved, size_t size) : base(reserved), bytes(size) {}

    ~buffer_context() { release_addresses(base, bytes); }
};

void free_buffer(ggml_backend_buffer_t buffer) {
    delete static_cast<buffer_context *>(buffer->context);
}

[[noreturn]] void refuse_read(ggml_backend_buffer_t, const ggml_tensor * tensor, void *, size_t, size_t) {
    GGML_ABORT("%s is in the expert cache, which this tool cannot use: run it without --expert-cache", tensor->name);
}

// The tensors overlap, to save address space. The buffer's size is zero, since --fit and --mlock must see no memory.
ggml_backend_buffer_t allocate(ggml_backend_buffer_type_t type, ggml_tensor ** tensors, int count) {
    size_t largest = 0;
    for (int i = 0; i < count; ++i) {
        largest = std::max(largest, ggml_nbytes(tensors[i]));
    }
    const size_t bytes = largest + count * tensor_alignment;
    char * const base  = static_cast<char *>(reserve_addresses(bytes));
    if (base == nullptr) {
        return nullptr;
    }

    ggml_backend_buffer_i methods = {};
    methods.free_buffer           = free_buffer;
    methods.get_tensor            = refuse_read;

    buffer_context *      context = new buffer_context(base, bytes);
    ggml_backend_buffer_t buffer  = ggml_backend_buffer_init(type, methods, context, 0);
    for (int i = 0; i < count; ++i) {
        tensors[i]->buffer = buffer;
        tensors[i]->data   = base + i * tensor_alignment;
    }
    return buffer;
}

ggml_backend_buffer_type make_buffer_type() {
    ggml_backend_buffer_type type = {};
    type.iface.get_name           = [](ggml_backend_buffer_type_t) {
        return "ExpertCache";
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
    // Global: ggml knows a buffer type by its address.
    static ggml_backend_buffer_type type = make_buffer_type();
    return &type;
}

}  // namespace expert_cache

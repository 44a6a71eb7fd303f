// A program that embeds the patched llama.cpp, and has two models or two contexts at once. It takes a scenario's name,
// then llama.cpp's flags. Each line of its output is a name, and a hash of some logits or a word for what happened.

#include "arg.h"
#include "common.h"
#include "llama-cpp.h"

#include <cstdio>
#include <functional>
#include <string_view>

namespace {

// A prompt, then one token as decode.
void print_logits(const char * name, llama_context * ctx) {
    llama_memory_clear(llama_get_memory(ctx), true);
    for (const llama_tokens & input : { llama_tokens(40, 5), llama_tokens(1, 7) }) {
        common_batch  batch  = common_batch_get_one(ctx, input);
        const int32_t status = llama_process(ctx, LLAMA_PROCESS_TYPE_DECODE, batch.get());
        if (status != 0) {
            printf("%s failed\n", name);
            return;
        }
    }
    const size_t tokens = llama_vocab_n_tokens(llama_model_get_vocab(llama_get_model(ctx)));
    const char * logits = reinterpret_cast<const char *>(llama_get_logits_ith(ctx, -1));
    printf("%s %zx\n", name, std::hash<std::string_view>{}({ logits, tokens * sizeof(float) }));
}

void two_models(common_params & params) {
    common_init_result_ptr first  = common_init_from_params(params);
    common_init_result_ptr second = common_init_from_params(params);
    printf("second %s\n", second->model() == nullptr ? "refused" : "loaded");
    print_logits("first", first->context());

    first.reset();
    second.reset();
    const common_init_result_ptr third = common_init_from_params(params);
    print_logits("third", third->context());
}

// Both extra contexts exist before either is used, and neither is started by a tool.
void two_contexts(common_params & params) {
    const common_init_result_ptr loaded = common_init_from_params(params);
    const llama_context_params   shape  = common_context_params_to_llama(params);

    const llama_context_ptr first(llama_init_from_model(loaded->model(), shape));
    llama_context_ptr       second(llama_init_from_model(loaded->model(), shape));
    print_logits("first", first.get());
    print_logits("second", second.get());
    second.reset();
    print_logits("first-again", first.get());
}

}  // namespace

int main(int argc, char ** argv) {
    common_params params;
    // The scenario stands where the parser expects the program's name.
    if (argc < 2 || !common_params_parse(argc - 1, argv + 1, params, LLAMA_EXAMPLE_COMMON)) {
        return 2;
    }
    llama_backend_init();
    if (std::string_view(argv[1]) == "models") {
        two_models(params);
    } else {
        two_contexts(params);
    }
    return 0;
}

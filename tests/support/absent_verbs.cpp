// The verbs of upstream's `llama` whose libraries the tests do not build.

int llama_completion(int, char **) {
    return 1;
}

int llama_batched_bench(int, char **) {
    return 1;
}

int llama_fit_params(int, char **) {
    return 1;
}

int llama_download(int, char **) {
    return 1;
}

const char * LICENSES[] = { nullptr };

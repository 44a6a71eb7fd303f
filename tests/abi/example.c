/* Uses the cache with no llama.cpp: writes a toy model, then serves 200 tokens from a third of its size. */
#include "expert_arena.h"

#include <stdio.h>
#include <stdlib.h>

enum { LAYERS = 3, EXPERTS = 16, TOP_K = 2, PARTS = 2, PART_BYTES = 10000, HEADER_BYTES = 96, TOKENS = 200 };

static void check(expert_arena_status status) {
    if (status != EXPERT_ARENA_OK) {
        fprintf(stderr, "error %d: %s\n", (int)status, expert_arena_last_error());
        exit(1);
    }
}

/* Every byte of a part has this value. */
static unsigned char fill(uint32_t layer, uint32_t part, uint32_t expert) {
    return (unsigned char)(1 + (layer * PARTS + part) * EXPERTS + expert);
}

static expert_arena_model *make_model(const char *path) {
    static expert_arena_part parts[LAYERS][PARTS];
    static expert_arena_layer layers[LAYERS];
    FILE *file = fopen(path, "wb");
    if (file == NULL || fseek(file, HEADER_BYTES, SEEK_SET) != 0) {
        perror(path);
        exit(1);
    }
    for (uint32_t layer = 0; layer < LAYERS; layer++) {
        for (uint32_t part = 0; part < PARTS; part++) {
            parts[layer][part] = (expert_arena_part){
                .size = sizeof(expert_arena_part), .offset = (uint64_t)ftell(file), .stride = PART_BYTES, .bytes = PART_BYTES};
            for (uint32_t byte = 0; byte < EXPERTS * PART_BYTES; byte++) {
                fputc(fill(layer, part, byte / PART_BYTES), file);
            }
        }
        layers[layer] = (expert_arena_layer){.size = sizeof(expert_arena_layer), .block = layer, .experts = EXPERTS,
                                             .top_k = TOP_K, .parts = parts[layer], .part_count = PARTS};
    }
    fclose(file);

    expert_arena_model_spec spec = {.size = sizeof spec, .paths = &path, .path_count = 1, .layers = layers, .layer_count = LAYERS};
    expert_arena_model *model;
    check(expert_arena_model_open(&spec, &model));
    return model;
}

/* A real host would multiply here. Returns the number of experts used. */
static size_t use_part(expert_arena *arena, expert_arena_session *session, uint32_t part) {
    size_t used = 0, count, remaining;
    do {
        const expert_arena_lease *leases;
        check(expert_arena_wave(session, 1u << part, &leases, &count, &remaining));
        for (size_t i = 0; i < count; i++, used++) {
            const void *bytes;
            check(expert_arena_wait(arena, &leases[i], part, &bytes));
            for (size_t byte = 0; byte < PART_BYTES; byte++) {
                if (((const unsigned char *)bytes)[byte] != fill(leases[i].layer, part, leases[i].expert)) {
                    fputs("wrong bytes\n", stderr);
                    exit(1);
                }
            }
        }
    } while (remaining > 0);
    return used;
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fputs("usage: example SCRATCH_FILE\n", stderr);
        return 2;
    }
    check(expert_arena_check_abi(EXPERT_ARENA_ABI_VERSION));
    expert_arena_model *model = make_model(argv[1]);
    uint64_t smallest, full;
    check(expert_arena_model_budgets(model, &smallest, &full));

    expert_arena_config config = {.size = sizeof config, .budget_bytes = full / 3};
    expert_arena *arena;
    expert_arena_session *session;
    check(expert_arena_new(model, &config, &arena));
    check(expert_arena_session_new(arena, &session));

    size_t used = 0;
    for (int token = 0; token < TOKENS; token++) {
        for (uint32_t layer = 0; layer < LAYERS; layer++) {
            const int32_t ids[TOP_K] = {token % 2, 2 + token % (EXPERTS - 2)};
            check(expert_arena_route(session, layer, ids, 1, TOP_K));
            for (uint32_t part = 0; part < PARTS; part++) {
                used += use_part(arena, session, part);
            }
        }
        check(expert_arena_end_step(session, 1));
    }

    const char *report;
    check(expert_arena_report(arena, EXPERT_ARENA_REPORT_ROUTES, &report));
    printf("%lu parts checked\n%s", (unsigned long)used, report);
    check(expert_arena_session_free(session));
    check(expert_arena_free(arena));
    check(expert_arena_model_free(model));
    return 0;
}

/* A prompt and decode at Qwen3-30B-A3B's sizes, on the clock of stand_in_cuda.c. The library's own work is real. The
 * calls around it follow the patched host's, and stand in for its graphs.
 *
 * usage: simulated_link SCRATCH_FILE ROUTES LAYERS PIN_L2
 * ROUTES has 32-bit ids, by token, layer and rank.
 */
#include "cuda_device.h"

#include <string.h>

enum { EXPERTS = 128, TOP_K = 8, PARTS = 3, PART_BYTES = 884736, MOST_LAYERS = 48, TOKENS = 1024, MICRO_BATCH = 512 };
/* Banks 0 to 2 are L1's. */
enum { FIRST_COPY = PARTS };

static const struct stand_in_clock COSTS = {.link_bytes_per_second = 25e9, .call_seconds = 3e-6, .copy_seconds = 2e-6};
/* For one layer. With every expert on the device, they would give 5,000 tokens a second in a prompt, and 150 in decode. */
static const double MICRO_BATCH_SECONDS = MICRO_BATCH / 5000.0 / MOST_LAYERS, TOKEN_SECONDS = 1 / 150.0 / MOST_LAYERS;

static uint32_t layers;
static int32_t routes[TOKENS][MOST_LAYERS][TOP_K];
static struct device device;
static expert_arena *arena;
static expert_arena_session *session;
static expert_arena_tier *tier;
static expert_engine_gatherer *gatherer;

static double counter(const char *group, const char *name) {
    const char *stats;
    check(expert_arena_report(arena, EXPERT_ARENA_REPORT_JSON, &stats));
    return strtod(strchr(strstr(strstr(stats, group), name), ':') + 1, NULL);
}

/* Every layer has the same bytes of the file. */
static void open_arena(const char *path) {
    static char expert[PARTS * PART_BYTES] = {1};
    FILE *file = fopen(path, "wb");
    for (int number = 0; number < EXPERTS; number++) {
        fwrite(expert, sizeof expert, 1, file);
    }
    fclose(file);
    expert_arena_part parts[PARTS];
    expert_arena_layer shapes[MOST_LAYERS];
    for (uint32_t part = 0; part < PARTS; part++) {
        parts[part] = (expert_arena_part){sizeof *parts, 0, (uint64_t)part * EXPERTS * PART_BYTES, PART_BYTES, PART_BYTES};
    }
    for (uint32_t layer = 0; layer < layers; layer++) {
        shapes[layer] = (expert_arena_layer){sizeof *shapes, layer, EXPERTS, TOP_K, parts, PARTS};
    }
    const expert_arena_model_spec spec = {sizeof spec, &path, 1, shapes, layers, NULL, NULL, 0};
    const expert_arena_config config = {.size = sizeof config, .flags = EXPERT_ARENA_ELASTIC};
    expert_arena_model *model;
    check(expert_arena_model_open(&spec, &model));
    check(expert_arena_new(model, &config, &arena));
    check(expert_arena_session_new(arena, &session));
}

static void open_l1_and_gatherer(bool pins_l2) {
    uint32_t numbers[MOST_LAYERS], slots;
    for (uint32_t layer = 0; layer < layers; layer++) {
        numbers[layer] = layer;
    }
    const expert_arena_schema schema = {sizeof schema, 0, 0, TOP_K, layers * EXPERTS, PARTS * PART_BYTES, numbers, layers, 0, 0};
    const expert_arena_tier_config config = {.size = sizeof config, .flags = pins_l2 ? 0 : EXPERT_ARENA_NO_PINNED_L2, .k = layers * EXPERTS / 4};
    uint64_t ring_bytes;
    check(expert_arena_tier_plan(&config, &schema, 1, &slots, &ring_bytes));
    for (uint32_t bank = 0; bank < FIRST_COPY + 2 * PARTS; bank++) {
        allocate(&device, bank, (size_t)(bank < FIRST_COPY ? slots : EXPERTS) * PART_BYTES);
    }
    const expert_arena_device described = describe(&device);
    check(expert_arena_tier_new(arena, &config, &schema, 1, &described, 1, &tier));
    check(expert_engine_gatherer_new(arena, &described, pins_l2, &gatherer));
}

static void report(const char *what, double started, double uploaded_bytes, double compute, int count) {
    printf("%s %g %g %g\n", what, (stand_in_now() - started) / count, uploaded_bytes / COSTS.link_bytes_per_second / count, compute / count);
}

/* The ids come back from the device before each layer's experts. */
static void decode(const char *what, int first, int end) {
    const double uploaded = counter("\"l1\"", "bytes_uploaded"), started = stand_in_now();
    for (int token = first; token < end; token++) {
        for (uint32_t layer = 0; layer < layers; layer++) {
            int32_t slots[EXPERTS] = {0};
            stand_in_compute(device.compute, 0);
            finish_compute(&device);
            check(expert_arena_tier_place(tier, session, layer, routes[token][layer], 1, TOP_K, slots));
            stand_in_compute(device.compute, 0);
            stand_in_compute(device.compute, TOKEN_SECONDS);
        }
        check(expert_arena_tier_end_step(tier));
        check(expert_arena_end_step(session, 1));
    }
    finish_compute(&device);
    report(what, started, counter("\"l1\"", "bytes_uploaded") - uploaded, TOKEN_SECONDS * layers * (end - first), end - first);
}

/* As the host does, it leaves out the experts that the pass has routed before, and copies L1's within the device. */
static void gather_and_compute(uint32_t layer, int first_token, bool *was_routed, expert_engine_target *targets) {
    int32_t ids[MICRO_BATCH * TOP_K], slots[EXPERTS];
    for (int use = 0; use < MICRO_BATCH * TOP_K; use++) {
        const int32_t expert = routes[(first_token + use / TOP_K) % TOKENS][layer][use % TOP_K];
        ids[use] = was_routed[expert] ? -1 : expert;
        was_routed[expert] = true;
    }
    memset(slots, -1, sizeof slots);
    stand_in_compute(device.compute, 0);
    finish_compute(&device);
    check(expert_arena_tier_lend(tier, session, layer, ids, MICRO_BATCH, TOP_K, slots));
    for (uint32_t part = 0; part < PARTS; part++) {
        for (int expert = 0; expert < EXPERTS; expert++) {
            if (slots[expert] >= 0) {
                stand_in_compute(device.compute, COSTS.copy_seconds);
                targets[part].has_expert[expert] = true;
            }
        }
        check(expert_engine_gather_routed(gatherer, session, &targets[part]));
        stand_in_compute(device.compute, MICRO_BATCH_SECONDS / PARTS);
    }
}

static void prompt(const char *what, uint32_t micro_batches, bool uploads_ahead) {
    bool has_expert[MOST_LAYERS][PARTS][EXPERTS] = {0};
    expert_engine_target targets[MOST_LAYERS][PARTS];
    for (uint32_t index = 0; index < layers * PARTS; index++) {
        const uint32_t layer = index / PARTS, part = index % PARTS;
        targets[layer][part] = (expert_engine_target){part, FIRST_COPY + layer % 2 * PARTS + part, has_expert[layer][part], EXPERTS};
    }
    const double uploaded = counter("gathered", "bytes_uploaded"), started = stand_in_now();
    check(expert_arena_begin_pass(session, 1));
    for (uint32_t layer = 0; layer < layers; layer++) {
        bool was_routed[EXPERTS] = {0};
        for (uint32_t turn = 0; turn < micro_batches; turn++) {
            gather_and_compute(layer, turn * MICRO_BATCH, was_routed, targets[layer]);
            if (uploads_ahead && layer + 1 < layers) {
                check(expert_engine_gather_ahead(gatherer, layer + 1, targets[layer + 1], PARTS, micro_batches - turn));
            }
            finish_compute(&device);
        }
    }
    check(expert_engine_gatherer_end_step(gatherer));
    check(expert_arena_tier_end_step(tier));
    check(expert_arena_end_step(session, 0));
    report(what, started, counter("gathered", "bytes_uploaded") - uploaded, MICRO_BATCH_SECONDS * layers * micro_batches, 1);
}

/* Uploads are what is timed, so every expert is read first. */
static void fill_l2(void) {
    int32_t ids[EXPERTS];
    for (int expert = 0; expert < EXPERTS; expert++) {
        ids[expert] = expert;
    }
    for (uint32_t layer = 0; layer < layers; layer++) {
        const expert_arena_lease *leases;
        const void *bytes;
        size_t count, remaining;
        check(expert_arena_route(session, layer, ids, EXPERTS / TOP_K, TOP_K));
        check(expert_arena_wave(session, (1 << PARTS) - 1, &leases, &count, &remaining));
        for (size_t index = 0; index < count * PARTS; index++) {
            check(expert_arena_wait(arena, &leases[index / PARTS], index % PARTS, &bytes));
        }
    }
    check(expert_arena_end_step(session, 0));
}

int main(int argc, char **argv) {
    if (argc != 5 || fread(routes, sizeof routes, 1, fopen(argv[2], "rb")) != 1) {
        return 2;
    }
    layers = atoi(argv[3]);
    cuInit(0);
    stand_in_start_clock(COSTS);
    open_device(&device, 0);
    open_arena(argv[1]);
    open_l1_and_gatherer(atoi(argv[4]));
    fill_l2();
    decode("token:first", 0, TOKENS / 2);
    decode("token:later", TOKENS / 2, TOKENS);
    prompt("prompt:1024", 2, true);
    prompt("prompt:2048", 4, true);
    prompt("prompt:4096", 8, true);
    prompt("prompt:2048,one_buffer", 4, false);
    return 0;
}

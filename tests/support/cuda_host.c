/* Drives the library's CUDA code as llama.cpp does, on two devices of stand_in_cuda.c. Its compute only checks that a
 * slot has the right bytes at the moment that it runs.
 *
 * usage: cuda_host SCRATCH_FILE ARENA_FLAGS TIER_FLAGS L2_PERCENT
 */
#include "cuda_device.h"

#include <string.h>
#include <unistd.h>

enum { DEVICES = 2, LAYERS = 4, EXPERTS = 12, TOP_K = 2, PARTS = 2, PART_BYTES = 9000, TOKENS = 80 };
/* As CUDA's quantised kernels read past a row that is no multiple of 512 wide, such as one of 704. */
enum { OVERREAD_BYTES = 512, MICRO_BATCHES = 3 };
enum { ROLLED_LAYERS = 3, IMAGE_BYTES = 8192 };

struct expectation {
    const unsigned char *memory;
    size_t bytes;
    unsigned char value;
};

static size_t reads, wrong_reads;

static void read_slot(void *argument) {
    struct expectation *expected = argument;
    int is_wrong = 0;
    for (size_t byte = 0; byte < expected->bytes; byte++) {
        is_wrong |= expected->memory[byte] != expected->value;
    }
    reads++;
    wrong_reads += is_wrong;
    free(expected);
}

static void queue_compute(struct device *device, uint32_t bank, size_t slot, size_t bytes, unsigned char value) {
    struct expectation *expected = malloc(sizeof *expected);
    *expected = (struct expectation){(unsigned char *)device->banks[bank] + slot * bytes, bytes, value};
    enter(device);
    cuLaunchHostFunc(device->compute, read_slot, expected);
    leave();
}

static unsigned char fill(uint32_t layer, uint32_t part, uint32_t expert) {
    return (unsigned char)(1 + (layer * PARTS + part) * EXPERTS + expert);
}

static void print_message(void *user, uint32_t level, const char *message) {
    (void)user;
    fprintf(stderr, "%s: %s\n", level == EXPERT_ARENA_LOG_WARNING ? "warning" : "info", message);
}

static expert_arena_model *make_model(const char *path) {
    expert_arena_part parts[LAYERS][PARTS];
    expert_arena_layer layers[LAYERS];
    FILE *file = fopen(path, "wb");
    for (uint32_t layer = 0; layer < LAYERS; layer++) {
        for (uint32_t part = 0; part < PARTS; part++) {
            parts[layer][part] = (expert_arena_part){sizeof(expert_arena_part), 0, ftell(file), PART_BYTES, PART_BYTES};
            for (uint32_t byte = 0; byte < EXPERTS * PART_BYTES; byte++) {
                fputc(fill(layer, part, byte / PART_BYTES), file);
            }
        }
        layers[layer] = (expert_arena_layer){sizeof(expert_arena_layer), layer, EXPERTS, TOP_K, parts[layer], PARTS};
    }
    fclose(file);
    expert_arena_model_spec spec = {sizeof spec, &path, 1, layers, LAYERS, print_message, NULL, 0};
    expert_arena_model *model;
    check(expert_arena_model_open(&spec, &model));
    return model;
}

static expert_arena_tier *make_tier(expert_arena *arena, struct device *devices, uint32_t flags) {
    static const uint32_t layers[LAYERS] = {0, 1, 2, 3};
    expert_arena_schema schemas[DEVICES];
    for (uint32_t number = 0; number < DEVICES; number++) {
        schemas[number] = (expert_arena_schema){
            sizeof(expert_arena_schema), number, number * PARTS, TOP_K, 2 * EXPERTS, PARTS * PART_BYTES, &layers[2 * number], 2, 0, 0};
    }
    const expert_arena_tier_config config = {.size = sizeof config, .flags = flags, .k = 10};
    uint32_t slots[DEVICES];
    uint64_t ring_bytes;
    check(expert_arena_tier_plan(&config, schemas, DEVICES, slots, &ring_bytes));
    for (uint32_t bank = 0; bank < DEVICES * PARTS; bank++) {
        allocate(&devices[bank / PARTS], bank, (slots[bank / PARTS] + 1) * PART_BYTES);
    }
    const expert_arena_device described[DEVICES] = {describe(&devices[0]), describe(&devices[1])};
    expert_arena_tier *tier;
    check(expert_arena_tier_new(arena, &config, schemas, DEVICES, described, DEVICES, &tier));
    return tier;
}

static void try_banks(expert_arena_tier *tier, struct device *devices) {
    static uint8_t parts[PARTS * PART_BYTES];
    for (uint32_t schema = 0; schema < DEVICES; schema++) {
        uint32_t slot;
        memset(parts, 200 + schema, sizeof parts);
        check(expert_arena_tier_trial(tier, schema, parts, sizeof parts, &slot));
        queue_compute(&devices[schema], schema * PARTS + 1, slot, PART_BYTES, 200 + schema);
        finish_compute(&devices[schema]);
    }
}

static void decode(expert_arena_tier *tier, expert_arena_session *session, struct device *devices) {
    for (uint32_t layer = 0; layer < LAYERS; layer++) {
        const int32_t ids[TOP_K] = {rand() % 3, 3 + rand() % (EXPERTS - 3)};
        int32_t slots[EXPERTS] = {0};
        check(expert_arena_tier_place(tier, session, layer, ids, 1, TOP_K, slots));
        for (uint32_t use = 0; use < TOP_K * PARTS; use++) {
            const uint32_t expert = ids[use / PARTS];
            const uint32_t part = use % PARTS;
            stand_in_check_read(devices[layer / 2].banks[layer / 2 * PARTS + part] + slots[expert] * PART_BYTES, PART_BYTES + OVERREAD_BYTES);
            queue_compute(&devices[layer / 2], layer / 2 * PARTS + part, slots[expert], PART_BYTES, fill(layer, part, expert));
        }
    }
    check(expert_arena_tier_end_step(tier));
    check(expert_arena_end_step(session, 1));
}

/* One pass, with two copies of each part that the layers take turns in. */
static void prompt(expert_engine_gatherer *gatherer, expert_arena_session *session, struct device *device) {
    bool has_expert[LAYERS][PARTS][EXPERTS] = {0};
    expert_engine_target targets[LAYERS][PARTS];
    for (uint32_t index = 0; index < LAYERS * PARTS; index++) {
        const uint32_t layer = index / PARTS, part = index % PARTS;
        targets[layer][part] = (expert_engine_target){part, layer % 2 * PARTS + part, has_expert[layer][part], EXPERTS};
    }
    for (uint32_t turn = 0; turn < LAYERS * MICRO_BATCHES; turn++) {
        const uint32_t layer = turn / MICRO_BATCHES;
        int32_t ids[4 * TOP_K];
        for (uint32_t use = 0; use < 4 * TOP_K; use++) {
            ids[use] = rand() % EXPERTS;
        }
        check(expert_arena_route(session, layer, ids, 4, TOP_K));
        for (uint32_t part = 0; part < PARTS; part++) {
            check(expert_engine_gather_routed(gatherer, session, &targets[layer][part]));
            for (uint32_t use = 0; use < 4 * TOP_K; use++) {
                queue_compute(device, targets[layer][part].bank, ids[use], PART_BYTES, fill(layer, part, ids[use]));
            }
        }
        if (layer + 1 < LAYERS) {
            check(expert_engine_gather_ahead(gatherer, layer + 1, targets[layer + 1], PARTS, MICRO_BATCHES - turn % MICRO_BATCHES));
        }
        finish_compute(device);
    }
    check(expert_engine_gatherer_end_step(gatherer));
    check(expert_arena_end_step(session, 0));
}

static void prompts(expert_arena *arena, expert_arena_session *session, bool pins_l2) {
    struct device device;
    open_device(&device, 0);
    for (uint32_t bank = 0; bank < 2 * PARTS; bank++) {
        allocate(&device, bank, EXPERTS * PART_BYTES);
    }
    const expert_arena_device described = describe(&device);
    expert_engine_gatherer *gatherer;
    check(expert_engine_gatherer_new(arena, &described, pins_l2, &gatherer));
    for (int number = 0; number < 6; number++) {
        prompt(gatherer, session, &device);
    }
    expert_engine_gatherer_free(gatherer);
    close_device(&device, 0);
}

static void roll(expert_arena *arena) {
    struct device device;
    open_device(&device, 1);
    allocate(&device, 0, IMAGE_BYTES);
    allocate(&device, 1, IMAGE_BYTES);
    expert_arena_rolled_layer layers[ROLLED_LAYERS];
    for (uint32_t index = 0; index < ROLLED_LAYERS; index++) {
        void *image = memset(aligned_alloc(4096, IMAGE_BYTES), index + 1, IMAGE_BYTES);
        layers[index] = (expert_arena_rolled_layer){sizeof(expert_arena_rolled_layer), index, image, IMAGE_BYTES};
    }
    const expert_arena_device described = describe(&device);
    expert_arena_roller *roller;
    check(expert_arena_roller_new(arena, &described, layers, ROLLED_LAYERS, &roller));
    for (uint32_t step = 0; step < TOKENS * ROLLED_LAYERS; step++) {
        const uint32_t index = step % ROLLED_LAYERS;
        check(expert_arena_roller_enter(roller, index));
        queue_compute(&device, index % 2, 0, IMAGE_BYTES, index + 1);
    }
    finish_compute(&device);
    check(expert_arena_roller_free(roller));
    close_device(&device, 1);
}

int main(int argc, char **argv) {
    if (argc != 5) {
        return 2;
    }
    cuInit(0);
    struct device devices[DEVICES];
    open_device(&devices[0], 0);
    open_device(&devices[1], 1);
    expert_arena_model *model = make_model(argv[1]);
    uint64_t smallest, full;
    check(expert_arena_model_budgets(model, &smallest, &full));
    const expert_arena_config config = {.size = sizeof config, .flags = atoi(argv[2]), .budget_bytes = full * atoi(argv[4]) / 100};
    expert_arena *arena;
    expert_arena_session *session;
    check(expert_arena_new(model, &config, &arena));
    check(expert_arena_session_new(arena, &session));

    expert_arena_tier *tier = make_tier(arena, devices, atoi(argv[3]));
    try_banks(tier, devices);
    decode(tier, session, devices);
    if (config.flags & EXPERT_ARENA_ELASTIC) {
        /* Nothing is pinned until the governor has seen the arena in use. */
        usleep(300000);
    }
    for (int token = 0; token < TOKENS; token++) {
        decode(tier, session, devices);
    }
    roll(arena);
    prompts(arena, session, (atoi(argv[3]) & EXPERT_ARENA_NO_PINNED_L2) == 0);
    const char *stats;
    check(expert_arena_report(arena, EXPERT_ARENA_REPORT_JSON, &stats));
    printf("bytes_ahead %llu\n", strtoull(strchr(strstr(stats, "bytes_uploaded_ahead"), ':') + 1, NULL, 10));
    check(expert_arena_tier_free(tier));
    for (int ordinal = 0; ordinal < DEVICES; ordinal++) {
        finish_compute(&devices[ordinal]);
        close_device(&devices[ordinal], ordinal);
    }
    stand_in_finish();
    printf("reads %zu\nwrong_reads %zu\n", reads, wrong_reads);
    return 0;
}

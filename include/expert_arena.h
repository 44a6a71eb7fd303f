/* expert-arena: a bounded cache of a mixture-of-experts model's experts.
 *
 * Describe where the experts lie (a model), give them memory (an arena), and ask for each layer's routed experts (a
 * session). tests/abi/example.c is a whole program.
 *
 * Errors     Functions return EXPERT_ARENA_OK or an error code, and then expert_arena_last_error() says why. Null,
 *            misaligned, stale and out-of-range arguments are errors. No call unwinds or aborts. After
 *            EXPERT_ARENA_PANIC, a handle whose state may be damaged fails every call but _free and reports.
 * Ownership  Each handle has one _free, which accepts NULL. A handle keeps alive what it was made from, so they can be
 *            freed in any order. Arguments are copied; nothing is kept but callbacks, user pointers and images.
 * Threads    A session, tier or roller takes one call at a time (else EXPERT_ARENA_BUSY). Everything else may be
 *            called from any thread at any time.
 * Structs    Set `size` to sizeof the struct and zero the rest: zero is always the default. Fields are only ever added
 *            at the end, so programs built against an older header keep working.
 * Text       Paths and messages are NUL-terminated. They are UTF-8, except that a Unix path may be any bytes.
 */
#ifndef EXPERT_ARENA_H
#define EXPERT_ARENA_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define EXPERT_ARENA_ABI_VERSION 4

#define EXPERT_ARENA_MAX_FILES 1024
#define EXPERT_ARENA_MAX_LAYERS 1024
#define EXPERT_ARENA_MAX_EXPERTS_PER_LAYER 16384
#define EXPERT_ARENA_MAX_EXPERTS 1048576
#define EXPERT_ARENA_MAX_PARTS 8
#define EXPERT_ARENA_MAX_PART_BYTES 2147483648
#define EXPERT_ARENA_MAX_BATCH_IDS 16777216
#define EXPERT_ARENA_MAX_SSD_DIRECTORIES 8

typedef int32_t expert_arena_status;
#define EXPERT_ARENA_OK 0
#define EXPERT_ARENA_INVALID_ARGUMENT 1
#define EXPERT_ARENA_LIMIT 2
#define EXPERT_ARENA_BUDGET_TOO_SMALL 3
#define EXPERT_ARENA_OUT_OF_MEMORY 4
#define EXPERT_ARENA_IO 5
#define EXPERT_ARENA_SOURCE_CHANGED 6
#define EXPERT_ARENA_STALLED 7
#define EXPERT_ARENA_STALE 8
#define EXPERT_ARENA_BUSY 9
#define EXPERT_ARENA_PANIC 10
#define EXPERT_ARENA_ABI_MISMATCH 11
#define EXPERT_ARENA_DEVICE 12

typedef struct expert_arena_model expert_arena_model;
typedef struct expert_arena expert_arena;
typedef struct expert_arena_session expert_arena_session;
typedef struct expert_arena_tier expert_arena_tier;
typedef struct expert_arena_roller expert_arena_roller;
typedef struct expert_arena_prompts expert_arena_prompts;

/* ---- The library ---- */

uint32_t expert_arena_abi_version(void);

/* Pass EXPERT_ARENA_ABI_VERSION before anything else. It fails if the library is older than the header. */
expert_arena_status expert_arena_check_abi(uint32_t header_version);

/* Identifies the sources that the library was built from. */
const char *expert_arena_build_id(void);

/* Why this thread's last failing call failed. Never NULL; valid until its next failing call. */
const char *expert_arena_last_error(void);

/* Since ABI 3. Succeeds if `bytes` can be taken at once. If they are not available, it takes memory slowly enough for
 * elastic arenas in other processes to give way, and lets go of it. It fails within a second of their having stopped. */
expert_arena_status expert_arena_make_room(uint64_t bytes);

/* Asks the OS for huge pages under the host's own memory, and never to page it out. Best called before it is filled.
 * Returns 1 if the memory is now locked, else 0. */
uint32_t expert_arena_keep_resident(const void *address, size_t bytes);

/* ---- The live page. Since ABI 3 ---- */

/* One HTML document, to be served as expert-cache/view. It fetches the JSON report from expert-cache, the map from
 * expert-cache/map, and llama.cpp's v1/models and v1/chat/completions. The text lasts. */
const char *expert_arena_view_page(void);

/* Its Content-Security-Policy. The text lasts. */
const char *expert_arena_view_security_policy(void);

/* ---- Values as people type them. Since ABI 3 ---- */

/* Reads 8G, 400MiB, 1.5g, 50%, all, auto, or a bare number of MiB. A percentage is of `whole` bytes, and auto gives 0.
 * `doubt` is set to NULL, or to a lasting text that says why the user may have meant something else. */
expert_arena_status expert_arena_parse_size(const char *typed, uint64_t whole, uint64_t *bytes, const char **doubt);

/* The whole for a percentage: the size of the disk that holds `directory`, which need not exist yet. For NULL, the
 * machine's RAM within any control-group limit. */
expert_arena_status expert_arena_capacity(const char *directory, uint64_t *bytes);

/* Reads a leading ~/ as the home directory. `path` is valid until this thread next calls this. */
expert_arena_status expert_arena_parse_path(const char *typed, const char **path);

/* ---- Models ---- */

/* One matrix of every expert in a layer. Expert e has `bytes` bytes at `offset + e * stride` in `paths[file]`. */
typedef struct expert_arena_part {
    uint32_t size;
    uint32_t file;
    uint64_t offset;
    uint64_t stride;
    uint64_t bytes;
} expert_arena_part;

/* Experts that are routed together. List parts in the order of use. */
typedef struct expert_arena_layer {
    uint32_t size;
    uint32_t block; /* the number that messages call the layer by */
    uint32_t experts;
    uint32_t top_k;
    const expert_arena_part *parts;
    size_t part_count;
} expert_arena_layer;

#define EXPERT_ARENA_LOG_INFO 0
#define EXPERT_ARENA_LOG_WARNING 1

/* Called from any thread, until the model and all made from it are freed. It must not call the library. */
typedef void (*expert_arena_log_fn)(void *user, uint32_t level, const char *message);

#define EXPERT_ARENA_ALLOW_HOLES 1 /* the files' holes are known to be real zeros */

typedef struct expert_arena_model_spec {
    uint32_t size;
    const char *const *paths;
    size_t path_count;
    const expert_arena_layer *layers; /* in the order that a token meets them */
    size_t layer_count;
    expert_arena_log_fn log;
    void *log_user;
    uint64_t flags; /* since ABI 4 */
} expert_arena_model_spec;

/* Opens the files for reading only, and checks the layers against them. It fails if the experts have holes, as an
 * unfinished download leaves. */
expert_arena_status expert_arena_model_open(const expert_arena_model_spec *spec, expert_arena_model **model);
expert_arena_status expert_arena_model_free(expert_arena_model *model);

/* Fails once a file has been written to. It is for a host that maps the files too, as reads of experts check themselves. */
expert_arena_status expert_arena_model_check(const expert_arena_model *model);

/* The least budget that works, and the one that holds every expert. */
expert_arena_status expert_arena_model_budgets(const expert_arena_model *model, uint64_t *smallest, uint64_t *full);

#define EXPERT_ARENA_SELECT_LOGIT 0
#define EXPERT_ARENA_SELECT_SIGMOID 1
#define EXPERT_ARENA_SELECT_SQRT_SOFTPLUS 2

/* An expert's score is selection(weights . input + bias) + selection_bias. All arrays but `weights` may be NULL. */
typedef struct expert_arena_router {
    uint32_t size;
    uint32_t selection;
    size_t width;
    const float *weights;        /* [experts][width] */
    const float *bias;           /* [experts] */
    const float *selection_bias; /* [experts] */
    const float *input_gains;    /* [width]: the gains of the norm that makes this layer's input */
} expert_arena_router;

/* Optional, once per layer, before sessions are made. It lets expert_arena_forecast() prefetch for this layer. */
expert_arena_status expert_arena_model_set_router(const expert_arena_model *model, uint32_t layer,
                                                  const expert_arena_router *router);

/* ---- Arenas ---- */

#define EXPERT_ARENA_POLICY_REUSE 0
#define EXPERT_ARENA_POLICY_LRU 1
#define EXPERT_ARENA_POLICY_LFU 2
#define EXPERT_ARENA_POLICY_SLFU 3
#define EXPERT_ARENA_POLICY_WTINYLFU 4

/* On failure, the message lists the names. */
expert_arena_status expert_arena_policy_from_name(const char *name, uint32_t *policy);

#define EXPERT_ARENA_NO_DEFERRED_WAIT 1 /* a wave returns only once it has been read, and nothing is prefetched */
#define EXPERT_ARENA_NO_PREFETCH 2
#define EXPERT_ARENA_WARM_PROFILE 4 /* keep a profile of hot experts, and load them in the background at start */
#define EXPERT_ARENA_STAGING_ONLY 8 /* no L2: only the room that reads need on their way to a device */
#define EXPERT_ARENA_SSD_INCLUSIVE 16 /* experts enter the SSD tier as they are read, not as RAM evicts them */
#define EXPERT_ARENA_ELASTIC 32 /* since ABI 3: the budget is a ceiling, and memory is given back when it is short */

/* Since ABI 3. What the host has been promised and has not touched yet, so that the OS still counts it as available. */
typedef struct expert_arena_host_memory {
    uint32_t size;
    uint32_t checkpoints;        /* the most context checkpoints that a sequence may keep */
    uint64_t checkpoint_bytes;   /* one checkpoint for each of the host's sequences */
    uint64_t compute_bytes;      /* the model's compute buffers */
    uint64_t companion_bytes;    /* those of a draft model and an image encoder */
    uint64_t table_bytes;        /* lookup tables that are mapped and read by row; only a little of them is counted */
    uint64_t prompt_cache_bytes; /* the most that its prompt cache may take. UINT64_MAX: no limit */
} expert_arena_host_memory;

typedef struct expert_arena_config {
    uint32_t size;
    uint32_t policy;
    uint32_t flags;
    uint32_t stall_timeout_ms;     /* 0: 30 seconds */
    uint64_t budget_bytes;         /* 0: as much as the available memory allows */
    uint64_t reserved_bytes;       /* memory that the host will need later and has not touched yet */
    const char *profile_directory; /* NULL: in the user's cache directory */
    const char *trace_path;        /* NULL: no trace */
    const char *ssd_directory;     /* NULL: no SSD tier */
    uint64_t ssd_budget_bytes;     /* for every model in the directory. 0: what is there, and half of the free space */
    /* Since ABI 3. */
    const expert_arena_host_memory *host_memory; /* counted besides reserved_bytes. NULL: nothing */
    uint64_t available_bytes; /* what is available now, where the OS reports too little. 0: ask the OS */
    uint64_t park_timeout_ms; /* how long freeing spends writing RAM to the SSD tier, hottest first. 0: no limit */
    /* Further directories of the SSD tier, for other disks: fewer than EXPERT_ARENA_MAX_SSD_DIRECTORIES. Each has a
     * cap of its own, of ssd_budget_bytes. */
    const char *const *more_ssd_directories;
    size_t more_ssd_directory_count;
} expert_arena_config;

/* Takes its memory now, and reads no experts unless there is a warm profile. */
expert_arena_status expert_arena_new(const expert_arena_model *model, const expert_arena_config *config,
                                     expert_arena **arena);
/* With an SSD tier, the last handle to go first writes out what RAM holds, within `park_timeout_ms`. */
expert_arena_status expert_arena_free(expert_arena *arena);

/* Since ABI 3. The most that the host's prompt cache and each sequence's checkpoints can take with the arena at its
 * smallest, now that they hold `held_bytes`. They are never above those in `host_memory`, and follow the memory available.
 * An arena that cannot shrink and has no stated budget leaves room for both at start. */
expert_arena_status expert_arena_host_limits(const expert_arena *arena, uint64_t held_bytes,
                                             uint64_t *prompt_cache_bytes, uint32_t *checkpoints);

#define EXPERT_ARENA_REPORT_JSON 0
#define EXPERT_ARENA_REPORT_PROMETHEUS 1
#define EXPERT_ARENA_REPORT_MEMORY 2
#define EXPERT_ARENA_REPORT_ROUTES 3
#define EXPERT_ARENA_REPORT_MAP 4 /* JSON: each expert's tier and uses */

/* The text belongs to the library, and is valid until this thread's next report. */
expert_arena_status expert_arena_report(const expert_arena *arena, uint32_t kind, const char **text);

/* Since ABI 3. The same, for the model that the library caches as a ggml back end (docs/plugin.md). It fails if there
 * is none, and the text is empty until that model has computed something. */
expert_arena_status expert_arena_plugin_report(uint32_t kind, const char **text);

/* ---- Sessions ---- */

expert_arena_status expert_arena_session_new(const expert_arena *arena, expert_arena_session **session);
expert_arena_status expert_arena_session_free(expert_arena_session *session);

/* Moves on to a layer, and ends the session's leases. `ids` has `top_k` for each token; -1 stands for no expert. */
expert_arena_status expert_arena_route(expert_arena_session *session, uint32_t layer, const int32_t *ids,
                                       size_t tokens, uint32_t top_k);

/* The right to read one expert. This struct never grows. */
typedef struct expert_arena_lease {
    uint32_t layer;
    uint32_t expert;
    uint32_t slot;
    uint32_t generation;
} expert_arena_lease;

/* Leases the next routed experts, those that need no read first, and starts reading `parts` (a bit mask) of them.
 *
 * Call it until `remaining` is 0; the call after that starts another pass over the same routes, for other parts. The
 * array, and the bytes that its leases give, are valid until the session's next wave, route, end_step or free. */
expert_arena_status expert_arena_wave(expert_arena_session *session, uint32_t parts, const expert_arena_lease **leases,
                                      size_t *count, size_t *remaining);

/* Blocks until a part has been read, or fails naming stage, layer, expert, slot and cause. The bytes are as aligned as
 * their offset in the file, up to 4096. After a failure, the next wave that asks for the part reads it again. */
expert_arena_status expert_arena_wait(const expert_arena *arena, const expert_arena_lease *lease, uint32_t part,
                                      const void **bytes);

/* Optional, after a layer's first wave: prefetches for the coming layers from this one's input, which has a row of
 * `width` floats for each token, `stride` floats apart. It leaves the wave valid. */
expert_arena_status expert_arena_forecast(expert_arena_session *session, const float *input, size_t tokens,
                                          size_t width, size_t stride);

/* Optional: the host has finished multiplying by the waves so far. It only feeds the `expert_seconds` counter. */
expert_arena_status expert_arena_computed(expert_arena_session *session);

/* Ends a pass through the model, and the session's leases. If `generated` is not 0, its routes go to the trace. */
expert_arena_status expert_arena_end_step(expert_arena_session *session, uint32_t generated);

/* Since ABI 3. For a step whose tokens may yet be rejected, as drafts are. Call it before expert_arena_end_step(), which
 * then writes nothing: the arena holds the step's `lines`, one for each token, after any that it holds already. */
expert_arena_status expert_arena_hold_trace(expert_arena_session *session, size_t *lines);

/* Since ABI 3. Writes each held line whose item of `keep` is not 0, and forgets them all. `lines` is how many it holds. */
expert_arena_status expert_arena_settle_trace(const expert_arena *arena, const uint8_t *keep, size_t lines);

/* ---- One pass for a long prompt. Since ABI 3. ---- */

/* A host may take several micro-batches through one layer before any goes on to the next, so that each expert is read
 * once for them all. It routes and takes waves for each of them as usual. */
typedef struct expert_arena_pass_size {
    uint32_t size;
    uint32_t uploads_experts; /* not 0 if a device computes them */
    uint64_t batches;
    uint64_t tokens;
    uint64_t carry_bytes;  /* what they carry from one layer to the next, which the arena lends */
    uint64_t record_bytes; /* what the host keeps of them in its own memory */
} expert_arena_pass_size;

#define EXPERT_ARENA_PASS_FITS 0
#define EXPERT_ARENA_PASS_TOO_LARGE 1
#define EXPERT_ARENA_PASS_NEEDLESS 2 /* the experts are resident, or nearly so */

/* Whether so much should go in one pass, with the arena at its present size. */
expert_arena_status expert_arena_judge_pass(const expert_arena *arena, const expert_arena_pass_size *pass,
                                            uint32_t *verdict);

/* Not 0 if a device may keep one layer's experts during a pass, so that each is uploaded once. */
uint32_t expert_arena_may_stage_layer(uint64_t layer_bytes, uint64_t free_device_bytes);

/* Between steps. The pass, and the loan of `carry_bytes`, last until expert_arena_end_step(). It fails with
 * EXPERT_ARENA_OUT_OF_MEMORY if the arena has shrunk since it judged the pass; the session is then as it was. */
expert_arena_status expert_arena_begin_pass(expert_arena_session *session, size_t carry_bytes);

/* They copy to and from the lent memory. */
expert_arena_status expert_arena_store_carry(expert_arena_session *session, size_t offset, const void *bytes,
                                             size_t count);
expert_arena_status expert_arena_load_carry(expert_arena_session *session, size_t offset, void *bytes, size_t count);

/* ---- Devices ---- */

/* The host owns device memory, as numbered banks, and the stream that computes. The library decides what goes where and
 * when. Callbacks are made on the thread that calls the tier or roller, and return NULL or a message. They queue work on
 * the compute stream; only `synchronize` need block. Events are numbered from 0, and the host makes them on first use. */
typedef const char *(*expert_arena_copy_fn)(void *user, uint32_t bank, size_t offset, void *memory, size_t bytes);
typedef const char *(*expert_arena_event_fn)(void *user, uint32_t event);
typedef void *(*expert_arena_lookup_fn)(void *user, uint32_t number);

typedef struct expert_arena_device {
    uint32_t size;
    void *user;
    expert_arena_copy_fn upload;
    expert_arena_copy_fn download;
    expert_arena_event_fn record;
    expert_arena_event_fn wait; /* later work on the stream waits for the event */
    expert_arena_event_fn synchronize;
    /* For CUDA: an event's CUevent, and a bank's address. The library then copies on a stream of its own. */
    expert_arena_lookup_fn cuda_event;
    expert_arena_lookup_fn cuda_bank;
} expert_arena_device;

#define EXPERT_ARENA_NO_COLD_ADMISSION 1 /* an expert's first use never brings it into K */
#define EXPERT_ARENA_DEMOTE 2            /* K's victims move to L2, and experts leave L2 as they enter K */
#define EXPERT_ARENA_NO_PINNED_L2 4      /* since ABI 2: no part of the arena is pinned, so CUDA uploads pass through P */

/* Give `k` or `budget_bytes`; either covers all devices together. K >= top-k, and R and P >= 2 x top-k. */
typedef struct expert_arena_tier_config {
    uint32_t size;
    uint32_t policy;
    uint32_t flags;
    uint32_t k;
    uint32_t r; /* 0: 2 x top-k, or more if `k` is too small for `batch_experts` */
    uint32_t p; /* 0: 2 x top-k */
    uint64_t budget_bytes;
} expert_arena_tier_config;

/* Layers on one device whose parts have the same sizes. Part i of slot s is in bank first_bank + i, at s x its size. */
typedef struct expert_arena_schema {
    uint32_t size;
    uint32_t device;
    uint32_t first_bank;
    uint32_t top_k;
    uint32_t experts; /* over all its layers */
    uint64_t expert_bytes;
    const uint32_t *layers; /* a plan does not need them */
    size_t layer_count;
    uint64_t most_bank_slots; /* since ABI 3: how many the device can allocate and index in one bank. 0: no limit */
    uint64_t batch_experts;   /* since ABI 4: the most that _place is given for one layer. A plan holds them, or fails */
} expert_arena_schema;

/* Since ABI 3. The budget that leaves each device room. free_bytes[d] is what device d has now, and reserved_bytes[d]
 * what the host has yet to allocate there; NULL stands for 1 GiB each. */
expert_arena_status expert_arena_tier_budget(const expert_arena_schema *schemas, size_t schema_count,
                                             const uint64_t *free_bytes, const uint64_t *reserved_bytes,
                                             size_t device_count, uint64_t *budget_bytes);

/* Since ABI 3. Sets pieces[i] to how many schemas the layers of schema i should be shared among, for their banks to hold
 * what `config` asks for. A plan never exceeds `most_bank_slots` either way. */
expert_arena_status expert_arena_tier_pieces(const expert_arena_tier_config *config, const expert_arena_schema *schemas,
                                             size_t schema_count, uint32_t *pieces);

/* Sets slots[i] to the slots that schema i's banks need; the budget also allows for one spare after them. `ring_bytes`
 * is the RAM that the tier will take. */
expert_arena_status expert_arena_tier_plan(const expert_arena_tier_config *config, const expert_arena_schema *schemas,
                                           size_t schema_count, uint32_t *slots, uint64_t *ring_bytes);

expert_arena_status expert_arena_tier_new(const expert_arena *arena, const expert_arena_tier_config *config,
                                          const expert_arena_schema *schemas, size_t schema_count,
                                          const expert_arena_device *devices, size_t device_count,
                                          expert_arena_tier **tier);
/* End the step first. */
expert_arena_status expert_arena_tier_free(expert_arena_tier *tier);

/* Since ABI 3. For checking a device before the tier is used. Uploads made-up parts, given end to end, as it would an
 * expert's, and orders the compute stream after that. Finish computing from `slot` before the tier's next call. */
expert_arena_status expert_arena_tier_trial(expert_arena_tier *tier, uint32_t schema, const uint8_t *parts, size_t bytes,
                                            uint32_t *slot);

/* Since ABI 3. Optional, just before _place, for prefetch from the disk. Unless `input` becomes NULL, fill it with the
 * rows that the layer's router saw, before that call. */
expert_arena_status expert_arena_tier_input(expert_arena_tier *tier, expert_arena_session *session, uint32_t layer,
                                            size_t tokens, size_t width, float **input);

/* Routes the session, sets slots[e] for each routed expert e, and orders the compute stream after any uploads. Queue the
 * layer's compute before the tier's next call. `slots` has an initialised item for every expert of the layer. A device's
 * failure names stage, layer, bank, generation and cause. */
expert_arena_status expert_arena_tier_place(expert_arena_tier *tier, expert_arena_session *session, uint32_t layer,
                                            const int32_t *ids, size_t tokens, uint32_t top_k, int32_t *slots);

/* The same, for a batch that the host assembles elsewhere on the device. Nothing is uploaded: experts that are not in K
 * get -1, and the session's waves hold only those. */
expert_arena_status expert_arena_tier_lend(expert_arena_tier *tier, expert_arena_session *session, uint32_t layer,
                                           const int32_t *ids, size_t tokens, uint32_t top_k, int32_t *slots);

/* Call it once the pass's compute has all been queued, even after a failure. It leaves no copy in flight. */
expert_arena_status expert_arena_tier_end_step(expert_arena_tier *tier);

/* Weights that pass through banks 0 and 1 of a device in turn. The image must not change while the roller lives, and
 * for CUDA must share no page with another. */
typedef struct expert_arena_rolled_layer {
    uint32_t size;
    uint32_t block;
    const void *image;
    size_t bytes;
} expert_arena_rolled_layer;

expert_arena_status expert_arena_roller_new(const expert_arena *arena, const expert_arena_device *device,
                                            const expert_arena_rolled_layer *layers, size_t layer_count,
                                            expert_arena_roller **roller);
/* Synchronise the compute stream first. */
expert_arena_status expert_arena_roller_free(expert_arena_roller *roller);

/* Call it when all earlier compute has been queued. Compute queued next finds layer `index` in bank index % 2. */
expert_arena_status expert_arena_roller_enter(expert_arena_roller *roller, uint32_t index);

/* ---- Stored prompts, since ABI 3 ---- */

/* A store keeps the host's state after a prompt, as bytes that it does not look into. It has one transfer at a time:
 * _save and then _write, or _find and then _read; _end ends either. Its own threads do all that touches the directory, so
 * a disk that hangs keeps no call for more than a few seconds. */
typedef struct expert_arena_prompts_spec {
    uint32_t size;
    const char *directory;
    uint64_t budget_bytes;    /* for every model there. 0: what is there and half of the free space, up to 16 GiB */
    const char *const *paths; /* every file that a state depends on, the model's first. Load them after _open */
    size_t path_count;
    expert_arena_log_fn log;
    void *log_user;
    uint64_t max_age_seconds; /* since ABI 4: how long an entry is kept after its last use. 0: until it is evicted */
} expert_arena_prompts_spec;

typedef struct expert_arena_prompt {
    uint32_t size;
    const char *setting;   /* all else that the state depends on. A prompt matches only those with the same text */
    const int32_t *tokens; /* at most 16,777,216 */
    size_t token_count;
    /* At most 4,096 pairs, each a way to carry on from the state: how many tokens a request must share, not counting
     * its own last, and the most that it is then spared. NULL for a request. */
    const uint32_t *spans;
    size_t span_count;
    /* Since ABI 4. How many tokens its conversation opened with, as up to the end of the first message. 0: all of them.
     * Prompts that start with another's opening are turns or edits of that conversation. */
    size_t opening_tokens;
} expert_arena_prompt;

expert_arena_status expert_arena_prompts_open(const expert_arena_prompts_spec *spec, expert_arena_prompts **prompts);
/* Waits for what is still to be written: at most three seconds, together with any saves BEFORE_CLOSING. */
expert_arena_status expert_arena_prompts_free(expert_arena_prompts *prompts);

/* What the host is doing as it saves. That decides how long it waits for the disk, if the state does not fit in memory. */
#define EXPERT_ARENA_WHILE_IDLE 0     /* ten minutes; call _end as soon as there is work */
#define EXPERT_ARENA_WHILE_BUSY 1     /* not at all */
#define EXPERT_ARENA_BEFORE_REQUEST 2 /* two seconds, or not at all if `request` carries on from the prompt */
#define EXPERT_ARENA_BEFORE_CLOSING 3

/* `is_wanted` becomes 0 if the prompt is too short, or its state too large, to keep. It fails with EXPERT_ARENA_BUSY if
 * the host may not wait and would have to. `request` is read only BEFORE_REQUEST. */
expert_arena_status expert_arena_prompts_save(expert_arena_prompts *prompts, const expert_arena_prompt *prompt,
                                              uint64_t state_bytes, uint32_t occasion,
                                              const expert_arena_prompt *request, uint32_t *is_wanted);

/* Copies the state's next bytes for a thread to write. While the disk is behind, it takes fewer than `count` and returns
 * within milliseconds: call it again with the rest. It fails with EXPERT_ARENA_STALLED once the time to wait is up. */
expert_arena_status expert_arena_prompts_write(expert_arena_prompts *prompts, const uint8_t *bytes, size_t count,
                                               size_t *taken);

/* Since ABI 4. Optional: starts what _find would do for this request, and returns at once, so that the host can compute
 * other requests meanwhile. It takes the place of any earlier look-up, and a NULL `request` only ends that. */
expert_arena_status expert_arena_prompts_look_ahead(expert_arena_prompts *prompts, const expert_arena_prompt *request,
                                                    const expert_arena_prompt *held, uint32_t are_others_running);

/* Since ABI 4. Waits for that look-up, for at most `wait_ms`. Once `is_ready` is not 0, _find returns at once. */
expert_arena_status expert_arena_prompts_await(expert_arena_prompts *prompts, uint32_t wait_ms, uint32_t *is_ready);

/* Since ABI 4. Removes every turn and edit of the prompt's conversation, in any setting. If it fails with
 * EXPERT_ARENA_STALLED, they are removed once the disk has caught up. */
expert_arena_status expert_arena_prompts_erase(expert_arena_prompts *prompts, const expert_arena_prompt *prompt);

/* Finds the entry that spares `request` the most, if it gains enough over `held`, which may be NULL. `token_count`
 * becomes 0 if there is none. Its `tokens` are valid until this thread's next _find. */
expert_arena_status expert_arena_prompts_find(expert_arena_prompts *prompts, const expert_arena_prompt *request,
                                              const expert_arena_prompt *held, const int32_t **tokens,
                                              size_t *token_count);

/* Fills `bytes` with the state's next, once they have passed their check. An entry that fails it is removed. */
expert_arena_status expert_arena_prompts_read(expert_arena_prompts *prompts, uint8_t *bytes, size_t count);

/* `is_whole` says whether every byte has been passed. If not, a save stores nothing. */
expert_arena_status expert_arena_prompts_end(expert_arena_prompts *prompts, uint32_t *is_whole);

/* As expert_arena_report(), for EXPERT_ARENA_REPORT_JSON and _PROMETHEUS. */
expert_arena_status expert_arena_prompts_report(const expert_arena_prompts *prompts, uint32_t kind, const char **text);

/* ---- Kernels ---- */

/* They aim to give the same bits as llama.cpp's x86 kernels. Check that against your own before you rely on it. */
#define EXPERT_ARENA_KERNEL_HOISTED 1
#define EXPERT_ARENA_KERNEL_VNNI 2
/* Since ABI 3. This one has bits of its own, and a token's do not depend on how many tokens or rows there are. */
#define EXPERT_ARENA_KERNEL_FAST 3

/* Since ABI 4. It changes whenever the bits of the fast kernels or the fast order of attention do. */
uint32_t expert_arena_fast_revision(void);

/* outputs[token][row] becomes the dot product of weight row `row` and inputs[token]. With Q8_K inputs, the first two
 * kernels round in one order for fewer than eight tokens and in another for more, as llama.cpp does. */
typedef struct expert_arena_product {
    uint32_t size;
    uint32_t mode;
    uint32_t format; /* the weights' GGUF type number */
    const void *weights;
    size_t rows;
    size_t row_stride; /* in bytes */
    size_t width;
    const void *const *inputs; /* Q8_0 rows for formats with blocks of 32, else Q8_K */
    float *const *outputs;
    size_t tokens;
} expert_arena_product;

/* Since ABI 2. An IQ1, IQ2 or IQ3 type has a kernel once it has its codebook: ggml's `iq*_grid`, as it lies in memory.
 * The library keeps a copy for the life of the process, and refuses a different one later. */
expert_arena_status expert_arena_set_codebook(uint32_t format, const uint8_t *table, size_t bytes);

/* On failure, the message says what is lacking. */
expert_arena_status expert_arena_has_kernel(uint32_t mode, uint32_t format, size_t width);
expert_arena_status expert_arena_multiply(const expert_arena_product *product);

/* Since ABI 3. `sum` becomes the sum, in order, of `count` rows of `width` outputs, each times its weight. Every product
 * and every sum is rounded. `sum` may overlap neither of the others. */
expert_arena_status expert_arena_sum_experts(const float *outputs, const float *weights, size_t count, size_t width,
                                             float *sum);

/* Since ABI 3. A row for each token or cell, and each head. */
typedef struct expert_arena_rows {
    uint32_t size;
    uint32_t format; /* for keys and values, the GGUF type number of F16 or Q8_0 */
    const void *start;
    size_t width;  /* for keys and values, a multiple of 64, up to 1,024 */
    size_t stride; /* in bytes */
    size_t head_stride;
} expert_arena_rows;

/* llama.cpp's orders of rounding. */
#define EXPERT_ARENA_ATTEND_BY_POSITION 0          /* queries are floats for F16 keys, and Q8_0 for Q8_0 */
#define EXPERT_ARENA_ATTEND_BY_POSITION_IN_PARTS 1 /* an output is the largest score, the weights' sum, then the rest undivided */
#define EXPERT_ARENA_ATTEND_BY_TILE 2              /* queries are floats, and keys and values F16 */

/* The fast order, in which an output depends only on the keys and values that its token sees, and on their order.
 * Queries are floats. For one token, threads may instead take a strand each, and then join those, with the same bits. */
#define EXPERT_ARENA_ATTEND_IN_STRANDS 3
#define EXPERT_ARENA_ATTEND_TO_ONE_STRAND 4
#define EXPERT_ARENA_ATTEND_JOIN_STRANDS 5
#define EXPERT_ARENA_STRANDS 4

typedef float (*expert_arena_math_fn)(float x);

/* Since ABI 3. Some heads of some tokens attend to a range of positions. All ranges count from the rows' starts. */
typedef struct expert_arena_attention {
    uint32_t size;
    uint32_t lanes; /* the floats in one of the host's registers: 8 or 16 */
    uint32_t order;
    float scale;
    float softcap; /* 0 for none */
    const expert_arena_rows *queries;
    const expert_arena_rows *keys;
    const expert_arena_rows *values;
    const expert_arena_rows *mask;    /* F16 by token and position, for all heads */
    const expert_arena_rows *outputs; /* floats, which are written */
    size_t first_token;
    size_t end_token;
    size_t first_head;
    size_t end_head;
    size_t heads_per_kv_head;
    size_t first_position;
    size_t end_position;
    const int32_t *cells; /* each position's row of the keys and values, or -1; null if that is the position */
    const float *sinks;   /* by head, or null */
    expert_arena_math_fn exp; /* the host's own expf and tanhf */
    expert_arena_math_fn tanh;
    const expert_arena_rows *parts; /* by strand and head, two floats longer than a value: one strand writes, a join reads */
    size_t strand;
} expert_arena_attention;

/* It looks only at formats and widths. On failure, the message says what is lacking. */
expert_arena_status expert_arena_has_attention(uint32_t lanes, const expert_arena_rows *keys,
                                               const expert_arena_rows *values);

/* With W for a key's and a value's widths together, `scratch` needs 4,112 + 128 W floats by tile. By position it
 * needs 16, and a value's width for each head that goes through the cache at a time. In strands it needs 16 floats,
 * 64 for each unit of the greater width, and 80 and a value's width for each of up to 128 queries at a time. */
expert_arena_status expert_arena_attend(const expert_arena_attention *attention, float *scratch, size_t scratch_floats);

#ifdef __cplusplus
}
#endif

#endif

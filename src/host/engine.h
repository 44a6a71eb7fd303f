/* The engine, as the patched llama.cpp calls it. This is no public interface: it changes freely, and trusts its caller.
 *
 * Text that a call gives lasts until the thread's next call that gives any, unless it is said to last. */
#pragma once

#include "expert_arena.h"

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

struct ggml_cgraph;
struct ggml_tensor;
struct ggml_threadpool;

/* Gives one of ggml's functions, or one of ours in a back end, or for "cpu_registry" the CPU's entry. */
typedef void * (*expert_engine_find_fn)(const char * name);

/* It fails unless the library was built with this very header, whose SHA-256 it is given in hex. */
expert_arena_status expert_engine_connect(const char * digest, expert_arena_log_fn log, expert_engine_find_fn find);

/* ---- Flags ---- */

/* Its texts last. Those that it does not have are NULL. */
typedef struct expert_engine_flag {
    const char * name;
    const char * negation;
    const char * value_hint;
    const char * variable;
    const char * help;
    bool         adds_up; /* its values on one command line are joined, a line each */
} expert_engine_flag;

/* False past the last. */
bool expert_engine_flag_at(size_t index, expert_engine_flag * flag);

/* A switch's value is "on" or "off". */
expert_arena_status expert_engine_set_flag(size_t index, const char * value);

/* For one of llama.cpp's own flags: a number in place of a value such as 32k or 1G. It may leave `plain`. */
expert_arena_status expert_engine_plain_value(const char * flag, const char * value, const char ** plain);

/* All that the host's own code goes by. */
typedef struct expert_engine_options {
    bool     is_enabled;
    bool     is_fast;
    bool     has_l1;
    bool     has_automatic_l1;
    bool     prefills_on_device;
    bool     pins_l2;
    bool     rolls_front;
    bool     one_pass;
    bool     has_kernel_switch;
    bool     keeps_prompts;
    uint32_t longest_decode_batch;
    uint32_t longest_steered_draft; /* 0 if a draft could change the answer */
} expert_engine_options;

expert_engine_options expert_engine_get_options(void);

expert_arena_status expert_engine_check_flags(const char * architecture, bool has_device);
void                expert_engine_warn_of_idle_flags(void);

/* A percentage is of `device_bytes`. An automatic L1's budget is left at 0. */
void expert_engine_tier_config(uint64_t device_bytes, expert_arena_tier_config * config);

expert_arena_status expert_engine_open_prompts(const char * const * paths, size_t count, expert_arena_prompts ** store);

/* The first keeps the reason, and fails every later step unless the user has asked to go on. The second judges a
 * reason of its own, or for NULL the one that was kept. */
void                expert_engine_note_varying(const char * reason);
expert_arena_status expert_engine_check_varying(const char * reason);

/* ---- Loading ---- */

typedef struct expert_engine_file {
    const char * path;
    int          descriptor;
} expert_engine_file;

bool expert_engine_is_experts(const struct ggml_tensor * tensor);
bool expert_engine_is_packed(const char * name);
bool expert_engine_is_large_table(const char * name, uint64_t bytes, bool has_output, bool is_known_table);

typedef struct expert_engine_part {
    const char * name;
    uint32_t     kind;
    uint32_t     file;
    uint64_t     offset;
    int64_t      width;
    int64_t      rows;
    int64_t      experts;
} expert_engine_part;

typedef void (*expert_engine_part_fn)(void * user, const expert_engine_part * part);

/* Lists the standard tensors that lie within an expert-major model's packed ones. */
expert_arena_status expert_engine_unpack(const expert_engine_file * files,
                                         size_t                     count,
                                         expert_engine_part_fn      add,
                                         void *                     user);

/* What has been placed on one worker. */
typedef struct expert_engine_share {
    const char *          address;
    struct ggml_tensor ** experts;
    size_t                expert_count;
    uint64_t              dense_address;
    uint64_t              dense_bytes;
} expert_engine_share;

typedef struct expert_engine_load {
    const expert_engine_file *  files;
    size_t                      file_count;
    struct ggml_tensor **       experts;
    size_t                      expert_count;
    const expert_engine_share * shares;
    size_t                      share_count;
    const uint32_t *            top_k_by_block;
    size_t                      block_count;
    uint64_t                    table_bytes; /* of lookup tables that are mapped, and read by row */
    uint32_t                    gating;
    bool                        checks_tensors;
} expert_engine_load;

/* Makes this model the target, until it is closed. There is one at a time. It fails if a worker's copy differs. */
expert_arena_status expert_engine_open(const expert_engine_load * load);
void                expert_engine_close(void);

/* False unless the tensor is one of the target's experts. */
bool expert_engine_locate(const struct ggml_tensor * weights, uint32_t * layer, uint32_t * part);

/* For dense weights that are about to be read. */
void expert_engine_keep_resident(const void * address, size_t bytes);

/* Bytes of a type that have modest values. */
expert_arena_status expert_engine_make_up(uint32_t kind, uint64_t seed, uint8_t * bytes, size_t count);

/* ---- Memory. src/engine/policy/host_memory.rs explains the fields ---- */

typedef struct expert_engine_ram_use {
    uint64_t weight_bytes;
    uint64_t kv_cache_bytes;
    uint64_t compute_bytes;
} expert_engine_ram_use;

typedef struct expert_engine_host_use {
    expert_engine_ram_use target;
    expert_engine_ram_use draft;
    uint64_t              encoder_bytes;
    uint64_t              encoder_file_bytes;
    uint64_t              checkpoint_bytes;
    uint64_t              ring_bytes;
    uint64_t              unified_l1_bytes;
    int32_t               prompt_cache_mib;
    int32_t               checkpoints;
    uint32_t              micro_batch_tokens;
} expert_engine_host_use;

typedef struct expert_engine_device_use {
    uint64_t compute_bytes;
    uint64_t draft_bytes;
    uint64_t encoder_bytes;
    uint64_t fit_target_bytes;
    uint64_t added_to_fit_target;
} expert_engine_device_use;

/* In this order. A failed start can be tried again. The caller frees the arena's handle. */
void                expert_engine_note_host(const expert_engine_host_use * host);
expert_arena_status expert_engine_start(expert_arena ** arena);
void                expert_engine_report_start(void);

uint64_t            expert_engine_device_reserve(const char * name, const expert_engine_device_use * device);
uint64_t            expert_engine_untouched_bytes(uint32_t tokens);
void                expert_engine_make_room_for_encoder(void);
expert_arena_status expert_engine_prepare_to_wake(void);

/* What a server could drop, and compute again. A conversation's checkpoints are dropped with it. */
typedef struct expert_engine_held_state {
    uint32_t conversation;
    bool     is_checkpoint;
    bool     is_dropped;
    uint64_t bytes;
    uint64_t tokens;
} expert_engine_held_state;

/* `held` is oldest first, and those that must go are marked. False if the new state must not be saved. */
bool expert_engine_make_way(uint64_t bytes, uint64_t tokens, expert_engine_held_state * held, size_t count);
void expert_engine_note_saved(uint64_t prompt_cache_bytes, uint64_t checkpoint_bytes);

/* ---- Steps ---- */

typedef struct expert_engine_stream expert_engine_stream;

/* One graph's experts, and the session behind them. The caller frees both. If workers have all the experts, there is
 * no arena and no session. */
expert_arena_status expert_engine_stream_new(const expert_arena *    arena,
                                             expert_engine_stream ** stream,
                                             expert_arena_session ** session);
void                expert_engine_stream_free(expert_engine_stream * stream);

/* Only a step's first failure is kept. */
void expert_engine_stream_fail(expert_engine_stream * stream, const char * cause);
bool expert_engine_stream_has_failed(expert_engine_stream * stream);

/* For a part that goes to a device; `ids` are in RAM. With a `tier`, it is as expert_arena_tier_lend(), but `slots` are
 * left as they are if the routes are those of the layer's last part, and decode may bring experts into L1. False on
 * failure. */
bool expert_engine_stream_route(expert_engine_stream *     stream,
                                expert_arena_tier *        tier,
                                const struct ggml_tensor * weights,
                                const struct ggml_tensor * ids,
                                bool                       is_decode,
                                int32_t *                  slots);

/* Marks the nodes that one of the library's kernels can compute. */
expert_arena_status expert_engine_mark(struct ggml_cgraph * graph);

/* Around a graph, on the thread that starts it. With no stream, its experts count as zero. If the check fails, the
 * graph must not be computed; if the end fails, its output must not be used. */
void                expert_engine_begin_step(expert_engine_stream * stream, uint32_t tokens);
expert_arena_status expert_engine_check_step(void);

/* After the first: the graph is one sequence's next token, and a draft of those after it. */
void expert_engine_step_checks_draft(void);

/* If each of the graph's tokens has an output, these are their sequences and positions. Else `tokens` is 0. */
expert_arena_status expert_engine_end_step(uint32_t tokens, int32_t * const * sequences, const int32_t * positions);

/* Tokens that are decoded between the first and the last reach the trace only then, unless they have been rejected. */
void expert_engine_begin_drafts(void);
void expert_engine_reject_drafts(int32_t sequence, int32_t first_position);
void expert_engine_settle_drafts(void);

/* ---- Passes. These are as the public calls of the same names, but for all the machines together ---- */

uint32_t expert_engine_judge_pass(const expert_arena_pass_size * size);
bool     expert_engine_has_time_for_more(uint64_t tokens, uint64_t tokens_left, uint32_t threads);
bool     expert_engine_begin_pass(expert_engine_stream * stream, const expert_arena_pass_size * size);

/* A failure is the stream's. */
void expert_engine_store_carry(expert_engine_stream * stream, size_t offset, const uint8_t * bytes, size_t count);
void expert_engine_load_carry(expert_engine_stream * stream, size_t offset, uint8_t * bytes, size_t count);

typedef struct expert_engine_run {
    uint32_t word;
    uint32_t repeats;
} expert_engine_run;

/* These spare a tensor the network. They return false to leave it to the caller, as when `address` is null or no worker's. */
bool expert_engine_store_on_worker(const char *               address,
                                   const struct ggml_tensor * tensor,
                                   size_t                     bytes,
                                   uint64_t                   offset);
bool expert_engine_load_on_worker(const char *               address,
                                  const struct ggml_tensor * tensor,
                                  size_t                     bytes,
                                  uint64_t                   offset);
bool expert_engine_fill_on_worker(const char *               address,
                                  const struct ggml_tensor * tensor,
                                  const expert_engine_run *  runs,
                                  size_t                     count);

/* ---- RPC servers, from their client's side. docs/internals/workers.md explains them ---- */

enum { EXPERT_ENGINE_DELIVERED = 0, EXPERT_ENGINE_IS_PLAIN_SERVER = 1, EXPERT_ENGINE_UNREACHABLE = 2 };

/* The RPC back end has one, as "expert_cache_rpc_exchange". With a null `reply`, it does not wait for any. */
typedef int32_t (*expert_engine_exchange_fn)(const char * address, const char * request, const char ** reply);

/* From the first call on, losing one of these fails requests. For any other, the note returns false. */
expert_arena_status expert_engine_watch_devices(const char * const * addresses, size_t count);
bool                expert_engine_is_watching_devices(void);
bool                expert_engine_note_device_loss(const char * address);

/* NULL unless one has been lost since the watch began. */
const char * expert_engine_device_loss(void);

/* How long a worker may be silent, or 0 for any time. */
uint32_t expert_engine_patience_ms(void);
size_t   expert_engine_most_message_bytes(void);

/* Fails if it does not answer, or is a worker of another build. */
expert_arena_status expert_engine_greet(const char * address, bool * is_worker);

/* As JSON, for the command. The devices are those of a plain RPC server. */
expert_arena_status expert_engine_describe_remote(const char *     address,
                                                  const uint64_t * free_bytes_by_device,
                                                  size_t           count,
                                                  const char **    description);

/* False unless the tensor is one of the target's experts on a worker. Those of one layer have one turn. */
bool expert_engine_locate_on_worker(const struct ggml_tensor * weights, uint32_t * turn);

expert_arena_status expert_engine_start_worker(const char *                  address,
                                               const expert_engine_ram_use * ram,
                                               uint32_t                      micro_batch_tokens);

/* After each graph that is sent to it. A failure is the step's. */
void expert_engine_await_worker(const char * address);

/* Notes the loss of any worker that has gone while it was idle. */
void expert_engine_call_roll(void);

/* What decides their bits. */
const char * expert_engine_workers_arithmetic(void);

/* ---- Being a worker ---- */

typedef struct expert_engine_span {
    uint64_t address;
    uint64_t bytes;
} expert_engine_span;

expert_arena_status expert_engine_become_worker(const char * model, uint32_t threads, const char * cpu);
bool                expert_engine_is_worker(void);

/* If either returns false, the connection must end. `reply` is null for an order. */
bool expert_engine_answer_server(const uint8_t *            request,
                                 size_t                     bytes,
                                 const expert_engine_span * buffers,
                                 size_t                     count,
                                 const char **              reply);
bool expert_engine_prepare_served_graph(struct ggml_cgraph * graph);

/* Once a connection's graphs have been freed. */
void expert_engine_end_visit(void);

/* The first waits a few seconds for the connection to be ended, by whoever sees the second. */
void expert_engine_stop_worker(void);
bool expert_engine_is_worker_stopping(void);

/* ---- Gathering a batch's experts on a device. src/tier/device/gatherer.rs explains it ---- */

typedef struct expert_engine_gatherer expert_engine_gatherer;

typedef struct expert_engine_target {
    uint32_t part;
    uint32_t bank;
    bool *   has_expert;
    size_t   experts;
} expert_engine_target;

/* The first and the trial use bank 0. */
expert_arena_status expert_engine_gatherer_new(const expert_arena *        arena,
                                               const expert_arena_device * device,
                                               bool                        pins_l2,
                                               expert_engine_gatherer **   gatherer);
void                expert_engine_gatherer_free(expert_engine_gatherer * gatherer);
expert_arena_status expert_engine_gatherer_trial(expert_engine_gatherer * gatherer,
                                                 const uint8_t *          bytes,
                                                 size_t                   count);

expert_arena_status expert_engine_gather_routed(expert_engine_gatherer *     gatherer,
                                                expert_arena_session *       session,
                                                const expert_engine_target * target);
expert_arena_status expert_engine_gather_ahead(expert_engine_gatherer *     gatherer,
                                               uint32_t                     layer,
                                               const expert_engine_target * targets,
                                               size_t                       count,
                                               uint32_t                     turns_left);
expert_arena_status expert_engine_gatherer_end_step(expert_engine_gatherer * gatherer);

/* ---- Ops. src/patched/ops explains them. Each returns 0 to leave the node to ggml, and -1 on failure ---- */

typedef void (*expert_engine_barrier_fn)(struct ggml_threadpool * pool);
typedef void (*expert_engine_set_chunk_fn)(struct ggml_threadpool * pool, int value);
typedef int (*expert_engine_add_chunk_fn)(struct ggml_threadpool * pool, int value);
typedef size_t (*expert_engine_tiled_bytes_fn)(int threads, struct ggml_tensor * op);
typedef bool (*expert_engine_tiled_fn)(const void *, struct ggml_tensor *, const int32_t *, size_t, char *);
typedef int (*expert_engine_use_count_fn)(const struct ggml_cgraph * graph, int node);

typedef struct expert_engine_ggml_thread {
    int                          number;
    int                          count;
    void *                       work;
    size_t                       work_bytes;
    bool                         is_reference;
    struct ggml_threadpool *     pool;
    const void *                 params;
    expert_engine_barrier_fn     barrier;
    expert_engine_set_chunk_fn   set_chunk;
    expert_engine_add_chunk_fn   add_chunk;
    expert_engine_tiled_bytes_fn tiled_bytes;
    expert_engine_tiled_fn       multiply_tiled;
    expert_arena_math_fn         exp;
    expert_arena_math_fn         tanh;
} expert_engine_ggml_thread;

typedef struct expert_engine_upcoming {
    const struct ggml_cgraph * graph;
    int                        first;
    int                        count;
    struct ggml_tensor **      nodes;
    expert_engine_use_count_fn use_count;
} expert_engine_upcoming;

int expert_engine_compute(const expert_engine_ggml_thread * caller, const struct ggml_tensor * node);
int expert_engine_fuse(const expert_engine_ggml_thread * caller, const expert_engine_upcoming * upcoming);
int expert_engine_attend(const expert_engine_ggml_thread * caller, const struct ggml_tensor * node, bool is_tiled);
int expert_engine_attend_to_stretch(const expert_engine_ggml_thread * caller,
                                    const struct ggml_tensor *        node,
                                    size_t                            first_position,
                                    size_t                            end_position,
                                    float *                           parts,
                                    size_t                            floats_per_head);

/* ---- A server's decisions. src/engine/policy explains them ---- */

typedef struct expert_engine_lone_batch {
    uint32_t cancels_in_a_row;
    bool     has_more_text;
    bool     has_had_pass;
    bool     has_waiting_task;
} expert_engine_lone_batch;

bool     expert_engine_may_be_cancelled(const expert_engine_lone_batch * batch);
bool     expert_engine_waits_for_next(const expert_engine_lone_batch * batch);
uint32_t expert_engine_cancels_after(const expert_engine_lone_batch * batch, bool was_cancelled);
bool     expert_engine_ends_pass(uint32_t outputs, uint32_t tokens_left_in_batch, bool waits_for_next_batch);

/* One of these two starts each step of a request that has the server to itself. The first gives the length of a draft
 * that starts at tokens[*first]. The second is for the user's own drafter, whose draft is then noted. */
size_t expert_engine_look_up_draft(int32_t request, const int32_t * tokens, size_t count, size_t most, size_t * first);
size_t expert_engine_limit_draft(int32_t request, size_t tokens, size_t most);
void   expert_engine_note_drafted(size_t tokens);

typedef struct expert_engine_turn {
    int32_t  request;
    int32_t  slot;
    uint64_t cells;
    bool     can_wait;
    bool     must_wait;
} expert_engine_turn;

/* It sorts them, and marks those that must wait. */
void expert_engine_decide_turns(expert_engine_turn * turns, size_t count, uint64_t cells);

/* A moment after the first, every step fails, and the second says that its graph may be cut short. */
void expert_engine_begin_stopping(void);
bool expert_engine_must_stop_now(void);

typedef struct expert_engine_slot_request {
    int32_t id;
    int32_t begun_id;
    int32_t saved_id;
    bool    allows_caching;
    bool    is_completion;
    bool    is_child;
    bool    has_activated_adapter;
} expert_engine_slot_request;

typedef struct expert_engine_slot_contents {
    size_t held;
    size_t text;
    size_t computed;
    size_t asked;
    size_t shared;
} expert_engine_slot_contents;

bool expert_engine_uses_store(const expert_engine_slot_request * request);
bool expert_engine_awaits_saving(const expert_engine_slot_request * request);
bool expert_engine_is_text_of_its_request(const expert_engine_slot_contents * contents);

/* ---- HTTP. Paths are without the server's prefix ---- */

/* NULL past the last. One that holds no data needs no key. */
const char * expert_engine_route_at(size_t index, bool * holds_data);

typedef struct expert_engine_reply {
    const char * content_type;
    const char * security_policy; /* "" for none */
    const char * body;
} expert_engine_reply;

expert_arena_status expert_engine_answer(const char * path, expert_engine_reply * reply);
const char *        expert_engine_metrics(void);
expert_arena_status expert_engine_render_markdown(const uint8_t * markdown, size_t bytes, const char ** html);

/* "" unless the path should lead to the live page. */
const char * expert_engine_way_to_view(const char * path, bool is_root_free);

const char *        expert_engine_kernel_name(void);
expert_arena_status expert_engine_switch_kernel(const char * name, bool is_only_checked);

#ifdef __cplusplus
}
#endif

# Adds the expert cache's glue to llama.cpp's targets. The top CMakeLists.txt includes this last.

set(EXPERT_ARENA_LIBRARY "" CACHE FILEPATH "libexpert_arena, or its import library on Windows")
if (NOT EXISTS "${EXPERT_ARENA_LIBRARY}")
    message(FATAL_ERROR "Set EXPERT_ARENA_LIBRARY to libexpert_arena, or build with `expert-arena setup`")
endif()

set(EXPERT_CACHE_DIR "${CMAKE_CURRENT_LIST_DIR}")

function(expert_cache_add target)
    if (NOT TARGET ${target})
        return()
    endif()
    list(TRANSFORM ARGN PREPEND "${EXPERT_CACHE_DIR}/" OUTPUT_VARIABLE sources)
    target_sources(${target} PRIVATE ${sources})
    target_link_libraries(${target} PRIVATE "${EXPERT_ARENA_LIBRARY}")
    set(warnings "")
    if (NOT MSVC)
        set(warnings -Wall -Wextra -Wpedantic)
        if (DEFINED ENV{EXPERT_ARENA_FATAL_WARNINGS})
            list(APPEND warnings -Werror)
        endif()
    endif()
    set_source_files_properties(${sources} TARGET_DIRECTORY ${target}
        PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS "${warnings}"
        INCLUDE_DIRECTORIES "${EXPERT_CACHE_DIR};${PROJECT_SOURCE_DIR}")
endfunction()

expert_cache_add(llama
    base/backends.cpp base/failure-record.cpp base/library.cpp base/logging.cpp
    link/gather-link.cpp link/link.cpp link/remote.cpp link/traits.cpp
    compute/session.cpp
    device/front-banks.cpp device/front.cpp device/gather.cpp device/start-check.cpp device/tier.cpp
    load/accelerators.cpp load/buffer.cpp load/cuda-notice.cpp load/expert-major.cpp load/lookup-tables.cpp
    load/model-cache.cpp
    load/model-load.cpp load/ram-use.cpp load/worker-buffer.cpp
    prompt/hidden-states.cpp prompt/liveness.cpp prompt/micro-batch.cpp prompt/packed-bytes.cpp prompt/pass.cpp
    prompt/recorded-graph.cpp prompt/segments.cpp prompt/staging.cpp
    hooks/backlog.cpp hooks/cell-order.cpp hooks/cell-places.cpp hooks/device-memory.cpp hooks/drafting.cpp
    hooks/failures.cpp hooks/graph.cpp hooks/loader.cpp hooks/long-prompt.cpp hooks/moe-cache.cpp
    hooks/one-pass.cpp hooks/startup.cpp hooks/step.cpp hooks/waking.cpp
    store/arithmetic.cpp store/prompt-store.cpp store/sequence-state.cpp)
expert_cache_add(server-context
    server/draft-steering.cpp server/late-drafter.cpp server/prompt-keeper.cpp server/saved-states.cpp
    server/server-start.cpp server/slot-state.cpp server/state-identity.cpp server/stop-notice.cpp server/turns.cpp)
expert_cache_add(llama-common hooks/device-reserve.cpp hooks/flags.cpp)
expert_cache_add(llama-server-impl server/kernel-switch.cpp server/http-endpoints.cpp server/planner.cpp
    server/signal-relay.cpp)
expert_cache_add(ggml-rpc rpc/connection.cpp rpc/frames.cpp rpc/socket-options.cpp rpc/visit.cpp)

if (TARGET ggml-rpc-server)
    add_executable(llama-expert-worker)
    expert_cache_add(llama-expert-worker server/signal-relay.cpp worker/main.cpp)
    target_link_libraries(llama-expert-worker PRIVATE llama-common llama)
    target_compile_features(llama-expert-worker PRIVATE cxx_std_17)
    if (WIN32)
        llama_add_app_manifest(llama-expert-worker)
    endif()
    # Stock and patched builds then ask for the same targets.
    add_dependencies(ggml-rpc-server llama-expert-worker)
endif()

# The library refuses a host that was built with another engine.h.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${EXPERT_CACHE_DIR}/engine.h")
file(SHA256 "${EXPERT_CACHE_DIR}/engine.h" engine_digest)
set_source_files_properties("${EXPERT_CACHE_DIR}/base/library.cpp" TARGET_DIRECTORY llama
    PROPERTIES COMPILE_DEFINITIONS EXPERT_CACHE_ENGINE_DIGEST="${engine_digest}")

# What decides this build's bits, for stored prompts: upstream's sources, and how they are compiled.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${EXPERT_CACHE_DIR}/upstream-digest.txt")
file(READ "${EXPERT_CACHE_DIR}/upstream-digest.txt" arithmetic)
foreach (name CMAKE_C_COMPILER_ID CMAKE_C_COMPILER_VERSION CMAKE_CXX_COMPILER_VERSION CMAKE_BUILD_TYPE CMAKE_C_FLAGS
              CMAKE_CXX_FLAGS GGML_NATIVE)
    string(APPEND arithmetic " ${${name}}")
endforeach()

if (GGML_CUDA)
    get_directory_property(nvcc_version DIRECTORY "${PROJECT_SOURCE_DIR}/ggml/src/ggml-cuda"
        DEFINITION CMAKE_CUDA_COMPILER_VERSION)
    include("${EXPERT_CACHE_DIR}/nvcc-check.cmake")
    string(APPEND arithmetic " ${nvcc_version}")
endif()

set(EXPERT_ARENA_CUDA_DIGEST "" CACHE STRING "The SHA-256 of a CUDA back end that is built apart, and ships with this build")
string(APPEND arithmetic "${EXPERT_ARENA_CUDA_DIGEST}")
if (GGML_CUDA OR NOT EXPERT_ARENA_CUDA_DIGEST STREQUAL "")
    set_source_files_properties("${EXPERT_CACHE_DIR}/load/cuda-notice.cpp" TARGET_DIRECTORY llama
        PROPERTIES COMPILE_DEFINITIONS EXPERT_CACHE_BUILT_WITH_CUDA)
endif()

string(SHA256 arithmetic "${arithmetic}")
set_source_files_properties("${EXPERT_CACHE_DIR}/store/arithmetic.cpp" TARGET_DIRECTORY llama
    PROPERTIES COMPILE_DEFINITIONS EXPERT_CACHE_ARITHMETIC="${arithmetic}")

# Every CPU variant gets its own copy, since it lends the engine that variant's routines.
get_directory_property(ggml_targets DIRECTORY "${PROJECT_SOURCE_DIR}/ggml/src" BUILDSYSTEM_TARGETS)
foreach (target IN LISTS ggml_targets)
    if (target MATCHES "^ggml-cpu" AND NOT target MATCHES "-feats$")
        expert_cache_add(${target} compute/cpu-ops.cpp)
    endif()
endforeach()

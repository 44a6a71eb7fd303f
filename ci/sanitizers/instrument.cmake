# As CMAKE_PROJECT_INCLUDE: instruments the glue, and the CPU back end that reads the cache's memory. The rest is
# compiled as in a test build, so ccache has most of it already. SANITIZER (address or thread) is read from the
# environment, as a definition would give each its own build directory.

include("${CMAKE_CURRENT_LIST_DIR}/quick-build.cmake")

function(instrument)
    # Without the second option GCC fuses no multiply with its add, and our kernels would fail their check against ggml's.
    set(options -O1 -fexpensive-optimizations -g1 -fno-omit-frame-pointer -fsanitize=$ENV{SANITIZER})
    # ThreadSanitizer cannot see OpenMP's barriers, so ggml's own thread pool is used.
    target_compile_options(ggml-cpu PRIVATE ${options} -UGGML_USE_OPENMP)
    # The RPC client has a thread, and ThreadSanitizer must see how work is handed to it.
    target_compile_options(ggml-rpc PRIVATE ${options})

    file(GLOB_RECURSE glue "${CMAKE_SOURCE_DIR}/expert-cache/*.cpp")
    list(JOIN options " " flags)
    set_source_files_properties(${glue} TARGET_DIRECTORY llama llama-common llama-server-impl server-context
        PROPERTIES COMPILE_FLAGS "${flags}")
endfunction()

if (CMAKE_CURRENT_SOURCE_DIR STREQUAL CMAKE_SOURCE_DIR)
    add_link_options(-fsanitize=$ENV{SANITIZER})
    cmake_language(DEFER CALL instrument)
endif()

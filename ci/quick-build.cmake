# For test builds, as CMAKE_PROJECT_INCLUDE: leaves llama.cpp's HTTP, JSON and command-line code unoptimised, which
# halves the build. ggml and libllama, which compute, are built as for a release.

function(leave_tools_unoptimised)
    foreach (target cpp-httplib mtmd llama-common server-context llama-server-impl llama-cli-impl llama-bench-impl
                    llama-perplexity-impl llama-quantize-impl)
        if (TARGET ${target})
            target_compile_options(${target} PRIVATE -O0)
        endif()
    endforeach()
    # These two go through every logit of every token.
    set_source_files_properties(common/sampling.cpp tools/server/server-common.cpp
        TARGET_DIRECTORY llama-common server-context PROPERTIES COMPILE_OPTIONS -O2)
endfunction()

# These all instantiate the same templates, so together they take little longer than one.
function(compile_parsers_together)
    file(GLOB parsers common/parsers/*.cpp common/chat-*.cpp common/peg-parser.cpp)
    set_target_properties(llama-common PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
    set_source_files_properties(${parsers} TARGET_DIRECTORY llama-common PROPERTIES UNITY_GROUP parsers)
endfunction()

if (CMAKE_CURRENT_SOURCE_DIR STREQUAL CMAKE_SOURCE_DIR)
    cmake_language(DEFER CALL compile_parsers_together)
    if (NOT KEEP_TOOLS_OPTIMISED)
        cmake_language(DEFER CALL leave_tools_unoptimised)
    endif()
endif()

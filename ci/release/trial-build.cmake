# For `ci/package --trial`, as CMAKE_PROJECT_INCLUDE. Everything is built and linked as for a release, but only ggml's
# core and one CPU variant that this machine can run are optimised. The result is not for users.

include("${CMAKE_CURRENT_LIST_DIR}/../quick-build.cmake")

function(leave_back_ends_unoptimised)
    file(STRINGS /proc/cpuinfo has_avx512 REGEX "avx512bw" LIMIT_COUNT 1)
    set(kept ggml-cpu-haswell)
    if (has_avx512)
        set(kept ggml-cpu-skylakex)
    endif()
    get_directory_property(targets DIRECTORY ggml/src BUILDSYSTEM_TARGETS)
    list(FILTER targets INCLUDE REGEX "^ggml-cpu-")
    list(REMOVE_ITEM targets ${kept})
    foreach (target IN LISTS targets ITEMS llama)
        target_compile_options(${target} PRIVATE -O0)
    endforeach()
    if (TARGET ggml-cuda)
        target_compile_options(ggml-cuda PRIVATE -O0 --Ofast-compile=max)
    endif()
endfunction()

if (CMAKE_CURRENT_SOURCE_DIR STREQUAL CMAKE_SOURCE_DIR)
    cmake_language(DEFER CALL leave_back_ends_unoptimised)
endif()

# For archives, as CMAKE_PROJECT_INCLUDE.

set(KEEP_TOOLS_OPTIMISED ON)
include("${CMAKE_CURRENT_LIST_DIR}/../quick-build.cmake")

# For `ci/package --trial`, whose result is not for users.
if (EXPERT_ARENA_TRIAL AND CMAKE_CURRENT_SOURCE_DIR STREQUAL CMAKE_SOURCE_DIR)
    set(CMAKE_CXX_FLAGS_RELEASE "-O0 -DNDEBUG")
    if (MINGW)
        # Unoptimised templates make more sections than a plain object file can have.
        string(APPEND CMAKE_CXX_FLAGS_RELEASE " -Wa,-mbig-obj")
    endif()
endif()

function(leave_cuda_unoptimised)
    if (EXPERT_ARENA_TRIAL AND TARGET ggml-cuda)
        target_compile_options(ggml-cuda PRIVATE -O0 --Ofast-compile=max)
    endif()
endfunction()

# GCC 12's AMX intrinsics pass a stride as a `long`, which on Windows is too narrow to assemble.
function(leave_out_amx)
    if (MINGW)
        target_compile_options(ggml-cpu-sapphirerapids PRIVATE -mno-amx-tile -mno-amx-int8)
    endif()
endfunction()

if (CMAKE_CURRENT_SOURCE_DIR STREQUAL CMAKE_SOURCE_DIR)
    cmake_language(DEFER CALL leave_out_amx)
    cmake_language(DEFER CALL leave_cuda_unoptimised)
endif()

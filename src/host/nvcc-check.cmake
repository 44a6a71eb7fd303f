# Refuses an `nvcc_version` that is known to give wrong output: https://github.com/ggml-org/llama.cpp/issues/28581

if (nvcc_version VERSION_GREATER_EQUAL 13.2 AND nvcc_version VERSION_LESS 13.2.86)
    message(FATAL_ERROR
        "nvcc ${nvcc_version} miscompiles IQ types for RTX 50 cards. Use CUDA 13.2.2 or later, or 13.1 or earlier")
endif()

// What --expert-cache-kernel can choose. The modes between baseline and automatic are the library's kernels, and have
// its numbers.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace expert_cache {

constexpr uint32_t baseline_kernel  = 0;
constexpr uint32_t fast_kernel      = 3;
constexpr uint32_t automatic_kernel = 4;
constexpr uint32_t kernel_modes     = 5;

// No mode, but what fast uses for a type that it does not cover: ggml's dot product, which knows nothing of batches.
constexpr uint32_t row_by_row_kernel = 5;

constexpr const char * kernel_names[kernel_modes] = { "baseline", "hoisted", "vnni", "fast", "auto" };

// The kernel to use in each mode: one of the library's, or baseline_kernel for ggml's own.
using kernel_table = std::array<uint8_t, kernel_modes>;

inline std::optional<uint32_t> kernel_mode_named(std::string_view name) {
    for (uint32_t mode = 0; mode < kernel_modes; ++mode) {
        if (name == kernel_names[mode]) {
            return mode;
        }
    }
    return std::nullopt;
}

}  // namespace expert_cache

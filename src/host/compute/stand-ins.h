// Finds the nodes of a graph that one of the library's kernels can compute.
#pragma once

#include "ggml.h"

namespace expert_cache {

// It checks each kind of node the first time that it meets one. Marks mean nothing to back ends other than the CPU's.
void mark_stand_ins(ggml_cgraph * graph);

}  // namespace expert_cache

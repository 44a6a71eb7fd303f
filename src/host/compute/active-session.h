// The session of the graph that this thread is computing.
#pragma once

#include "compute/session.h"

namespace expert_cache {

// With no session, as in a dry run, the graph's experts count as zero.
void enter_graph(session * experts);
void leave_graph();

// Null if the graph has none. Both end the process if the thread is in no graph.
session *       active_session();
expert_stream & active_stream();

}  // namespace expert_cache

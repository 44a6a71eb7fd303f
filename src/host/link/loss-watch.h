// Whether a device has gone away. Only one that is reached by RPC can.
#pragma once

namespace expert_cache {

// From here on, losing an RPC server fails requests instead of ending the process.
void watch_for_device_loss();

// What to tell the user, or null if no device has been lost since the watch began.
const char * device_loss();

}  // namespace expert_cache

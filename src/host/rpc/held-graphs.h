// The graphs that an RPC server can still compute again by their ids. It drops them all when any buffer is freed, which
// ggml's client overlooks: a draft's context would then lose the connection whenever its target's buffer grew.
#pragma once

#include <cstdint>
#include <mutex>
#include <unordered_set>

namespace expert_cache {

class held_graphs {
  public:
    bool contains(uint64_t id) const {
        std::lock_guard<std::mutex> lock(mutex);
        return ids.count(id) > 0;
    }

    void add(uint64_t id) {
        std::lock_guard<std::mutex> lock(mutex);
        ids.insert(id);
    }

    void clear() {
        std::lock_guard<std::mutex> lock(mutex);
        ids.clear();
    }

  private:
    mutable std::mutex           mutex;
    std::unordered_set<uint64_t> ids;
};

}  // namespace expert_cache

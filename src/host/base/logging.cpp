#include "base/logging.h"

#include "expert_arena.h"
#include "src/llama-impl.h"

#include <mutex>
#include <set>

namespace expert_cache {
namespace {

// Global: libllama's own info messages are hidden by default, so a tool may supply its log.
void (*tool_log)(const char * line) = nullptr;

}  // namespace

void send_info_to(void (*log)(const char * line)) {
    tool_log = log;
}

void log_info(const std::string & text) {
    const std::string line = "expert cache: " + text + "\n";
    if (tool_log != nullptr) {
        tool_log(line.c_str());
    } else {
        LLAMA_LOG_INFO("%s", line.c_str());
    }
}

void log_info_once(const std::string & text) {
    // Global: these are facts about the process's one target, met again at every prompt.
    static std::mutex            mutex;
    static std::set<std::string> said;

    std::lock_guard<std::mutex> lock(mutex);
    const bool                  is_new = said.insert(text).second;
    if (is_new) {
        log_info(text);
    }
}

void log_warning(const std::string & text) {
    LLAMA_LOG_WARN("expert cache: %s\n", text.c_str());
}

void log_error(const std::string & text) {
    LLAMA_LOG_ERROR("expert cache: %s\n", text.c_str());
}

void log_from_library(void *, uint32_t level, const char * message) {
    if (level == EXPERT_ARENA_LOG_WARNING) {
        log_warning(message);
    } else {
        log_info(message);
    }
}

}  // namespace expert_cache

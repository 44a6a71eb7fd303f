// Exits with 0 if the end of a stop_scope waits for a stop that is under way.
#include "server/signal-relay.h"

#include <atomic>
#include <chrono>
#include <csignal>
#include <future>
#include <thread>

int main() {
    std::promise<void>      begun;
    const std::future<void> beginning = begun.get_future();
    std::atomic<bool>       has_ended{ false };
    {
        const expert_cache::stop_scope   scope;
        const expert_cache::stop_handler relay = expert_cache::relay_to_own_thread([&](int) {
            begun.set_value();
            std::this_thread::sleep_for(std::chrono::milliseconds(200));
            has_ended = true;
        });
        relay(SIGTERM);
        beginning.wait();
    }
    return has_ended ? 0 : 1;
}

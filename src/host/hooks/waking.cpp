#include "hooks/waking.h"

#include "base/failure-record.h"
#include "base/library.h"
#include "hooks/failures.h"

#include <atomic>
#include <chrono>
#include <string>
#include <thread>

namespace expert_cache {
namespace {

using std::chrono::steady_clock;

// For the requests that a loss has failed to end, and the server to fall asleep.
constexpr std::chrono::seconds      time_to_fall_asleep(5);
// A worker that took longer to be found lost has hung, and would be waited for a second time.
constexpr std::chrono::milliseconds time_to_answer(900);
constexpr std::chrono::milliseconds pause(10);

// Global: requests wake the server from threads of their own, which share nothing of ours.
std::mutex               turn_mutex;  // guards the next two
std::string              last_refusal;
steady_clock::time_point last_refusal_time;
std::atomic<bool>        is_waking{ false };
std::atomic<bool>        has_failed_wake{ false };

[[noreturn]] void refuse(const std::string & cause) {
    last_refusal      = "Expert cache: " + cause;
    last_refusal_time = steady_clock::now();
    throw unavailable(last_refusal);
}

void wait_for_sleep(const std::function<bool()> & is_sleeping) {
    const auto deadline = steady_clock::now() + time_to_fall_asleep;
    while (!is_sleeping()) {
        if (steady_clock::now() > deadline) {
            refuse(expert_engine_device_loss());
        }
        std::this_thread::sleep_for(pause);
    }
}

}  // namespace

bool may_lose_device() {
    return expert_engine_is_watching_devices();
}

bool must_sleep_after_loss() {
    return !is_waking && has_lost_device();
}

wake_turn::wake_turn(const std::function<bool()> & is_sleeping) {
    const auto arrival = steady_clock::now();
    lock               = std::unique_lock<std::mutex>(turn_mutex);
    // Otherwise each request in line would wait out a hung device in turn.
    if (last_refusal_time > arrival) {
        throw unavailable(last_refusal);
    }
    // A worker that was restarted while idle then costs no request.
    const auto before_roll = steady_clock::now();
    expert_engine_call_roll();
    if (const char * loss = expert_engine_device_loss()) {
        const bool has_waited_it_out = steady_clock::now() - before_roll > time_to_answer;
        if (has_waited_it_out) {
            refuse(loss);
        }
        wait_for_sleep(is_sleeping);
    }
    if (is_sleeping()) {
        forget_last_failure();
        if (expert_engine_prepare_to_wake() != EXPERT_ARENA_OK) {
            refuse(expert_arena_last_error());
        }
    }
    is_waking = true;
}

wake_turn::~wake_turn() {
    is_waking = false;
}

bool note_failed_wake() {
    has_failed_wake = may_lose_device();
    return has_failed_wake;
}

bool has_failed_to_wake() {
    return has_failed_wake;
}

void throw_if_failed_to_wake() {
    if (!has_failed_wake.exchange(false)) {
        return;
    }
    const bool has_cause = has_lost_device() || !last_failure_cause().empty();
    refuse("the model cannot be loaded again: " + (has_cause ? last_failure_cause() : "the server's log says why"));
}

}  // namespace expert_cache

// llama-expert-worker: an RPC server for this machine's CPU, which takes the experts of its layers from its own copy of
// the model. `expert-arena worker` runs it.

#include "arg.h"
#include "base/library.h"
#include "ggml-backend.h"
#include "ggml-rpc.h"
#include "hooks/flags.h"
#include "log.h"
#include "server/signal-relay.h"

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <thread>

namespace {

constexpr const char * usage =
    "usage: llama-expert-worker MODEL [--listen ADDRESS:PORT] [--threads N] [--expert-cache-... FLAGS]\n"
    "       llama-expert-worker --describe HOST:PORT\n";

struct worker_options {
    std::string model;
    std::string endpoint = "127.0.0.1:50052";
    // As for ggml-rpc-server, since attention's bits depend on it.
    int         threads  = std::max(1U, std::thread::hardware_concurrency() / 2);
    std::string described;
};

worker_options parse(int argc, char ** argv) {
    worker_options chosen;
    for (int index = 1; index < argc; ++index) {
        if (expert_cache::take_flag(argc, argv, index)) {
            continue;
        }
        const std::string word      = argv[index];
        const bool        has_value = index + 1 < argc;
        if (word == "--listen" && has_value) {
            chosen.endpoint = argv[++index];
        } else if (word == "--threads" && has_value) {
            chosen.threads = std::atoi(argv[++index]);
        } else if (word == "--describe" && has_value) {
            chosen.described = argv[++index];
        } else if (word[0] != '-' && chosen.model.empty()) {
            chosen.model = word;
        } else {
            throw std::invalid_argument("a worker does not take " + word + "\n" + usage);
        }
    }
    if (chosen.threads < 1 || chosen.model.empty() == chosen.described.empty()) {
        throw std::invalid_argument(usage);
    }
    return chosen;
}

template <typename function_type> function_type * rpc_function(const char * name) {
    ggml_backend_reg_t rpc = ggml_backend_reg_by_name("RPC");
    if (rpc == nullptr) {
        throw std::runtime_error("the RPC back end is missing from this build");
    }
    return reinterpret_cast<function_type *>(ggml_backend_reg_get_proc_address(rpc, name));
}

void describe(const std::string & address) {
    const auto add_server = rpc_function<decltype(ggml_backend_rpc_add_server)>("ggml_backend_rpc_add_server");

    bool is_worker = false;
    expert_cache::check(expert_engine_greet(address.c_str(), &is_worker));
    ggml_backend_reg_t    server = is_worker ? nullptr : add_server(address.c_str());
    std::vector<uint64_t> free_by_device;
    for (size_t index = 0; server != nullptr && index < ggml_backend_reg_dev_count(server); ++index) {
        size_t free_bytes  = 0;
        size_t total_bytes = 0;
        ggml_backend_dev_memory(ggml_backend_reg_dev_get(server, index), &free_bytes, &total_bytes);
        free_by_device.push_back(free_bytes);
    }
    const char * json = nullptr;
    expert_cache::check(
        expert_engine_describe_remote(address.c_str(), free_by_device.data(), free_by_device.size(), &json));
    puts(json);
}

void note_unused_gpus() {
    for (size_t index = 0; index < ggml_backend_dev_count(); ++index) {
        ggml_backend_dev_t device = ggml_backend_dev_get(index);
        const auto         type   = ggml_backend_dev_type(device);
        if (type == GGML_BACKEND_DEVICE_TYPE_GPU || type == GGML_BACKEND_DEVICE_TYPE_IGPU) {
            LOG_WRN("a worker computes on its CPU, and does not use %s\n", ggml_backend_dev_description(device));
        }
    }
}

// The arena saves its profile, and writes to its SSD tier, as the server's connection ends.
void stop(int) {
    expert_engine_stop_worker();
    common_log_flush(common_log_main());
    std::_Exit(0);
}

void stop_at_signals() {
    // Global: a signal handler has no argument for it.
    static const expert_cache::stop_handler relay = expert_cache::relay_to_own_thread(stop);
    for (const int number : { SIGINT, SIGTERM }) {
        std::signal(number, [](int received) { relay ? relay(received) : stop(received); });
    }
}

// It returns only by throwing.
void serve(const worker_options & chosen) {
    const auto start_server = rpc_function<decltype(ggml_backend_rpc_start_server)>("ggml_backend_rpc_start_server");

    expert_cache::check(expert_engine_become_worker(chosen.model.c_str(), chosen.threads, llama_print_system_info()));
    stop_at_signals();
    note_unused_gpus();
    if (chosen.endpoint.rfind("127.", 0) != 0) {
        LOG_WRN(
            "RPC has no authentication or encryption: anyone who can reach %s can read the prompts, and take over this "
            "process. Use a network that you trust, an SSH tunnel or WireGuard\n",
            chosen.endpoint.c_str());
    }
    ggml_backend_dev_t cpu = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
    start_server(chosen.endpoint.c_str(), nullptr, chosen.threads, 1, &cpu);
    throw std::runtime_error("cannot listen on " + chosen.endpoint + ": the port is taken, or the address is not ours");
}

}  // namespace

int main(int argc, char ** argv) {
#ifdef _WIN32
    _putenv_s("GGML_RPC_NO_RDMA", "1");
#else
    // Timeouts and heartbeats work over TCP alone.
    setenv("GGML_RPC_NO_RDMA", "1", 1);
    std::signal(SIGPIPE, SIG_IGN);
#endif
    try {
        const worker_options chosen = parse(argc, argv);
        ggml_backend_load_all();
        if (chosen.described.empty()) {
            serve(chosen);
        } else {
            describe(chosen.described);
        }
        return 0;
    } catch (const std::exception & error) {
        common_log_flush(common_log_main());
        fprintf(stderr, "error: %s\n", error.what());
        return 1;
    }
}

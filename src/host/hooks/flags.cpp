#include "hooks/flags.h"

#include "arg.h"
#include "base/library.h"
#include "base/logging.h"
#include "log.h"

#include <algorithm>
#include <utility>

namespace expert_cache {
namespace {

// llama.cpp's handlers can capture nothing, so one is made for each place in the library's table.
constexpr size_t most_flags = 64;

void log_to_tool(const char * line) {
    LOG_INF("%s", line);
}

void set_flag(size_t index, const std::string & value) {
    if (expert_engine_set_flag(index, value.c_str()) != EXPERT_ARENA_OK) {
        throw std::invalid_argument(expert_arena_last_error());
    }
}

void print_version(common_params &) {
    puts(version().c_str());
    exit(0);
}

template <size_t index> void set_switch(common_params &, bool is_on) {
    set_flag(index, is_on ? "on" : "off");
}

template <size_t index> void set_value(common_params &, const std::string & value) {
    set_flag(index, value);
}

common_arg argument_for(const expert_engine_flag & flag,
                        void (*on_switch)(common_params &, bool),
                        void (*on_value)(common_params &, const std::string &)) {
    if (flag.negation != nullptr) {
        return common_arg({ flag.name }, { flag.negation }, flag.help, on_switch).set_env(flag.variable);
    }
    if (flag.value_hint != nullptr) {
        return common_arg({ flag.name }, flag.value_hint, flag.help, on_value).set_env(flag.variable);
    }
    return common_arg({ flag.name }, flag.help, print_version);
}

template <size_t... indices> std::vector<common_arg> arguments_at(std::index_sequence<indices...>) {
    const decltype(&set_switch<0>) on_switch[] = { set_switch<indices>... };
    const decltype(&set_value<0>)  on_value[]  = { set_value<indices>... };

    std::vector<common_arg> all;
    expert_engine_flag      flag = {};
    for (size_t index = 0; expert_engine_flag_at(index, &flag); ++index) {
        GGML_ASSERT(index < most_flags);
        all.push_back(argument_for(flag, on_switch[index], on_value[index]));
    }
    return all;
}

// Global: take_flag() is called once for each argument, and its caller keeps nothing for it.
repeated_flag taken_so_far;

// Runs a flag's handler as llama.cpp's parser would, moving `index` past its value if it has one.
void apply_flag(const common_arg & flag, const std::string & name, int argc, char ** argv, int & index) {
    common_params unused;
    if (flag.handler_bool != nullptr) {
        const bool is_on = name == flag.args[0];
        flag.handler_bool(unused, is_on);
        return;
    }
    if (flag.handler_void != nullptr) {
        flag.handler_void(unused);
        return;
    }
    ++index;
    if (index >= argc) {
        throw std::invalid_argument("expected a value");
    }
    flag.handler_string(unused, taken_so_far.with_earlier(name, argv[index]));
}

}  // namespace

bool repeated_flag::is(const std::string & name) {
    expert_engine_flag flag = {};
    for (size_t index = 0; expert_engine_flag_at(index, &flag); ++index) {
        if (flag.adds_up && name == flag.name) {
            return true;
        }
    }
    return false;
}

std::string repeated_flag::with_earlier(const std::string & name, const std::string & value) {
    if (!is(name)) {
        return value;
    }
    lines += lines.empty() ? value : "\n" + value;
    return lines;
}

std::string plain_value(const std::string & name, const std::string & value) {
    const char * plain = value.c_str();
    if (expert_engine_plain_value(name.c_str(), value.c_str(), &plain) != EXPERT_ARENA_OK) {
        throw std::invalid_argument(expert_arena_last_error());
    }
    return plain;
}

std::vector<common_arg> flags() {
    send_info_to(log_to_tool);
    options();
    return arguments_at(std::make_index_sequence<most_flags>());
}

bool take_flag(int argc, char ** argv, int & index) {
    std::string name = argv[index];
    std::replace(name.begin(), name.end(), '_', '-');
    for (const common_arg & flag : flags()) {
        const bool is_negation = !flag.args_neg.empty() && name == flag.args_neg[0];
        if (name != flag.args[0] && !is_negation) {
            continue;
        }
        try {
            apply_flag(flag, name, argc, argv, index);
        } catch (const std::exception & error) {
            fprintf(stderr, "error while handling argument \"%s\": %s\n", name.c_str(), error.what());
            exit(1);
        }
        return true;
    }
    return false;
}

void print_flags() {
    for (const common_arg & flag : flags()) {
        std::string usage = std::string(flag.args[0]) + " ";
        if (flag.value_hint != nullptr) {
            usage += flag.value_hint;
        }
        printf("  %-49s %s\n", usage.c_str(), flag.help.c_str());
    }
}

}  // namespace expert_cache

// The live kernel switch, and the stamp that says which mode made each response.

#include "hooks/tools.h"
#include "server/http-endpoints.h"
#include "tools/server/server-context.h"

#include <algorithm>
#include <mutex>

namespace expert_cache {
namespace {

const std::string control_route  = "/expert-cache/kernel";
constexpr size_t  max_body_bytes = 1024;

std::mutex mutex;
uint64_t   generation = 0;
int        requests   = 0;

// Under the mutex.
json state() {
    return {
        { "mode",       kernel_names[kernel_mode()] },
        { "generation", generation                  }
    };
}

// Keeps the mode as it is, while a request is queued or running.
struct ticket {
    json stamp;

    ticket() {
        std::lock_guard<std::mutex> lock(mutex);
        ++requests;
        stamp = state();
    }

    ticket(const ticket &) = delete;

    ~ticket() {
        std::lock_guard<std::mutex> lock(mutex);
        --requests;
    }
};

server_http_res_ptr answer(int status, const json & body) {
    auto reply    = std::make_unique<server_http_res>();
    reply->status = status;
    reply->data   = safe_json_to_str(body);
    return reply;
}

server_http_res_ptr refuse(int status, const char * type, const std::string & message) {
    return answer(status, {
                              { "error", { { "code", status }, { "message", message }, { "type", type } } }
    });
}

// Adds a field to each object that starts a line with `opening`. JSON strings hold no line breaks.
void stamp_objects(std::string & text, const std::string & opening, const std::string & field) {
    for (size_t at = 0; (at = text.find(opening + '"', at)) != std::string::npos; at += opening.size()) {
        if (at == 0 || text[at - 1] == '\n') {
            text.insert(at + opening.size(), field);
        }
    }
}

server_http_context::handler_t stamped(server_http_context::handler_t handler) {
    return [handler](const server_http_req & request) {
        auto                held                     = std::make_shared<ticket>();
        server_http_res_ptr reply                    = handler(request);
        const std::string   field                    = "\"expert_cache_kernel\":" + safe_json_to_str(held->stamp) + ",";
        reply->headers["X-Expert-Cache-Kernel-Mode"] = held->stamp.at("mode").get<std::string>();
        reply->headers["X-Expert-Cache-Kernel-Generation"] = safe_json_to_str(held->stamp.at("generation"));
        const bool has_events = reply->content_type.find("event-stream") != std::string::npos;
        if (reply->is_stream()) {
            reply->next = [next = reply->next, held, field, has_events](std::string & chunk) mutable {
                const bool has_more = next(chunk);
                if (has_events) {
                    stamp_objects(chunk, "data: {", field);
                }
                if (!has_more) {
                    held.reset();
                }
                return has_more;
            };
        } else if (reply->content_type.find("json") != std::string::npos) {
            stamp_objects(reply->data, "{", field);
        }
        return reply;
    };
}

// Empty unless the body is a small JSON object with a mode.
std::string mode_named_in(const std::string & body) try {
    return body.size() <= max_body_bytes ? json::parse(body).at("mode").get<std::string>() : "";
} catch (const std::exception &) {
    return "";
}

server_http_res_ptr switch_kernel(const server_http_req & request) {
    const std::string name = mode_named_in(request.body);
    const uint32_t mode = std::find(std::begin(kernel_names), std::end(kernel_names), name) - std::begin(kernel_names);
    if (mode == std::size(kernel_names)) {
        return refuse(400, "invalid_request_error",
                      "expected {\"mode\": MODE}, where MODE is auto, baseline, hoisted or vnni");
    }
    if (const std::string why = kernel_objection(mode); !why.empty()) {
        return refuse(400, "invalid_request_error", name + " is not supported: " + why);
    }
    std::lock_guard<std::mutex> lock(mutex);
    if (requests > 0) {
        return refuse(409, "conflict_error", "a request is running or queued; try again when the server is idle");
    }
    kernel_mode() = mode;
    ++generation;
    return answer(200, state());
}

}  // namespace

void add_control_routes(const server_http_context & http, server_routes * routes) {
    if (!options().enabled || !options().control) {
        return;
    }
    const server_http_context::handler_t not_here = [](const server_http_req &) {
        return refuse(501, "not_supported_error", "kernels cannot be switched in multi-model serving");
    };
    const server_http_context::handler_t current = [](const server_http_req &) {
        std::lock_guard<std::mutex> lock(mutex);
        return answer(200, state());
    };
    http.get(control_route, routes != nullptr ? current : not_here);
    http.post(control_route, routes != nullptr ? switch_kernel : not_here);
    // The server's /predict calls handlers by name, which would pass by the check on the peer.
    http.handlers.erase(control_route);
    if (routes == nullptr) {
        return;
    }
    for (auto * handler :
         { &routes->post_completions, &routes->post_completions_oai, &routes->post_chat_completions,
           &routes->post_responses_oai, &routes->post_anthropic_messages, &routes->post_infill,
           &routes->post_embeddings, &routes->post_embeddings_oai, &routes->post_rerank,
           &routes->post_transcriptions_oai, &routes->post_tts, &routes->post_speech_oai, &routes->post_systemone }) {
        *handler = stamped(*handler);
    }
    routes->ws_realtime = [talk = routes->ws_realtime](const server_http_req &        request,
                                                       server_http_context::ws_conn & connection) {
        const ticket held;
        talk(request, connection);
    };
}

bool is_control_route(const std::string & path) {
    return options().enabled && options().control && string_ends_with(path, control_route);
}

std::string control_refusal() {
    return refuse(403, "permission_error",
                  "kernels can be switched only from this machine, and not by another site's page")
        ->data;
}

}  // namespace expert_cache

#include "server/kernel-switch.h"

#include "base/library.h"
#include "tools/server/server-context.h"

#include <mutex>

namespace expert_cache {
namespace {

using handler = server_http_context::handler_t;

constexpr size_t max_body_bytes = 1024;

// All the handlers share one.
struct switch_state {
    std::mutex mutex;
    uint64_t   generation      = 0;  // counts the switches
    int        active_requests = 0;

    // Call it under the mutex.
    json describe() const {
        return {
            { "mode",       expert_engine_kernel_name() },
            { "generation", generation                  }
        };
    }
};

// Keeps the mode as it is, while a request is queued or running.
class mode_hold {
  public:
    explicit mode_hold(std::shared_ptr<switch_state> shared) : state(std::move(shared)) {
        std::lock_guard<std::mutex> lock(state->mutex);
        ++state->active_requests;
        stamp = state->describe();
    }

    mode_hold(const mode_hold &) = delete;

    ~mode_hold() {
        std::lock_guard<std::mutex> lock(state->mutex);
        --state->active_requests;
    }

    json stamp;

  private:
    const std::shared_ptr<switch_state> state;
};

server_http_res_ptr answer(int status, const json & body) {
    auto reply    = std::make_unique<server_http_res>();
    reply->status = status;
    reply->data   = safe_json_to_str(body);
    return reply;
}

server_http_res_ptr refuse(int status, const char * type, const std::string & message) {
    const json error = {
        { "code",    status  },
        { "message", message },
        { "type",    type    }
    };
    return answer(status, {
                              { "error", error }
    });
}

// Adds a field to each object that starts a line with `opening`. JSON strings hold no line breaks, so none is changed.
void stamp_objects(std::string & text, const std::string & opening, const std::string & field) {
    // The field ends in a comma, so the object must have another.
    const std::string wanted = opening + '"';

    size_t at = text.find(wanted);
    while (at != std::string::npos) {
        const bool starts_line = at == 0 || text[at - 1] == '\n';
        if (starts_line) {
            text.insert(at + opening.size(), field);
        }
        at = text.find(wanted, at + opening.size());
    }
}

// A stream is still being computed after its handler returns, so it keeps the hold until its last chunk.
void stamp_stream(server_http_res & reply, std::shared_ptr<mode_hold> hold, const std::string & field) {
    const bool has_events = reply.content_type.find("event-stream") != std::string::npos;

    reply.next = [next = reply.next, hold, field, has_events](std::string & chunk) mutable {
        const bool has_more = next(chunk);
        if (has_events) {
            stamp_objects(chunk, "data: {", field);
        }
        if (!has_more) {
            hold.reset();
        }
        return has_more;
    };
}

handler stamped(const handler & inner, const std::shared_ptr<switch_state> & state) {
    return [inner, state](const server_http_req & request) {
        const auto          hold  = std::make_shared<mode_hold>(state);
        server_http_res_ptr reply = inner(request);

        reply->headers["X-Expert-Cache-Kernel-Mode"]       = hold->stamp.at("mode").get<std::string>();
        reply->headers["X-Expert-Cache-Kernel-Generation"] = safe_json_to_str(hold->stamp.at("generation"));

        const std::string field = "\"expert_cache_kernel\":" + safe_json_to_str(hold->stamp) + ",";
        if (reply->is_stream()) {
            stamp_stream(*reply, hold, field);
        } else if (reply->content_type.find("json") != std::string::npos) {
            stamp_objects(reply->data, "{", field);
        }
        return reply;
    };
}

// Empty unless the body is a small JSON object with a mode.
std::string mode_named_in(const std::string & body) {
    if (body.size() > max_body_bytes) {
        return "";
    }
    try {
        return json::parse(body).at("mode").get<std::string>();
    } catch (const std::exception &) {
        return "";
    }
}

server_http_res_ptr show_kernel(switch_state & state) {
    std::lock_guard<std::mutex> lock(state.mutex);
    return answer(200, state.describe());
}

server_http_res_ptr switch_kernel(switch_state & state, const server_http_req & request) {
    const std::string name      = mode_named_in(request.body);
    const std::string objection = objection_in(expert_engine_switch_kernel(name.c_str(), true));
    if (!objection.empty()) {
        return refuse(400, "invalid_request_error", objection);
    }
    std::lock_guard<std::mutex> lock(state.mutex);
    if (state.active_requests > 0) {
        return refuse(409, "conflict_error", "a request is running or queued; try again when the server is idle");
    }
    check(expert_engine_switch_kernel(name.c_str(), false));
    ++state.generation;
    return answer(200, state.describe());
}

server_http_res_ptr refuse_as_unsupported(const server_http_req &) {
    return refuse(501, "not_supported_error", "kernels cannot be switched in multi-model serving");
}

void add_handlers(const server_http_context & http, const handler & get, const handler & post) {
    http.get(kernel_switch_path, get);
    http.post(kernel_switch_path, post);
    // The server's /predict calls the handlers in this table by name, which would pass by the check on the peer.
    http.handlers.erase(kernel_switch_path);
}

}  // namespace

void add_kernel_switch(const server_http_context & http, server_routes & routes) {
    const auto state = std::make_shared<switch_state>();

    const handler get = [state](const server_http_req &) {
        return show_kernel(*state);
    };
    const handler post = [state](const server_http_req & request) {
        return switch_kernel(*state, request);
    };
    add_handlers(http, get, post);

    handler * const decoding_handlers[] = {
        &routes.post_completions,
        &routes.post_completions_oai,
        &routes.post_chat_completions,
        &routes.post_responses_oai,
        &routes.post_anthropic_messages,
        &routes.post_infill,
        &routes.post_embeddings,
        &routes.post_embeddings_oai,
        &routes.post_rerank,
        &routes.post_transcriptions_oai,
        &routes.post_tts,
        &routes.post_speech_oai,
        &routes.post_systemone,
    };
    for (handler * each : decoding_handlers) {
        *each = stamped(*each, state);
    }
    routes.ws_realtime = [inner = routes.ws_realtime, state](const server_http_req &        request,
                                                             server_http_context::ws_conn & connection) {
        const mode_hold hold(state);
        inner(request, connection);
    };
}

void add_unsupported_kernel_switch(const server_http_context & http) {
    add_handlers(http, refuse_as_unsupported, refuse_as_unsupported);
}

std::string kernel_switch_forbidden() {
    return refuse(403, "permission_error",
                  "kernels can be switched only from this machine, and not by another site's page")
        ->data;
}

}  // namespace expert_cache

// The scheduler's adapter: adds what a request cost to the `timings` of its last result.
#pragma once

#include "server-task.h"

#include <utility>

namespace ggml_lf {

// The object that has the timings, or null. The base gives none on /v1/messages, nor in a whole reply of /v1/responses.
inline json * holder_of_timings(json & reply, task_response_type type) {
    if (!reply.is_array()) {
        const bool is_chat = type == TASK_RESPONSE_TYPE_ANTHROPIC || type == TASK_RESPONSE_TYPE_OAI_RESP;
        return is_chat || reply.contains("timings") ? &reply : nullptr;
    }
    for (json & event : reply) {
        json & data = event.contains("event") ? event.at("data") : event;
        if (data.contains("timings") || json_value(data, "type", std::string()) == "message_delta") {
            return &data;
        }
    }
    return nullptr;
}

inline json to_json_with_cost(server_task_result_cmpl_final & result) {
    const json cost  = std::exchange(result.lf_cost, json());
    json       reply = result.to_json();
    result.lf_cost   = cost;
    if (json * holder = holder_of_timings(reply, result.res_type)) {
        json & timings = (*holder)["timings"];
        timings        = result.stats.to_json();
        for (const auto & [name, value] : cost.items()) {
            timings[name] = value;
        }
    }
    return reply;
}

} // namespace ggml_lf

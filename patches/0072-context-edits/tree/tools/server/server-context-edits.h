// Applies Anthropic's context_management to a request that has been converted to Chat Completions.
#pragma once

#include "server-common.h"

#include <algorithm>
#include <functional>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

namespace context_edits {

constexpr const char * CLEARED_RESULT = "[This tool result was cleared to save context.]";

using token_counter = std::function<int64_t(const json & messages)>;

[[noreturn]] inline void refuse(const std::string & why) { throw std::invalid_argument("'context_management' " + why); }

inline std::string type_of(const json & object) { return json_value(object, "type", std::string()); }

inline std::string role_of(const json & message) { return json_value(message, "role", std::string()); }

// The number in a field of the form {"type": unit, "value": 3}.
inline int64_t amount(const json & edit, const char * field, const std::string & unit, int64_t usual) {
    const json given = json_value(edit, field, json());
    if (given.is_null()) {
        return usual;
    }
    const json value = json_value(given, "value", json());
    if (type_of(given) != unit || !value.is_number_integer() || value.get<int64_t>() < 0) {
        refuse(std::string("needs '") + field + "' to have the type \"" + unit + "\" and a 'value' of 0 or more");
    }
    return value.get<int64_t>();
}

inline bool lists(const json & names, const std::string & name) {
    return names.is_array() && std::any_of(names.begin(), names.end(), [&](const json & each) { return each == name; });
}

// Returns how many turns lost their reasoning. A turn runs from a user's message through any number of tool calls.
inline int64_t clear_thinking(const json & edit, json & messages) {
    const json keep = json_value(edit, "keep", json());
    if (keep == "all" || type_of(keep) == "all") {
        return 0;
    }
    const int64_t n_kept = amount(edit, "keep", "thinking_turns", 1);
    int64_t       n_seen = 0;
    bool          is_new = true;
    for (size_t i = messages.size(); i-- > 0;) {
        json & message = messages.at(i);
        is_new |= role_of(message) == "user" && (i == 0 || role_of(messages.at(i - 1)) != "tool");
        if (message.contains("reasoning_content")) {
            n_seen += is_new;
            is_new = false;
            if (n_seen > n_kept) {
                message.erase("reasoning_content");
            }
        }
    }
    return std::max<int64_t>(n_seen - n_kept, 0);
}

// Returns how many results were cleared.
inline int64_t clear_tool_uses(const json & edit, json & messages, const token_counter & count) {
    struct tool_use {
        json * function;
        json * result;
    };
    std::map<std::string, json *> functions;
    std::vector<tool_use>         uses;
    int64_t                       n_uses = 0;
    for (json & message : messages) {
        if (message.contains("tool_calls")) {
            for (json & call : message.at("tool_calls")) {
                functions[json_value(call, "id", std::string())] = &call.at("function");
            }
        }
        if (json * function = functions[json_value(message, "tool_call_id", std::string())];
                function && role_of(message) == "tool") {
            n_uses++;
            if (!lists(json_value(edit, "exclude_tools", json()), function->at("name"))) {
                uses.push_back({ function, &message });
            }
        }
    }
    const bool    counts_uses = type_of(json_value(edit, "trigger", json())) == "tool_uses";
    const int64_t trigger     = amount(edit, "trigger", counts_uses ? "tool_uses" : "input_tokens", 100000);
    const int64_t n_cleared   = (int64_t) uses.size() - amount(edit, "keep", "tool_uses", 3);
    if (n_cleared <= 0 || (counts_uses ? n_uses : count(messages)) <= trigger) {
        return 0;
    }
    const json inputs = json_value(edit, "clear_tool_inputs", json());
    for (int64_t i = 0; i < n_cleared; i++) {
        (*uses[i].result)["content"] = CLEARED_RESULT;
        if (inputs == true || lists(inputs, uses[i].function->at("name"))) {
            (*uses[i].function)["arguments"] = "{}";
        }
    }
    return n_cleared;
}

// Returns the report on the edit, or null if it changed nothing.
inline json apply(const json & edit, json & messages, const token_counter & count) {
    const std::string type        = type_of(edit);
    const bool        is_thinking = type == "clear_thinking_20251015";
    if (!is_thinking && type != "clear_tool_uses_20250919") {
        refuse("has an edit of the type \"" + type + "\", which this server does not support");
    }
    const int64_t least     = amount(edit, "clear_at_least", "input_tokens", 0);
    json          edited    = messages;
    const int64_t n_cleared = is_thinking ? clear_thinking(edit, edited) : clear_tool_uses(edit, edited, count);
    const int64_t n_tokens  = n_cleared == 0 ? 0 : std::max<int64_t>(count(messages) - count(edited), 0);
    if (n_cleared == 0 || n_tokens < least) {
        return json();
    }
    messages = std::move(edited);
    return { { "type", type }, { is_thinking ? "cleared_thinking_turns" : "cleared_tool_uses", n_cleared },
        { "cleared_input_tokens", n_tokens } };
}

} // namespace context_edits

// Edits the body's messages, and leaves the reports in its applied_context_edits. An image counts as its marker's text.
inline void server_edit_context(const llama_vocab * vocab, const server_chat_params & opt, json & body) {
    using namespace context_edits;

    if (body.contains("applied_context_edits")) {
        body.erase("applied_context_edits");
    }
    const json asked = json_value(body, "context_management", json());
    if (asked.is_array() && !asked.empty()) {
        // This is the form of the Responses API.
        refuse("asks for \"" + type_of(asked.front()) + "\", which this server does not support");
    }
    if (asked.empty() || !json_value(body, "messages", json()).is_array()) {
        return;
    }
    const json edits = json_value(asked, "edits", json());
    if (!edits.is_array()) {
        refuse("must be an object with a list of 'edits'");
    }
    const auto count = [&](const json & messages) -> int64_t {
        json plain        = body;
        plain["messages"] = messages;
        plain.erase("context_management");
        common_chat_session     session;
        std::vector<raw_buffer> files;
        const std::string       prompt = oaicompat_chat_params_parse(vocab, plain, opt, files, session).at("prompt");
        return common_tokenize(vocab, prompt, true, true).size();
    };
    json reports = json::array();
    for (const json & edit : edits) {
        if (const json report = context_edits::apply(edit, body.at("messages"), count); !report.is_null()) {
            reports.push_back(report);
        }
    }
    body["applied_context_edits"] = reports;
}

// `reply` is a whole message, or a stream's message_delta.
inline void server_report_context_edits(const json & reports, json & reply) {
    if (reports.is_array()) {
        reply["context_management"] = json{ { "applied_edits", reports } };
    }
}

inline void server_report_tokens_before_edits(const json & reports, json & reply) {
    if (reports.is_array()) {
        int64_t n_tokens = reply.at("input_tokens").get<int64_t>();
        for (const json & report : reports) {
            n_tokens += report.at("cleared_input_tokens").get<int64_t>();
        }
        reply["context_management"] = json{ { "original_input_tokens", n_tokens } };
    }
}

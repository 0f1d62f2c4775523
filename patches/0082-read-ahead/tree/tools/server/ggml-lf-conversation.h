// Keeps a chat's request until its reply has ended, and then offers the scheduler a way to render its next turn.
#pragma once

#include "ggml-lf-next-turns.h"
#include "server-queue.h"

namespace ggml_lf {

struct conversation {
    // The request in the form of Chat Completions, after its images and sounds have been loaded into `files`.
    json                    request;
    std::vector<raw_buffer> files;
    task_response_type      api;
    common_chat_msg         reply;

    const server_chat_params & chat_params;
    const llama_vocab *        vocab;
    mtmd_context *             mctx;
    mtmd_helper_init_opt       media_options;

    next_turn_tokens render(bool was_cut) const {
        const bool has_reasoning = !reply.reasoning_content.empty();
        // The client may ask for the rest of such a reply, which needs the cells of its reasoning.
        if ((was_cut && has_reasoning) || (reply.content.empty() && reply.tool_calls.empty())) {
            return {};
        }
        const std::string echoed = text_before_client(true);
        const std::string bare   = has_reasoning ? text_before_client(false) : echoed;
        next_turn_tokens  tokens;
        tokens.echoed = tokenize(echoed);
        tokens.bare   = bare == echoed ? tokens.echoed.clone() : tokenize(bare);
        return tokens;
    }

private:
    // The next prompt, up to the first text that only the client knows: a tool's result, or else the user's message.
    std::string text_before_client(bool with_reasoning) const {
        const std::string unknown  = random_string();
        json              next     = request;
        json &            messages = next.at("messages");
        if (continues_last_message()) {
            messages.erase(messages.size() - 1);
        }
        next.erase("continue_final_message");
        next.erase("add_generation_prompt");
        std::for_each(messages.begin(), messages.end(), [&](json & message) { stand_in_for_media(message); });

        const json answer = reply_as_sent_back(with_reasoning);
        messages.push_back(answer);
        for (const json & call : json_value(answer, "tool_calls", json::array())) {
            messages.push_back({ { "role", "tool" }, { "tool_call_id", call.at("id") }, { "content", unknown } });
        }
        if (reply.tool_calls.empty()) {
            messages.push_back({ { "role", "user" }, { "content", unknown } });
        }
        // The session's own prompt may have only the tools that tool_choice allows.
        common_chat_session     session;
        std::vector<raw_buffer> stand_ins;
        const std::string       prompt =
                oaicompat_chat_params_parse(vocab, next, chat_params, stand_ins, session).at("prompt");
        const size_t end = prompt.find(unknown);
        if (end == std::string::npos) {
            throw std::runtime_error("the template leaves out the client's message");
        }
        return prompt.substr(0, end);
    }

    // The reply then includes the text that the request gave it.
    bool continues_last_message() const {
        const json & messages = request.at("messages");
        const bool   is_asked =
                request.contains("continue_final_message") &&
                common_chat_continuation_parse(request.at("continue_final_message")) != COMMON_CHAT_CONTINUATION_NONE;
        return !messages.empty() && json_value(messages.back(), "role", std::string()) == "assistant" &&
               (is_asked || chat_params.prefill_assistant);
    }

    // The base has left a marker for each file, and takes none as input. No URL is fetched a second time.
    void stand_in_for_media(json & message) const {
        if (files.empty() || !message.contains("content") || !message.at("content").is_array()) {
            return;
        }
        const char * type = chat_params.allow_image ? "image_url" : "input_audio";
        for (json & part : message.at("content")) {
            if (json_value(part, "type", std::string()) == "media_marker") {
                part = json{ { "type", type }, { type, json{ { "url", "AAAA" } } } };
            }
        }
    }

    // The reply after its way to the client and back through the conversion of its API.
    json reply_as_sent_back(bool with_reasoning) const {
        common_chat_msg message = reply;
        message.role            = "assistant";
        if (!with_reasoning) {
            message.reasoning_content.clear();
        }
        for (common_chat_tool_call & call : message.tool_calls) {
            if (api == TASK_RESPONSE_TYPE_OAI_RESP) {
                call.id = "call_" + call.id;
            } else if (api == TASK_RESPONSE_TYPE_ANTHROPIC) {
                const json input = json::parse_no_throw(call.arguments);
                call.arguments   = input.is_discarded() ? "{}" : input.dump();
            }
        }
        if (api != TASK_RESPONSE_TYPE_OAI_CHAT && !message.content.empty()) {
            common_chat_msg_content_part & part = message.content_parts.emplace_back();
            part.type                           = "text";
            part.text                           = std::exchange(message.content, "");
        }
        return message.to_json_oaicompat();
    }

    server_tokens tokenize(const std::string & text) const {
        return mctx ? process_mtmd_prompt(mctx, text, files, media_options)
                    : server_tokens(common_tokenize(vocab, text, true, true), false);
    }
};

// It lives as long as a response, whether that is streamed or whole.
class conversation_keeper {
public:
    explicit conversation_keeper(server_response_reader & reader) : reader(reader) {}

    template <typename Server>
    void keep(const Server & server, const json & request, const std::vector<raw_buffer> & files,
            task_response_type api) {
        const bool is_chat = api == TASK_RESPONSE_TYPE_OAI_CHAT || api == TASK_RESPONSE_TYPE_OAI_RESP ||
                             api == TASK_RESPONSE_TYPE_ANTHROPIC;
        // Of several choices, nobody knows which the client will go on with.
        if (offered_turns::are_wanted && is_chat && reader.id_tasks.size() == 1) {
            kept = std::make_shared<conversation>(conversation{
                    request, files, api, {}, server.chat_params, server.vocab, server.mctx, server.init_opt });
        }
    }

    ~conversation_keeper() {
        if (kept && reader.received_count == 1) {
            kept->reply = reader.states[0].chat_msg;
            offered_turns::offer(
                    *reader.id_tasks.begin(), [chat = kept](bool was_cut) { return chat->render(was_cut); });
            server_task alarm(SERVER_TASK_TYPE_NEXT_RESPONSE);
            alarm.id = reader.get_new_id();
            reader.queue_tasks.post(std::move(alarm));
        }
    }

private:
    server_response_reader &      reader;
    std::shared_ptr<conversation> kept;
};

} // namespace ggml_lf

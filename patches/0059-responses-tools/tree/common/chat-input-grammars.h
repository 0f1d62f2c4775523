// Holds a tool's argument `input` to the grammar that its schema gives as "x-grammar".
//
// Each template has its own grammar for a call. That is built with a constant in place of the input, and the constant
// is then replaced by the input's own rules.
#pragma once

#include "chat.h"
#include "gbnf-from-lark.h"
#include "json-schema-to-grammar.h"
#include "log.h"

#include <functional>

class common_chat_input_grammars {
public:
    static bool are_in(const common_chat_templates_inputs & inputs) {
        return std::any_of(inputs.tools.begin(), inputs.tools.end(), [](auto & tool) { return has_grammar(tool); });
    }

    explicit common_chat_input_grammars(const common_chat_templates_inputs & inputs) : plain(inputs) {
        for (size_t i = 0; i < plain.tools.size(); i++) {
            if (has_grammar(plain.tools[i])) {
                common_json schema = common_json::parse(plain.tools[i].parameters);
                grammars[i]        = input_of(schema).at(KEYWORD);
                input_of(schema).erase(KEYWORD);
                plain.tools[i].parameters = schema.dump();
            }
        }
    }

    // The request without the grammars, which gives the prompt and the parser.
    common_chat_templates_inputs plain;

    // The grammar of a reply, or `usual` where the template's has no place for an input's.
    std::string constrain(const common_chat_templates * tmpls, const std::string & usual,
            const std::function<std::string(const common_chat_templates_inputs &)> & grammar_of) const {
        if (usual.empty() || plain.tool_choice == COMMON_CHAT_TOOL_CHOICE_NONE) {
            return usual;
        }
        // A template that writes its strings bare lets them hold anything, but holds a number to its schema.
        const bool is_bare = writes_strings_bare(tmpls);
        auto       marked  = plain;
        for (const auto & [i, format] : grammars) {
            common_json schema = common_json::parse(marked.tools[i].parameters);
            input_of(schema) = common_json{ { "type", is_bare ? "integer" : "string" }, { "const", mark(i, is_bare) } };
            marked.tools[i].parameters = schema.dump();
        }
        std::string gbnf = grammar_of(marked);
        for (const auto & [i, format] : grammars) {
            const std::string constant = gbnf_format_literal(mark(i, is_bare).dump());
            const std::string root     = "input-grammar-" + std::to_string(i);
            const std::string rules    = rules_of(i, root, is_bare);
            if (gbnf.find(constant) == std::string::npos) {
                LOG_WRN("with this chat template, the input of the tool \"%s\" cannot be held to its grammar\n",
                        plain.tools[i].name.c_str());
                return usual;
            }
            string_replace_all(gbnf, constant, is_bare ? root : R"(("\"" )" + root + R"( "\""))");
            gbnf += "\n" + rules;
        }
        return gbnf;
    }

private:
    static constexpr const char * KEYWORD = "x-grammar";

    static common_json & input_of(common_json & schema) { return schema.at("properties").at("input"); }

    static bool has_grammar(const common_chat_tool & tool) {
        if (tool.parameters.find(KEYWORD) == std::string::npos) {
            return false;
        }
        common_json schema = common_json::parse(tool.parameters);
        return schema.contains("properties") && schema.at("properties").contains("input") &&
               input_of(schema).contains(KEYWORD);
    }

    static common_json mark(size_t tool, bool is_number) {
        const int64_t number = 731942865000000 + tool;
        return is_number ? common_json(number) : common_json(std::to_string(number));
    }

    // Whether a call looks the same with a number as with a string of its digits.
    bool writes_strings_bare(const common_chat_templates * tmpls) const {
        const auto render = [&](bool is_number) {
            const common_chat_tool & tool = plain.tools[grammars.begin()->first];
            auto                     chat = plain;
            chat.tools                    = { tool };
            chat.continue_final_message   = COMMON_CHAT_CONTINUATION_NONE;
            chat.messages.assign(3, {});
            chat.messages[0].role         = "user";
            chat.messages[0].content      = "Call it.";
            chat.messages[1].role         = "assistant";
            chat.messages[1].tool_calls   = { { tool.name, common_json{ { "input", mark(0, is_number) } }.dump(),
                      "call12345" } };
            chat.messages[2].role         = "tool";
            chat.messages[2].content      = "Done.";
            chat.messages[2].tool_name    = tool.name;
            chat.messages[2].tool_call_id = "call12345";
            return common_chat_templates_apply(tmpls, chat).prompt.str();
        };
        const std::string with_number = render(true);
        return with_number == render(false) && with_number.find(mark(0, true).dump()) != std::string::npos;
    }

    std::string rules_of(size_t tool, const std::string & root, bool is_bare) const {
        const auto how = is_bare ? gbnf_from::spelling::plain : gbnf_from::spelling::json_string;
        try {
            const std::string syntax     = grammars.at(tool).at("syntax");
            const std::string definition = grammars.at(tool).at("definition");
            if (syntax != "lark" && syntax != "regex") {
                throw std::invalid_argument("its syntax must be \"lark\" or \"regex\"");
            }
            return syntax == "lark" ? gbnf_from::lark::convert(definition, root, how)
                                    : root + " ::= " + gbnf_from::regex::convert(definition, "", how) + "\n";
        } catch (const std::exception & error) {
            throw std::invalid_argument(
                    "the grammar of the tool \"" + plain.tools[tool].name + "\" cannot be used: " + error.what());
        }
    }

    // By the tool's place.
    std::map<size_t, common_json> grammars;
};

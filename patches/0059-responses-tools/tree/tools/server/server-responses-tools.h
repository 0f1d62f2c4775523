// Offers the Responses API's namespace and custom tools to the model as plain functions, which every template has.
#pragma once

#include "server-common.h"

#include <set>
#include <stdexcept>
#include <string>
#include <vector>

struct server_responses_tool {
    std::string space; // It is empty outside a namespace.
    std::string name;
    bool        is_custom;
    json        function; // What the model is offered.
};

inline std::string server_responses_function_name(const std::string & space, const std::string & name) {
    return space.empty() || string_ends_with(space, "__") ? space + name : space + "__" + name;
}

// A custom tool takes free text, which becomes the one argument of a function.
inline json server_responses_custom_as_function(const json & tool) {
    const json        format = json_value(tool, "format", json::object());
    const std::string about  = "The tool's input, as plain text.";
    json              input  = { { "type", "string" }, { "description", about } };
    if (json_value(format, "type", std::string()) == "grammar") {
        input["description"] = about + " It must match this " + json_value(format, "syntax", std::string()) +
                               " grammar:\n" + json_value(format, "definition", std::string());
        input["x-grammar"] = format;
    }
    const json parameters = {
        { "type", "object" },
        { "properties", json{ { "input", input } } },
        { "required", json::array({ "input" }) },
    };
    return { { "type", "function" }, { "parameters", parameters } };
}

// `about_space` is the description of the tool's namespace.
inline server_responses_tool server_responses_read_tool(
        const json & tool, const std::string & space, const std::string & about_space) {
    const std::string type = json_value(tool, "type", std::string());
    const std::string name = json_value(tool, "name", std::string());
    if (type != "function" && type != "custom") {
        const char * hint = type == "web_search" ? " (in Codex, set web_search = \"disabled\" in config.toml)" : "";
        throw std::invalid_argument(
                "this server has no tool of the type \"" + type + "\"; remove it from 'tools'" + hint);
    }
    if (name.empty()) {
        throw std::invalid_argument("a tool of the type \"" + type + "\" needs a 'name'");
    }
    const std::string about    = json_value(tool, "description", std::string());
    json              function = type == "custom" ? server_responses_custom_as_function(tool) : tool;
    function["name"]           = server_responses_function_name(space, name);
    function["description"]    = about_space.empty() ? about : "(" + space + ": " + about_space + ") " + about;
    return { space, name, type == "custom", function };
}

inline std::vector<server_responses_tool> server_responses_read_tools(const json & body) {
    std::vector<server_responses_tool> tools;
    const json                         listed = json_value(body, "tools", json::array());
    if (!listed.is_array()) {
        throw std::invalid_argument("'tools' must be an array of objects");
    }
    for (const json & tool : listed) {
        if (json_value(tool, "type", std::string()) != "namespace") {
            tools.push_back(server_responses_read_tool(tool, "", ""));
            continue;
        }
        // A namespace's description can be long, so only its first tool carries it.
        std::string about = json_value(tool, "description", std::string());
        for (const json & member : tool.at("tools")) {
            tools.push_back(server_responses_read_tool(member, tool.at("name").get<std::string>(), about));
            about.clear();
        }
    }
    return tools;
}

// Rewrites a call, its output, or a tool that tool_choice names. Returns whether it was not plain already.
inline bool server_responses_item_to_plain(json & item) {
    const std::string type = json_value(item, "type", std::string());
    if (type == "custom_tool_call") {
        item["type"]      = "function_call";
        item["arguments"] = json{ { "input", json_value(item, "input", std::string()) } }.dump_safe();
    } else if (type == "custom_tool_call_output") {
        item["type"] = "function_call_output";
    } else if (type == "custom") {
        item["type"] = "function";
    } else if (!item.contains("namespace")) {
        return false;
    }
    if (item.contains("name")) {
        item["name"] = server_responses_function_name(json_value(item, "namespace", std::string()), item.at("name"));
    }
    item.erase("namespace");
    return true;
}

// Returns whether the request had anything but plain functions.
inline bool server_responses_to_plain_functions(json & body) {
    bool                  changed   = false;
    json                  functions = json::array();
    std::set<std::string> names;
    for (const server_responses_tool & tool : server_responses_read_tools(body)) {
        const std::string name = tool.function.at("name");
        changed |= tool.is_custom || !tool.space.empty();
        if (!names.insert(name).second && changed) {
            throw std::invalid_argument("two of the 'tools' have the name \"" + name + "\"");
        }
        functions.push_back(tool.function);
    }
    body["tools"] = functions;

    const auto rewrite_list = [&](json & owner, const char * key) {
        if (owner.contains(key) && owner.at(key).is_array()) {
            for (json & item : owner.at(key)) {
                changed |= server_responses_item_to_plain(item);
            }
        }
    };
    rewrite_list(body, "input");
    if (body.contains("tool_choice")) {
        changed |= server_responses_item_to_plain(body.at("tool_choice"));
        rewrite_list(body.at("tool_choice"), "tools");
    }
    return changed;
}

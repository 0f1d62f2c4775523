// Writes a regular expression as GBNF, for text that stands as it is or inside a JSON string.
#pragma once

#include "common.h"
#include "unicode.h"

#include <algorithm>
#include <cctype>
#include <stdexcept>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

namespace gbnf_from {

enum class spelling { plain, json_string };

// Ranges of code points, each with its last.
using char_set = std::vector<std::pair<uint32_t, uint32_t>>;

inline char_set complement(char_set set) {
    std::sort(set.begin(), set.end());
    set.push_back({ 0x110000, 0x110000 });
    char_set rest;
    uint32_t next = 0;
    for (const auto & [first, last] : set) {
        if (first > next) {
            rest.push_back({ next, first - 1 });
        }
        next = std::max(next, last + 1);
    }
    return rest;
}

inline char_set with_both_cases(char_set set) {
    for (const auto & [first, last] : char_set(set)) {
        for (uint32_t c = std::max<uint32_t>(first, 'A'); c <= std::min<uint32_t>(last, 'z'); c++) {
            if (std::isalpha(c)) {
                set.push_back({ c ^ 0x20, c ^ 0x20 });
            }
        }
    }
    return set;
}

inline std::string one_of(char_set set, spelling how) {
    std::vector<std::string> choices;
    if (how == spelling::json_string) {
        const auto has = [&](uint32_t c) {
            return std::any_of(
                    set.begin(), set.end(), [&](auto range) { return range.first <= c && c <= range.second; });
        };
        const std::pair<char, const char *> short_escapes[] = { { '"', R"("\\\"")" }, { '\\', R"("\\\\")" },
            { '\n', R"("\\n")" }, { '\r', R"("\\r")" }, { '\t', R"("\\t")" } };
        for (const auto & [c, escape] : short_escapes) {
            if (has(c)) {
                choices.push_back(escape);
            }
        }
        std::string controls;
        for (uint32_t c = 0; c < 0x20; c++) {
            if (has(c) && c != '\n' && c != '\r' && c != '\t') {
                controls += string_format("%s\"%02x\"", controls.empty() ? "" : " | ", c);
            }
        }
        if (!controls.empty()) {
            choices.push_back(R"("\\u00" ()" + controls + ")");
        }
        set = complement(set);
        set.insert(set.end(), { { 0, 0x1F }, { '"', '"' }, { '\\', '\\' } });
        set = complement(set);
    }
    std::string ranges;
    for (const auto & [first, last] : set) {
        ranges += string_format("\\U%08X-\\U%08X", first, last);
    }
    if (!ranges.empty()) {
        choices.push_back("[" + ranges + "]");
    }
    if (choices.empty()) {
        throw std::invalid_argument("a character class is empty");
    }
    return "(" + string_join(choices, " | ") + ")";
}

// What the readers of regular expressions and of Lark share.
class reader {
protected:
    reader(std::string text, spelling how) : text(std::move(text)), how(how) {}

    [[noreturn]] void fail(const std::string & what) const {
        throw std::invalid_argument(what + " at \"" + text.substr(std::min(at, text.size()), 20) + "\"");
    }

    bool is_done() const { return at >= text.size(); }

    bool sees(const std::string & start) const { return text.compare(at, start.size(), start) == 0; }

    bool sees_any(const std::string & chars) const { return !is_done() && chars.find(text[at]) != std::string::npos; }

    bool takes(const std::string & start) { return sees(start) && (at += start.size(), true); }

    void expect(const std::string & start) {
        if (!takes(start)) {
            fail("expected " + start);
        }
    }

    std::string take_all(const std::string & chars) {
        const size_t start = at;
        at                 = std::min(text.find_first_not_of(chars, at), text.size());
        return text.substr(start, at - start);
    }

    uint32_t take_char() {
        const auto parsed = common_parse_utf8_codepoint(text, at);
        if (parsed.status != utf8_parse_result::SUCCESS) {
            fail("expected a character");
        }
        at += parsed.bytes_consumed;
        return parsed.codepoint;
    }

    // The character that follows a backslash.
    uint32_t take_escaped() {
        if (sees_any("nrtfv")) {
            return "\n\r\t\f\v"[std::string("nrtfv").find(text[at++])];
        }
        if (!sees_any("xuU")) {
            if (!is_done() && std::isalnum((unsigned char) text[at])) {
                fail("unsupported escape");
            }
            return take_char();
        }
        const char   kind      = text[at++];
        const bool   is_braced = takes("{");
        const size_t n_digits  = is_braced ? text.find('}', at) - at : kind == 'x' ? 2 : kind == 'u' ? 4 : 8;
        const auto   digits    = text.substr(at, n_digits);
        if (n_digits == 0 || n_digits > 8 || digits.size() != n_digits ||
                digits.find_first_not_of("0123456789abcdefABCDEF") != std::string::npos ||
                std::stoul(digits, nullptr, 16) > 0x10FFFF) {
            fail("expected a character's number");
        }
        at += n_digits + is_braced;
        return std::stoul(digits, nullptr, 16);
    }

    // Groups are read by recursion, so a request must not nest them without end.
    template <typename Read>
    std::string nested(Read read) {
        if (++depth > 64) {
            fail("groups are nested too deeply");
        }
        std::string group = "(" + read() + ")";
        depth--;
        return group;
    }

    static constexpr const char * DIGITS = "0123456789";

    std::string text;
    spelling    how;
    size_t      at    = 0;
    int         depth = 0;
};

class regex : reader {
public:
    static std::string convert(const std::string & pattern, const std::string & flags, spelling how) {
        regex self(pattern, how);
        self.set_flags(flags);
        const std::string gbnf = self.nested([&] { return self.choices(); });
        if (!self.is_done()) {
            self.fail("unmatched )");
        }
        return gbnf;
    }

private:
    using reader::reader;

    void set_flags(const std::string & flags) {
        if (flags.find_first_not_of("isu") != std::string::npos) {
            fail("unsupported flags " + flags);
        }
        ignores_case |= flags.find('i') != std::string::npos;
        dot_is_all |= flags.find('s') != std::string::npos;
    }

    std::string choices() {
        std::string gbnf = sequence();
        while (takes("|")) {
            gbnf += " | " + sequence();
        }
        return gbnf;
    }

    // The whole text must match, so an anchor at either end says nothing more.
    std::string sequence() {
        std::string gbnf = "\"\"";
        if (depth == 1 && !takes("^")) {
            takes("\\A");
        }
        while (!is_done() && !sees_any("|)")) {
            if (depth == 1 && (takes("$") || takes("\\z") || takes("\\Z"))) {
                if (!is_done() && !sees("|")) {
                    fail("an anchor is inside the pattern");
                }
                break;
            }
            gbnf += " " + atom();
            gbnf += quantifier();
        }
        return gbnf;
    }

    std::string quantifier() {
        std::string gbnf;
        if (sees_any("*+?")) {
            gbnf = text[at++];
        } else if (takes("{")) {
            gbnf = "{" + std::string(sees(",") ? "0" : "") + take_all(std::string(DIGITS) + ",") + "}";
            expect("}");
        }
        // A lazy quantifier matches the same texts.
        if (!gbnf.empty()) {
            takes("?");
        }
        return gbnf;
    }

    std::string atom() {
        if (takes("(")) {
            return group();
        }
        if (sees_any("*+?{^$")) {
            fail("unexpected character");
        }
        if (takes(".")) {
            return one_of(complement(dot_is_all ? char_set{} : char_set{ { '\n', '\n' } }), how);
        }
        if (!takes("[")) {
            return one_of(in_any_case(member()), how);
        }
        const bool     is_negated = takes("^");
        const char_set set        = in_any_case(class_members());
        return one_of(is_negated ? complement(set) : set, how);
    }

    std::string group() {
        const auto outer_flags = std::pair(ignores_case, dot_is_all);
        if (sees("?=") || sees("?!") || sees("?<=") || sees("?<!")) {
            fail("lookaround is not supported");
        } else if (takes("?P<") || takes("?<")) {
            at = std::min(text.find('>', at), text.size());
            expect(">");
        } else if (takes("?")) {
            set_flags(take_all("imsuxU-"));
            if (takes(")")) {
                takes("^");
                return "\"\"";
            }
            expect(":");
        }
        const std::string gbnf = nested([&] { return choices(); });
        expect(")");
        std::tie(ignores_case, dot_is_all) = outer_flags;
        return gbnf;
    }

    char_set class_members() {
        char_set set;
        do {
            if (sees("[:") || sees("&&")) {
                fail("unsupported character class");
            }
            char_set next = member();
            if (next.size() == 1 && next[0].first == next[0].second && !sees("-]") && takes("-")) {
                next[0].second = takes("\\") ? take_escaped() : take_char();
                if (next[0].second < next[0].first) {
                    fail("a range runs backwards");
                }
            }
            set.insert(set.end(), next.begin(), next.end());
        } while (!takes("]"));
        return set;
    }

    // One character, or a class such as \d. Those have their meaning in ASCII.
    char_set member() {
        if (!takes("\\")) {
            const uint32_t c = take_char();
            return { { c, c } };
        }
        if (!sees_any("dDsSwW")) {
            const uint32_t c = take_escaped();
            return { { c, c } };
        }
        const char     name = text[at++];
        const char_set set  = std::tolower(name) == 'd' ? char_set{ { '0', '9' } }
                              : std::tolower(name) == 's'
                                      ? char_set{ { '\t', '\r' }, { ' ', ' ' } }
                                      : char_set{ { '0', '9' }, { 'A', 'Z' }, { '_', '_' }, { 'a', 'z' } };
        return std::isupper(name) ? complement(set) : set;
    }

    char_set in_any_case(const char_set & set) const { return ignores_case ? with_both_cases(set) : set; }

    bool ignores_case = false;
    bool dot_is_all   = false;
};

} // namespace gbnf_from

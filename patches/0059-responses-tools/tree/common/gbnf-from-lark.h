// Writes a Lark grammar as GBNF rules. It has no lexer, so any way to split a text into terminals counts.
#pragma once

#include "gbnf-from-regex.h"

#include <map>
#include <set>

namespace gbnf_from {

class lark : reader {
public:
    // The rule named `root` is the grammar's start, and the names of all others begin with it.
    static std::string convert(const std::string & grammar, const std::string & root, spelling how) {
        lark self(grammar, how, root);
        while (self.skip_lines(), !self.is_done()) {
            self.statement();
        }
        const std::string start = self.name_of("start");
        for (const auto & [name, number] : self.numbers) {
            if (!self.defined.count(name)) {
                throw std::invalid_argument("\"" + name + "\" is not defined");
            }
        }
        const std::string gap = self.ignored.empty() ? "\"\"" : "(" + string_join(self.ignored, " | ") + ")*";
        return root + " ::= " + start + " " + self.gap_name() + "\n" + self.gap_name() + " ::= " + gap + "\n" +
               self.rules;
    }

private:
    lark(const std::string & grammar, spelling how, const std::string & root) : reader(grammar, how), root(root) {}

    static bool is_terminal(const std::string & name) {
        return std::none_of(name.begin(), name.end(), [](unsigned char c) { return std::islower(c); });
    }

    // The terminals that `%import common` offers, as regular expressions.
    static std::string common_terminal(const std::string & name) {
        const std::string                        decimal  = R"(\d+\.\d*|\.\d+)";
        const std::string                        real     = R"(\d+[eE][+-]?\d+|()" + decimal + R"()([eE][+-]?\d+)?)";
        const std::map<std::string, std::string> patterns = { { "CR", R"(\r)" }, { "LF", R"(\n)" },
            { "NEWLINE", R"((\r?\n)+)" }, { "WS", R"([ \t\f\r\n]+)" }, { "WS_INLINE", R"([ \t]+)" },
            { "DIGIT", R"(\d)" }, { "HEXDIGIT", "[0-9a-fA-F]" }, { "INT", R"(\d+)" }, { "SIGNED_INT", R"([+-]?\d+)" },
            { "DECIMAL", decimal }, { "FLOAT", real }, { "SIGNED_FLOAT", "[+-]?(" + real + ")" },
            { "NUMBER", real + R"(|\d+)" }, { "SIGNED_NUMBER", "[+-]?(" + real + R"(|\d+))" },
            { "LCASE_LETTER", "[a-z]" }, { "UCASE_LETTER", "[A-Z]" }, { "LETTER", "[a-zA-Z]" }, { "WORD", "[a-zA-Z]+" },
            { "CNAME", R"([a-zA-Z_]\w*)" }, { "ESCAPED_STRING", R"("([^"\\\n]|\\.)*")" } };
        if (!patterns.count(name)) {
            throw std::invalid_argument("common." + name + " cannot be imported");
        }
        return patterns.at(name);
    }

    std::string name_of(const std::string & name) {
        return root + "-" + std::to_string(numbers.emplace(name, numbers.size()).first->second);
    }

    // What %ignore allows between two terminals.
    std::string gap_name() const { return root + "-gap"; }

    void define(const std::string & name, const std::string & gbnf) {
        if (!defined.insert(name).second) {
            fail("\"" + name + "\" is defined twice");
        }
        rules += name_of(name) + " ::= " + gbnf + "\n";
    }

    void skip_blanks() {
        take_all(" \t\r");
        if (sees("//") || sees("#")) {
            at = std::min(text.find('\n', at), text.size());
        }
    }

    void skip_lines() {
        while (skip_blanks(), takes("\n")) {
        }
    }

    bool takes_word(const std::string & word) { return skip_blanks(), takes(word); }

    std::string take_name() {
        skip_blanks();
        const std::string name =
                take_all(std::string("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_") + DIGITS);
        if (name.empty()) {
            fail("expected a name");
        }
        return name;
    }

    void statement() {
        in_terminal = true;
        if (takes("%import")) {
            imports();
        } else if (takes("%ignore")) {
            ignored.push_back(nested([&] { return choices(); }));
        } else {
            // These marks and a priority shape only the parse tree.
            take_all("?!");
            const std::string name = take_name();
            take_all(std::string(".-") + DIGITS);
            skip_blanks();
            expect(":");
            in_terminal = is_terminal(name);
            define(name, choices());
        }
        if (skip_blanks(); !is_done()) {
            expect("\n");
        }
    }

    void imports() {
        skip_blanks();
        expect("common");
        const bool is_list = takes_word("(");
        if (!is_list) {
            expect(".");
        }
        do {
            const std::string name = take_name();
            define(takes_word("->") ? take_name() : name, regex::convert(common_terminal(name), "", how));
        } while (is_list && takes_word(","));
        if (is_list) {
            expect(")");
        }
    }

    // A further choice may start a line of its own.
    std::string choices() {
        std::string gbnf = sequence();
        for (size_t end = at; skip_lines(), takes("|") || (at = end, false); end = at) {
            gbnf += " | " + sequence();
        }
        return gbnf;
    }

    std::string sequence() {
        std::string gbnf = "\"\"";
        while (skip_blanks(), !is_done() && !sees_any("|)]\n")) {
            if (takes("->")) {
                take_name();
            } else {
                gbnf += " " + nested([&] { return atom(); });
                gbnf += quantifier();
            }
        }
        return gbnf;
    }

    std::string quantifier() {
        if (skip_blanks(); sees_any("*+?")) {
            return std::string(1, text[at++]);
        }
        if (takes("{")) {
            const std::string counts = take_all(std::string(DIGITS) + ", ");
            expect("}");
            return "{" + counts + "}";
        }
        if (!takes("~")) {
            return "";
        }
        const std::string least = (skip_blanks(), take_all(DIGITS));
        return "{" + least + (takes_word("..") ? "," + (skip_blanks(), take_all(DIGITS)) : "") + "}";
    }

    std::string atom() {
        if (sees_any("([")) {
            const bool        is_optional = text[at++] == '[';
            const std::string group       = nested([&] { return choices(); });
            skip_lines();
            expect(is_optional ? "]" : ")");
            return is_optional ? group + "?" : group;
        }
        const std::string gap = in_terminal ? "" : gap_name() + " ";
        if (sees_any("\"/")) {
            return gap + (sees("/") ? pattern() : literal());
        }
        const std::string name = take_name();
        return (is_terminal(name) ? gap : "") + name_of(name);
    }

    std::string pattern() {
        const size_t start = ++at;
        while (!is_done() && !sees("/")) {
            at = std::min(at + (sees("\\") ? 2 : 1), text.size());
        }
        const std::string source = text.substr(start, at - start);
        expect("/");
        return regex::convert(source, take_all("imslux"), how);
    }

    std::vector<uint32_t> take_string() {
        std::vector<uint32_t> chars;
        for (expect("\""); !takes("\"");) {
            chars.push_back(takes("\\") ? take_escaped() : take_char());
        }
        return chars;
    }

    // A string, or a range such as "a".."z".
    std::string literal() {
        const std::vector<uint32_t> chars        = take_string();
        const bool                  ignores_case = takes("i");
        if (takes_word("..")) {
            const std::vector<uint32_t> last = (skip_blanks(), take_string());
            if (chars.size() != 1 || last.size() != 1 || last[0] < chars[0]) {
                fail("a range needs two characters in order");
            }
            return one_of({ { chars[0], last[0] } }, how);
        }
        std::string gbnf = "\"\"";
        for (const uint32_t c : chars) {
            const char_set set = { { c, c } };
            gbnf += " " + one_of(ignores_case ? with_both_cases(set) : set, how);
        }
        return gbnf;
    }

    const std::string             root;
    std::string                   rules;
    std::map<std::string, size_t> numbers;
    std::set<std::string>         defined;
    std::vector<std::string>      ignored;
    bool                          in_terminal = false;
};

} // namespace gbnf_from

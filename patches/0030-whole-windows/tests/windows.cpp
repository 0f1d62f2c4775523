// Feeds four sequences in random batches of several ubatches, and compares each sequence's logits with those that it
// has when it is alone. Takes a model, "prompts" or "drafts", and "unified" or "split". Prints how many parts differed.
#include "llama.h"

#include <algorithm>
#include <cstdio>
#include <random>
#include <string>
#include <vector>

using Tokens = std::vector<llama_token>;
using Logits = std::vector<float>;

static const int N_SEQS = 4, N_UBATCH = 64, LONGEST_PROMPT = 300, LONGEST_DRAFT = 24, LONGEST_SEQUENCE = 1000;

// A sequence's part of a batch, and how many of its tokens are then taken back.
struct Part {
    int    seq;
    Tokens tokens;
    bool   is_draft;
    int    rejected;
};

struct Context {
    llama_context * ctx;

    Context(llama_model * model, bool unified, bool keeps_every_cell) {
        llama_context_params params = llama_context_default_params();
        params.n_ctx                = 2048 * N_SEQS;
        params.n_ubatch             = N_UBATCH;
        params.n_seq_max            = N_SEQS;
        params.kv_unified           = unified;
        params.swa_full             = keeps_every_cell;
        params.n_threads = params.n_threads_batch = 1;
        ctx                                       = llama_init_from_model(model, params);
        GGML_ASSERT(ctx);
    }

    ~Context() { llama_free(ctx); }

    int length(int seq) const { return llama_memory_seq_pos_max(llama_get_memory(ctx), seq) + 1; }

    void cut(int seq, int length) { GGML_ASSERT(llama_memory_seq_rm(llama_get_memory(ctx), seq, length, -1)); }

    // As the server's checkpoints do, this leaves the window's cells out of order.
    void save_and_restore(int seq) {
        const auto           flags = LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY;
        std::vector<uint8_t> state(llama_state_seq_get_size_ext(ctx, seq, flags));
        GGML_ASSERT(llama_state_seq_get_data_ext(ctx, state.data(), state.size(), seq, flags) == state.size());
        GGML_ASSERT(llama_state_seq_set_data_ext(ctx, state.data(), state.size(), seq, flags) == state.size());
    }

    // The logits of each part's last token.
    std::vector<Logits> feed(const std::vector<Part> & parts) {
        llama_batch      batch = llama_batch_init(N_SEQS * LONGEST_PROMPT, 0, 1);
        std::vector<int> last_rows;
        for (const Part & part : parts) {
            for (size_t at = 0; at < part.tokens.size(); at++) {
                const int row        = batch.n_tokens++;
                batch.token[row]     = part.tokens[at];
                batch.pos[row]       = length(part.seq) + at;
                batch.n_seq_id[row]  = 1;
                batch.seq_id[row][0] = part.seq;
                batch.logits[row]    = part.is_draft || at + 1 == part.tokens.size();
            }
            last_rows.push_back(batch.n_tokens - 1);
        }
        GGML_ASSERT(llama_decode(ctx, batch) == 0);
        llama_batch_free(batch);
        std::vector<Logits> all;
        for (size_t i = 0; i < parts.size(); i++) {
            const float * logits = llama_get_logits_ith(ctx, last_rows[i]);
            all.emplace_back(logits, logits + llama_vocab_n_tokens(llama_model_get_vocab(llama_get_model(ctx))));
            cut(parts[i].seq, length(parts[i].seq) - parts[i].rejected);
        }
        return all;
    }
};

static Part random_part(std::mt19937 & random, int seq, bool is_draft) {
    Tokens tokens(1 + random() % (is_draft ? LONGEST_DRAFT : random() % 2 ? LONGEST_PROMPT : 10));
    std::generate(tokens.begin(), tokens.end(), [&] { return 2000 + random() % 7000; });
    return { seq, tokens, is_draft, is_draft ? (int) (random() % tokens.size()) : 0 };
}

int main(int, char ** argv) {
    llama_log_set([](ggml_log_level, const char *, void *) {}, nullptr);
    llama_backend_init();
    llama_model * model      = llama_model_load_from_file(argv[1], llama_model_default_params());
    const bool    has_drafts = argv[2] == std::string("drafts");
    const bool    unified    = argv[3] == std::string("unified");

    Context      together(model, unified, false), apart(model, unified, true);
    std::mt19937 random(1);
    int          n_different = 0;
    for (int step = 0; step < 300; step++) {
        std::vector<Part> parts;
        for (int seq = 0; seq < N_SEQS; seq++) {
            if (together.length(seq) > LONGEST_SEQUENCE) {
                together.cut(seq, 0);
                apart.cut(seq, 0);
            } else if (random() % 4 == 0) {
                together.save_and_restore(seq);
            }
            if (parts.empty() || random() % 4 > 0) {
                parts.push_back(random_part(random, seq, has_drafts && together.length(seq) > 0 && random() % 4 > 0));
            }
        }
        const auto found = together.feed(parts);
        for (size_t i = 0; i < parts.size(); i++) {
            n_different += found[i] != apart.feed({ parts[i] }).at(0);
        }
    }
    printf("%d\n", n_different);
}

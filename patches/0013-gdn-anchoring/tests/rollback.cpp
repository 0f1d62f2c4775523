// Rolls a hybrid model back in many ways, and compares each next step's logits, bit for bit, with those of a context
// that only ever saw the accepted tokens. With "all" as the second argument it adds two cases that the base's snapshots
// get wrong: a copy of a sequence whose rollback is pending, and a cell that moves before its rollback.
#include "llama.h"

#include <cstdio>
#include <cstring>
#include <string>
#include <vector>

using Tokens = std::vector<llama_token>;
using Logits = std::vector<float>;

static const int     WIDTH = 7;
static llama_model * model;
static int           n_checked = 0;

static Tokens fresh(int count) {
    static unsigned state = 1;
    Tokens          tokens;
    while (count--) {
        tokens.push_back(100 + (state = state * 1664525 + 1013904223) % 5000);
    }
    return tokens;
}

struct Context {
    llama_context * ctx;
    llama_memory_t  memory;
    // What each sequence holds.
    Tokens history[3];

    explicit Context(int snapshots) {
        llama_context_params params = llama_context_default_params();
        params.n_ctx                = 3 * 512;
        params.n_seq_max            = 3;
        params.n_rs_seq             = snapshots;
        params.n_threads = params.n_threads_batch = 1;
        params.flash_attn_type                    = LLAMA_FLASH_ATTN_TYPE_ENABLED;
        ctx                                       = llama_init_from_model(model, params);
        memory                                    = llama_get_memory(ctx);
    }

    ~Context() { llama_free(ctx); }

    // One batch with `count` new tokens for each time that `seqs` names a sequence. Returns the logits of each last
    // token.
    std::vector<Logits> feed(const std::vector<int> & seqs, int count, const Tokens * given = nullptr) {
        llama_batch batch = llama_batch_init(count * seqs.size(), 0, 1);
        for (const int seq : seqs) {
            for (const llama_token token : given ? *given : fresh(count)) {
                const int i        = batch.n_tokens++;
                batch.token[i]     = token;
                batch.pos[i]       = history[seq].size();
                batch.n_seq_id[i]  = 1;
                batch.seq_id[i][0] = seq;
                batch.logits[i]    = (i + 1) % count == 0;
                history[seq].push_back(token);
            }
        }
        GGML_ASSERT(llama_decode(ctx, batch) == 0);
        llama_batch_free(batch);
        std::vector<Logits> all;
        for (size_t i = 1; i <= seqs.size(); i++) {
            const float * logits = llama_get_logits_ith(ctx, i * count - 1);
            all.emplace_back(logits, logits + llama_vocab_n_tokens(llama_model_get_vocab(model)));
        }
        return all;
    }

    void drop(int seq, size_t count) {
        history[seq].resize(history[seq].size() - count);
        GGML_ASSERT(llama_memory_seq_rm(memory, seq, history[seq].size(), -1));
    }

    void step_and_check(const std::vector<int> & seqs, int count, const char * what) {
        const auto found = feed(seqs, count);
        for (size_t i = 0; i < seqs.size(); i++) {
            Context      plain(0);
            const auto & tokens = history[seqs[i]];
            Logits       wanted;
            // Batches stay narrow, where a token's bits do not depend on the batch.
            for (size_t first = 0; first < tokens.size(); first += 16) {
                const Tokens part(tokens.begin() + first, tokens.begin() + std::min(tokens.size(), first + 16));
                wanted = plain.feed({ 0 }, part.size(), &part)[0];
            }
            if (memcmp(found[i].data(), wanted.data(), wanted.size() * sizeof(float)) != 0) {
                printf("%s: the logits of sequence %d differ after %zu tokens\n", what, seqs[i], tokens.size());
                exit(1);
            }
            n_checked++;
        }
    }
};

int main(int, char ** argv) {
    llama_log_set([](ggml_log_level, const char *, void *) {}, nullptr);
    llama_backend_init();
    model = llama_model_load_from_file(argv[1], llama_model_default_params());

    Context context(WIDTH);
    context.feed({ 0, 1 }, 12);
    for (int rejected = 0; rejected <= WIDTH; rejected++) {
        context.step_and_check({ 0, 1 }, WIDTH + 1, "together");
        context.drop(0, rejected);
        context.drop(1, WIDTH - rejected);
        // The same shapes again reuse the graph, with and without a replay.
        context.step_and_check({ 0 }, 3, "one pending, one waiting");
        context.drop(0, rejected % 3);
        context.step_and_check({ 0 }, 3, "a reused graph");
        context.step_and_check({ 0 }, 3, "a reused graph with no replay");
    }

    // The middle sequence is carried along, pending, while its neighbours step.
    context.feed({ 0, 1, 2 }, 5);
    context.drop(1, 2);
    context.step_and_check({ 0 }, 1, "a neighbour");
    context.step_and_check({ 2 }, 12, "a neighbour's long batch");
    context.step_and_check({ 1 }, 12, "a long batch after a rollback");

    context.feed({ 0 }, WIDTH + 1);
    context.drop(0, 3);
    std::vector<uint8_t> saved(llama_state_seq_get_size(context.ctx, 0));
    GGML_ASSERT(llama_state_seq_get_data(context.ctx, saved.data(), saved.size(), 0) == saved.size());
    context.feed({ 1 }, 4);
    context.drop(1, 1);
    GGML_ASSERT(llama_state_seq_set_data(context.ctx, saved.data(), saved.size(), 1) == saved.size());
    context.history[1] = context.history[0];
    context.step_and_check({ 0, 1 }, 4, "a save, and a restore over a pending replay");

    context.drop(1, 2);
    context.drop(1, context.history[1].size());
    context.step_and_check({ 1 }, 4, "a removal");

    if (strcmp(argv[2], "all") == 0) {
        context.feed({ 0, 1 }, 6);
        context.drop(0, 4);
        context.drop(1, 1);
        llama_memory_seq_cp(context.memory, 0, 1, -1, -1);
        context.history[1] = context.history[0];
        context.step_and_check({ 1 }, 2, "a copy");
        context.step_and_check({ 0 }, 2, "a copy's source");

        // Sequence 0 gets the cell between the others', and ends its shorter draft a ubatch before they start.
        Context moved(WIDTH);
        for (const int seq : { 1, 0, 2 }) {
            moved.feed({ seq }, 5);
        }
        moved.feed({ 0, 1, 1, 2, 2 }, 3);
        moved.drop(0, 1);
        moved.drop(2, 4);
        moved.step_and_check({ 0, 1, 2 }, 2, "unequal drafts in cells that are out of order");
    }
    printf("%d steps are exact\n", n_checked);
}

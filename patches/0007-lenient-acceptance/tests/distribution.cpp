// Draws many drafts from a known q, verifies each against a known p with the patched sampler, and counts what comes
// out.
#include "ggml-lf/lenient-acceptance.h"
#include "sampling.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <random>

static const double P[]   = { 0.5, 0.3, 0.15, 0.05 };
static const double Q[]   = { 0.1, 0.2, 0.2, 0.5 };
static const int    DRAWS = 6000;

static bool is_inside_bounds(llama_model * model, llama_context * ctx, float lenience) {
    common_params_sampling params;
    params.seed     = 1;
    params.temp     = 1.0f;
    params.top_k    = 4;
    params.samplers = { COMMON_SAMPLER_TYPE_TOP_K, COMMON_SAMPLER_TYPE_TEMPERATURE };
    common_sampler_ptr sampler(common_sampler_init(model, params));

    std::vector<llama_token_data> q;
    for (int token = 0; token < 4; token++) {
        q.push_back({ token, 0.0f, (float) Q[token] });
    }
    std::mt19937                    random(2);
    std::discrete_distribution<int> drafter(std::begin(Q), std::end(Q));
    double                          seen[4] = {};
    ggml_lf_lenience_begin(lenience, true, true);
    for (int draw = 0; draw < DRAWS; draw++) {
        seen[common_sampler_sample_and_accept_n_rejection(
                sampler.get(), ctx, { 0, 1 }, { drafter(random) }, { q })[0]] += 1.0 / DRAWS;
    }

    bool inside = true;
    for (int token = 0; token < 4; token++) {
        const double noise = 4 * std::sqrt(seen[token] * (1 - seen[token]) / DRAWS);
        // A token that the drafter favours comes out as often as it is accepted, and never from the residual.
        const double least = Q[token] > P[token] ? std::min(Q[token], P[token] / lenience)
                             : lenience == 1     ? P[token]
                                                 : Q[token];
        printf("l = %.1f, token %d: %.4f, with p = %.2f\n", lenience, token, seen[token], P[token]);
        inside &= seen[token] > least - noise && seen[token] < P[token] / lenience + noise;
    }
    return inside;
}

int main(int, char ** argv) {
    llama_backend_init();
    llama_model *   model = llama_model_load_from_file(argv[1], llama_model_default_params());
    llama_context * ctx   = llama_init_from_model(model, llama_context_default_params());

    common_batch batch(ctx);
    batch.add(1, 0, 0, true);
    batch.add(1, 1, 0, true);
    GGML_ASSERT(llama_process(ctx, LLAMA_PROCESS_TYPE_DECODE, batch.get()) == 0);
    for (int row = 0; row < 2; row++) {
        float * logits = llama_get_logits_ith(ctx, row);
        std::fill_n(logits, llama_vocab_n_tokens(llama_model_get_vocab(model)), -100.0f);
        std::transform(std::begin(P), std::end(P), logits, [](double p) { return std::log(p); });
    }
    printf("%d of 2 distributions are inside their bounds\n",
            is_inside_bounds(model, ctx, 1.0f) + is_inside_bounds(model, ctx, 0.6f));
}

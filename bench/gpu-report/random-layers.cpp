// Writes a GGUF with layers of Qwen3.5-27B's shape and random weights. It shows speed and memory, never accuracy.
#include "ggml.h"
#include "gguf.h"

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <random>
#include <string>
#include <vector>

namespace {

constexpr int WIDTH = 5120, FFN = 17408, VOCABULARY = 1024;
constexpr int HEADS = 24, KV_HEADS = 4, HEAD_SIZE = 256, ATTENTION_INTERVAL = 4;
constexpr int STATE_SIZE = 128, KEY_HEADS = 16, VALUE_HEADS = 48, CONVOLUTION = 4;

// Quantizing is slow, so a matrix draws its rows from this many.
constexpr int DISTINCT_ROWS = 128;

class model {
public:
    explicit model(int layers) {
        gguf_set_val_str(file, "general.architecture", "qwen35");
        gguf_set_val_str(file, "tokenizer.ggml.model", "no_vocab");
        const std::map<std::string, int> sizes = {
            { "block_count", layers },
            { "context_length", 262144 },
            { "vocab_size", VOCABULARY },
            { "embedding_length", WIDTH },
            { "feed_forward_length", FFN },
            { "full_attention_interval", ATTENTION_INTERVAL },
            { "attention.head_count", HEADS },
            { "attention.head_count_kv", KV_HEADS },
            { "attention.key_length", HEAD_SIZE },
            { "attention.value_length", HEAD_SIZE },
            { "rope.dimension_count", 64 },
            { "ssm.conv_kernel", CONVOLUTION },
            { "ssm.state_size", STATE_SIZE },
            { "ssm.group_count", KEY_HEADS },
            { "ssm.time_step_rank", VALUE_HEADS },
            { "ssm.inner_size", STATE_SIZE * VALUE_HEADS },
        };
        for (const auto & [key, size] : sizes) {
            gguf_set_val_u32(file, ("qwen35." + key).c_str(), size);
        }
        const int32_t sections[] = { 11, 11, 10, 0 };
        gguf_set_arr_data(file, "qwen35.rope.dimension_sections", GGUF_TYPE_INT32, sections, 4);
        gguf_set_val_f32(file, "qwen35.attention.layer_norm_rms_epsilon", 1e-6f);
    }

    // It keeps the size of its input.
    void matrix(const std::string & name, ggml_type type, int columns, int rows) {
        const size_t        row_bytes = ggml_row_size(type, columns);
        std::vector<char> & choices   = quantized_rows[{ type, columns }];
        if (choices.empty()) {
            std::normal_distribution<float> bell(0, 1 / std::sqrt(float(columns)));
            std::vector<float>              values(DISTINCT_ROWS * columns);
            for (float & value : values) {
                value = bell(random);
            }
            choices.resize(DISTINCT_ROWS * row_bytes);
            ggml_quantize_chunk(type, values.data(), choices.data(), 0, DISTINCT_ROWS, columns, nullptr);
        }
        char * to = add(name + ".weight", ggml_new_tensor_2d(shapes, type, columns, rows));
        for (int row = 0; row < rows; row++) {
            memcpy(to + row * row_bytes, &choices[random() % DISTINCT_ROWS * row_bytes], row_bytes);
        }
    }

    void constant(const std::string & name, int size, float value) {
        const std::vector<float> values(size, value);
        memcpy(add(name, ggml_new_tensor_1d(shapes, GGML_TYPE_F32, size)), values.data(), size * sizeof(float));
    }

    bool save(const char * path) const { return gguf_write_to_file(file, path, false); }

private:
    gguf_context * file   = gguf_init_empty();
    ggml_context * shapes = ggml_init({ 2048 * ggml_tensor_overhead(), nullptr, true });
    std::mt19937   random;
    std::map<std::pair<ggml_type, int>, std::vector<char>> quantized_rows;
    std::vector<std::vector<char>>                         contents;

    char * add(const std::string & name, ggml_tensor * tensor) {
        tensor->data = contents.emplace_back(ggml_nbytes(tensor)).data();
        gguf_add_tensor(file, ggml_set_name(tensor, name.c_str()));
        return contents.back().data();
    }
};

void add_attention(model & to, const std::string & layer, ggml_type usual, ggml_type finer) {
    // Q carries a gate of its own size.
    to.matrix(layer + "attn_q", usual, WIDTH, 2 * HEADS * HEAD_SIZE);
    to.matrix(layer + "attn_k", usual, WIDTH, KV_HEADS * HEAD_SIZE);
    to.matrix(layer + "attn_v", finer, WIDTH, KV_HEADS * HEAD_SIZE);
    to.matrix(layer + "attn_output", usual, HEADS * HEAD_SIZE, WIDTH);
    to.constant(layer + "attn_q_norm.weight", HEAD_SIZE, 1.5f);
    to.constant(layer + "attn_k_norm.weight", HEAD_SIZE, 1.5f);
}

void add_delta_net(model & to, const std::string & layer, ggml_type type) {
    constexpr int VALUES = STATE_SIZE * VALUE_HEADS, CHANNELS = VALUES + 2 * STATE_SIZE * KEY_HEADS;
    to.matrix(layer + "attn_qkv", type, WIDTH, CHANNELS);
    to.matrix(layer + "attn_gate", type, WIDTH, VALUES);
    to.matrix(layer + "ssm_alpha", type, WIDTH, VALUE_HEADS);
    to.matrix(layer + "ssm_beta", type, WIDTH, VALUE_HEADS);
    to.matrix(layer + "ssm_out", type, VALUES, WIDTH);
    to.matrix(layer + "ssm_conv1d", GGML_TYPE_F32, CONVOLUTION, CHANNELS);
    to.constant(layer + "ssm_a", VALUE_HEADS, -0.2f);
    to.constant(layer + "ssm_dt.bias", VALUE_HEADS, 0);
    to.constant(layer + "ssm_norm.weight", STATE_SIZE, 1);
}

} // namespace

int main(int count, char ** arguments) {
    const std::string mix    = count == 4 ? arguments[1] : "";
    const int         layers = count == 4 ? atoi(arguments[2]) : 0;
    if ((mix != "Q4_K_M" && mix != "MXFP4") || layers < ATTENTION_INTERVAL || layers > 64) {
        fprintf(stderr, "usage: random-layers Q4_K_M|MXFP4 LAYERS FILE, with 4 to 64 layers\n");
        return 2;
    }
    const ggml_type usual = mix == "MXFP4" ? GGML_TYPE_MXFP4 : GGML_TYPE_Q4_K;
    model           out(layers);
    out.matrix("token_embd", GGML_TYPE_F16, WIDTH, VOCABULARY);
    out.matrix("output", GGML_TYPE_Q6_K, WIDTH, VOCABULARY);
    out.constant("output_norm.weight", WIDTH, 1);
    for (int index = 0; index < layers; index++) {
        const std::string layer = "blk." + std::to_string(index) + ".";
        // Q4_K_M gives half of the layers more bits in two matrices.
        const ggml_type finer = usual == GGML_TYPE_Q4_K && index % 2 ? GGML_TYPE_Q6_K : usual;
        if ((index + 1) % ATTENTION_INTERVAL == 0) {
            add_attention(out, layer, usual, finer);
        } else {
            add_delta_net(out, layer, usual);
        }
        out.constant(layer + "attn_norm.weight", WIDTH, 1);
        out.constant(layer + "post_attention_norm.weight", WIDTH, 1);
        out.matrix(layer + "ffn_gate", usual, WIDTH, FFN);
        out.matrix(layer + "ffn_up", usual, WIDTH, FFN);
        out.matrix(layer + "ffn_down", finer, FFN, WIDTH);
    }
    return out.save(arguments[3]) ? 0 : 1;
}

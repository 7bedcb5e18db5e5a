//! Models of the published shapes, on seeded random weights, with a tiny checkpoint's tokenizer.

use serde_json::{Value, json};

use super::tiny;
use crate::checkpoint::Checkpoint;
use crate::error::Result;

pub fn random(tokenizer: &str, config: Value) -> Result<Checkpoint> {
    Ok(Checkpoint::Random(tiny(tokenizer)?, config))
}

/// A BERT with every head, of `[layers, width]`. `labels` is for its classifiers.
pub fn bert([layers, width]: [usize; 2], labels: usize) -> Result<Checkpoint> {
    let config = json!({
        "model_type": "bert", "num_hidden_layers": layers, "hidden_size": width, "intermediate_size": 4 * width,
        "num_attention_heads": 12, "vocab_size": 30522, "max_position_embeddings": 512, "num_labels": labels,
    });
    random("bert-mask", config)
}

pub const MINILM: [usize; 2] = [6, 384];
pub const BERT_BASE: [usize; 2] = [12, 768];

pub fn marian_base() -> Result<Checkpoint> {
    let config = json!({
        "model_type": "marian", "d_model": 512, "encoder_layers": 6, "decoder_layers": 6, "encoder_ffn_dim": 2048,
        "decoder_ffn_dim": 2048, "encoder_attention_heads": 8, "decoder_attention_heads": 8, "vocab_size": 58101,
        "max_position_embeddings": 512, "activation_function": "swish", "scale_embedding": true,
        "decoder_start_token_id": 58100, "eos_token_id": 0,
    });
    random("t5", config)
}

pub fn t5_small() -> Result<Checkpoint> {
    let config = json!({
        "model_type": "t5", "d_model": 512, "d_kv": 64, "d_ff": 2048, "num_layers": 6, "num_heads": 8,
        "vocab_size": 32128, "decoder_start_token_id": 0, "eos_token_id": 1,
    });
    random("t5", config)
}

pub fn gpt2() -> Result<Checkpoint> {
    let config = json!({
        "model_type": "gpt2", "n_embd": 768, "n_layer": 12, "n_head": 12, "n_positions": 1024, "vocab_size": 50257,
    });
    random("gpt2", config)
}

/// A Llama with tied embeddings, of `[layers, width, feed-forward, heads, key heads, vocabulary]`.
pub fn llama([layers, width, hidden, heads, key_heads, vocabulary]: [usize; 6]) -> Result<Checkpoint> {
    let config = json!({
        "model_type": "llama", "num_hidden_layers": layers, "hidden_size": width, "intermediate_size": hidden,
        "num_attention_heads": heads, "num_key_value_heads": key_heads, "vocab_size": vocabulary,
        "max_position_embeddings": 8192, "tie_word_embeddings": true,
    });
    random("gpt2", config)
}

pub const SMOLLM2_135M: [usize; 6] = [30, 576, 1536, 9, 3, 49152];
pub const LLAMA_1B: [usize; 6] = [16, 2048, 8192, 32, 8, 128_256];

/// A text that these tokenizers cut into `tokens` tokens, before their special ones.
pub fn text(tokens: usize) -> String {
    vec!["a"; tokens].join(" ")
}

// Gives a GGUF file's configuration and weights in the terms of `transformers`.

const NAMES = #{
    token_embd: "model.embed_tokens", output_norm: "model.norm", output: "lm_head",
    attn_norm: "input_layernorm", ffn_norm: "post_attention_layernorm",
    attn_q: "self_attn.q_proj", attn_k: "self_attn.k_proj", attn_v: "self_attn.v_proj", attn_output: "self_attn.o_proj",
    ffn_gate: "mlp.gate_proj", ffn_up: "mlp.up_proj", ffn_down: "mlp.down_proj",
};

fn config(path) {
    let all = metadata(path);
    let architecture = all["general.architecture"];
    let own = #{};
    for key in all.keys() {
        if key.starts_with(`${architecture}.`) { own[key - `${architecture}.`] = all[key]; }
    }
    if (all["split.count"] ?? 1) > 1 {
        throw `${path} is one of several parts; join them with llama-gguf-split --merge`;
    }
    if (own.expert_count ?? 0) > 0 { throw `${path} is a mixture of experts, which is not computed here`; }

    let depth = own["attention.key_length"];
    if own.embedding_length != () && (own["attention.head_count"] ?? 0) > 0 {
        depth = depth ?? floor_div(own.embedding_length, own["attention.head_count"]);
    }
    let factor = own["rope.scaling.factor"] ?? own["rope.scale_linear"] ?? 0;
    let scaling = own["rope.scaling.type"] ?? if factor > 0 { "linear" } else { "none" };
    #{
        model_type: architecture,
        num_hidden_layers: own.block_count,
        hidden_size: own.embedding_length,
        num_attention_heads: own["attention.head_count"],
        num_key_value_heads: own["attention.head_count_kv"],
        head_dim: depth,
        max_position_embeddings: own.context_length,
        rms_norm_eps: own["attention.layer_norm_rms_epsilon"],
        use_sliding_window: (own["attention.sliding_window"] ?? 0) > 0,
        sliding_window: own["attention.sliding_window"],
        max_window_layers: 0,
        // The rows of a Llama's queries and keys are stored in the order that makes each pair neighbours.
        rope_interleaved: architecture == "llama",
        partial_rotary_factor: if (own["rope.dimension_count"] ?? depth) == depth { 1 } else { 0 },
        rope_parameters: #{
            rope_type: if scaling == "none" { "default" } else { scaling },
            rope_theta: own["rope.freq_base"],
            factor: factor,
            original_max_position_embeddings: own["rope.scaling.original_context_length"],
            beta_fast: own["rope.scaling.yarn_beta_fast"],
            beta_slow: own["rope.scaling.yarn_beta_slow"],
        },
        eos_token_id: ["eos", "eot", "eom"].map(|role| all[`tokenizer.ggml.${role}_token_id`]),
    }
}

fn weights(path) {
    let stored = load(path);
    let renamed = #{};
    for name in stored.keys() {
        // As in "output.weight" or "blk.0.attn_q.bias".
        let parts = name.split(".");
        let layer = if parts[0] == "blk" { `model.layers.${parts[1]}.` } else { "" };
        let known = global::NAMES[parts.get(-2) ?? ""];
        renamed[if known == () { name } else { `${layer}${known}.${parts[-1]}` }] = stored[name];
    }
    renamed
}

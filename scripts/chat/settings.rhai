// Reads what the network needs from a model's config.json, and refuses what it does not compute.

fn count(config, key, otherwise) {
    let value = config[key] ?? otherwise ?? throw `the model's configuration lacks ${key}`;
    if type_of(value) != "i64" || value < 1 { throw `${key} must be a whole number above 0, not ${value}`; }
    value
}

fn of(config) {
    if config.model_type !in ["llama", "qwen2", "mistral"] {
        throw `unknown architecture "${config.model_type}"; those known are llama, qwen2 and mistral`;
    }
    if (config.hidden_act ?? "silu") != "silu" { throw `the only activation here is silu, not ${config.hidden_act}`; }
    if config.quantization_config != () {
        throw `weights that ${config.quantization_config.quant_method} quantised cannot be read; use a GGUF file`;
    }
    let heads = count(config, "num_attention_heads", ());
    let depth = count(config, "head_dim", floor_div(count(config, "hidden_size", ()), heads));
    let rotation = rotation(config);
    let context = count(config, "max_position_embeddings", ());
    if rotation.kind == "yarn" { context = max(context, (rotation.trained * rotation.factor).to_int()); }
    #{
        layers: count(config, "num_hidden_layers", ()),
        heads: heads,
        key_heads: count(config, "num_key_value_heads", heads),
        depth: depth,
        context: context,
        epsilon: config.rms_norm_eps ?? 1e-6,
        may_tie: config.tie_word_embeddings != false,
        rotation: rotation,
        window: window(config),
        layer_types: config.layer_types,
        first_windowed: if config.model_type == "qwen2" { config.max_window_layers ?? 28 } else { 0 },
    }
}

// How many of the latest tokens a sliding layer sees, or () for all.
fn window(config) {
    let slides = config.model_type == "mistral" || config.use_sliding_window == true;
    if !slides || ("sliding_window" in config && config.sliding_window == ()) { return; }
    count(config, "sliding_window", 4096)
}

// `transformers` has stored these under two names, and the base beside or among them.
fn rotation(config) {
    let rotation = config.rope_scaling ?? config.rope_parameters ?? #{};
    rotation.kind = rotation.rope_type ?? rotation["type"] ?? "default";
    rotation.base = rotation.rope_theta ?? config.rope_theta ?? 10000;
    rotation.trained = rotation.original_max_position_embeddings ?? config.max_position_embeddings;
    rotation.is_interleaved = config.rope_interleaved ?? false;
    // Dynamic scaling starts only past the context.
    let needed = switch rotation.kind {
        "default" | "dynamic" => [],
        "linear" | "yarn" => ["factor"],
        "llama3" => ["factor", "low_freq_factor", "high_freq_factor"],
        _ => throw `unknown scaling of rotation "${rotation.kind}"; those known are linear, dynamic, llama3 and yarn`,
    };
    for key in needed {
        if (rotation[key] ?? 0) <= 0 { throw `${rotation.kind} scaling of rotation needs a ${key} above 0`; }
    }
    if (rotation.partial_rotary_factor ?? config.partial_rotary_factor ?? 1) != 1 {
        throw "the model rotates only part of each head, which is not computed here";
    }
    rotation
}

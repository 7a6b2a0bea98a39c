// GPT-2's network, with a cache of keys and values.

// The model in a folder or on the hub, with room for `length` tokens.
fn open(source, length) {
    let config = load(hub(source, "config.json"));
    if (config.activation_function ?? "gelu_new") != "gelu_new" {
        throw `this script has only the activation gelu_new, not ${config.activation_function}`;
    }
    if length > config.n_positions {
        throw `the model sees ${config.n_positions} tokens at most, but the prompt and COUNT come to ${length}`;
    }
    let stored = load(hub(source, "model.safetensors"), #{dtype: "float32"});
    let weights = #{};
    for name in stored.keys() {
        // `attn.bias` is a causal mask, which costs less to compute than to keep.
        if !name.ends_with(".attn.bias") { weights[name - "transformer."] = stored[name]; }
    }
    // A power of two, so that other prompts and counts find their kernels compiled already.
    let room = 64;
    while room < length { room *= 2; }
    let shape = [2, config.n_head, room, config.n_embd / config.n_head];
    let caches = [];
    for layer in 0..config.n_layer { caches.push(variable(zeros(shape), #{trainable: false})); }
    #{config: config, weights: weights, caches: caches, room: room}
}

fn weight(model, name) {
    model.weights[name] ?? throw `model.safetensors lacks "${name}"`
}

fn dense(x, model, name) {
    x @ weight(model, `${name}.weight`) + weight(model, `${name}.bias`)
}

fn normalised(x, model, name) {
    let options = #{epsilon: model.config.layer_norm_epsilon ?? 1e-5};
    layer_norm(x, weight(model, `${name}.weight`), weight(model, `${name}.bias`), options)
}

// Adds the new tokens' keys and values to the layer's cache, and attends to all that is in it.
fn self_attention(x, model, layer, start, end) {
    let count = x.shape[0];
    let parts = dense(x, model, `h.${layer}.attn.c_attn`).reshape(count, 3, model.config.n_head, -1).transpose(1, 2, 0, 3);
    let cache = model.caches[layer];
    let [keys, values] = assign(cache, update_slice(cache, parts[1:], [0, 0, start, 0]));
    let mixed = attention(parts[0], keys, values, #{causal: true, length: end});
    dense(mixed.transpose(1, 0, 2).reshape(count, -1), model, `h.${layer}.attn.c_proj`)
}

// The logits of the token that follows `count` new ones. It is fed their `ids`, and the position where they `start`.
fn next_logits(model, count) {
    let ids = placeholder("int64", [count], #{name: "ids"});
    let start = placeholder("int32", [], #{name: "start"});
    let end = start + count;
    let x = weight(model, "wte.weight")[ids] + slice(weight(model, "wpe.weight"), [start, 0], [count, -1]);
    for layer in 0..model.config.n_layer {
        x += self_attention(normalised(x, model, `h.${layer}.ln_1`), model, layer, start, end);
        let hidden = dense(normalised(x, model, `h.${layer}.ln_2`), model, `h.${layer}.mlp.c_fc`);
        x += dense(gelu(hidden, #{approximate: true}), model, `h.${layer}.mlp.c_proj`);
    }
    (model.weights["lm_head.weight"] ?? weight(model, "wte.weight")) @ normalised(x[-1], model, "ln_f")
}

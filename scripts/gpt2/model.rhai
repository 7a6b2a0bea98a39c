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
        if name.ends_with(".attn.bias") { continue; }
        // The layers' matrices are stored as [in, out]. As [out, in], each output reads one contiguous row.
        let tensor = stored.remove(name);
        let is_layer = ".c_" in name && name.ends_with(".weight");
        weights[name - "transformer."] = if is_layer { tensor.T.eval() } else { tensor };
    }
    // A power of two, so that other prompts and counts find their kernels compiled already.
    let room = 64;
    while room < length { room *= 2; }
    let shape = [2, config.n_head, room, config.n_embd / config.n_head];
    let caches = [];
    for layer in 0..config.n_layer { caches.push(variable(zeros(shape), #{trainable: false})); }
    #{config: config, weights: weights, caches: caches, ids: variable(zeros([room], "int64"), #{trainable: false})}
}

fn weight(model, name) {
    model.weights[name] ?? throw `model.safetensors lacks "${name}"`
}

fn dense(x, model, name) {
    x @ weight(model, `${name}.weight`).T + weight(model, `${name}.bias`)
}

// The queries, keys and values that one layer makes, from part `first` up to `end`, as [parts, heads, tokens, depth].
fn heads(x, model, name, first, end) {
    let rows = first * model.config.n_embd..end * model.config.n_embd;
    let parts = x @ weight(model, `${name}.weight`)[rows].T + weight(model, `${name}.bias`)[rows];
    parts.reshape(x.shape[0], end - first, model.config.n_head, -1).transpose(1, 2, 0, 3)
}

fn normalised(x, model, name) {
    let options = #{epsilon: model.config.layer_norm_epsilon ?? 1e-5};
    layer_norm(x, weight(model, `${name}.weight`), weight(model, `${name}.bias`), options)
}

// Adds the new tokens' keys and values to the layer's cache, and attends to all that is in it.
fn self_attention(x, model, layer, start, end) {
    let count = x.shape[0];
    let name = `h.${layer}.attn.c_attn`;
    let cache = model.caches[layer];
    let [keys, values] = assign(cache, update_slice(cache, heads(x, model, name, 1, 3), [0, 0, start, 0]));
    let mixed = attention(heads(x, model, name, 0, 1)[0], keys, values, #{causal: true, length: end});
    dense(mixed.transpose(1, 0, 2).reshape(count, -1), model, `h.${layer}.attn.c_proj`)
}

// A step that reads `count` new tokens, and adds them to the model's `ids`. It is fed their `ids` and the position where
// they `start`, and gives the `logits` of the next token and its id.
fn step(model, count) {
    let ids = placeholder("int64", [count], #{name: "ids"});
    let start = placeholder("int32", [], #{name: "start"});
    let end = start + count;
    let x = weight(model, "wte.weight")[ids] + slice(weight(model, "wpe.weight"), [start, 0], [count, -1]);
    for layer in 0..model.config.n_layer {
        x += self_attention(normalised(x, model, `h.${layer}.ln_1`), model, layer, start, end);
        let hidden = dense(normalised(x, model, `h.${layer}.ln_2`), model, `h.${layer}.mlp.c_fc`);
        x += dense(gelu(hidden, #{approximate: true}), model, `h.${layer}.mlp.c_proj`);
    }
    let logits = (model.weights["lm_head.weight"] ?? weight(model, "wte.weight")) @ normalised(x[-1], model, "ln_f");
    let record = assign(model.ids, update_slice(model.ids, ids, [start]));
    #{logits: logits, ids: argmax(logits, #{keepdims: true}), record: group([record])}
}

// The step's logits alone, for a caller that chooses and keeps the tokens itself.
fn next_logits(model, count) { step(model, count).logits }

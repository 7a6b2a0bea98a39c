// The network that Llama, Qwen2 and Mistral share, with a cache of keys and values.
// Weights are [out, in], and stay in the dtype that they are stored in. Activations are float32.

import "rotation" as rotation;

// A weight, with its bias and its adapter if it has them. The configuration may say how many `rows` it has.
fn part(name) { this.part(name, ()) }

fn part(name, rows) {
    let weight = this[`${name}.weight`] ?? throw `the model's weights lack ${name}.weight`;
    if rows != () && weight.shape[0] != rows {
        throw `${name}.weight has the shape ${weight.shape}, but the configuration gives it ${rows} rows`;
    }
    #{weight: weight, bias: this[`${name}.bias`], lora: this[`${name}.lora`]}
}

fn build(settings, weights) {
    let layers = [];
    for number in 0..settings.layers {
        let at = `model.layers.${number}`;
        let slides = if settings.layer_types == () {
            number >= settings.first_windowed
        } else {
            settings.layer_types[number] == "sliding_attention"
        };
        layers.push(#{
            attention_norm: weights.part(`${at}.input_layernorm`),
            query: weights.part(`${at}.self_attn.q_proj`, settings.heads * settings.depth),
            key: weights.part(`${at}.self_attn.k_proj`, settings.key_heads * settings.depth),
            value: weights.part(`${at}.self_attn.v_proj`, settings.key_heads * settings.depth),
            output: weights.part(`${at}.self_attn.o_proj`),
            mlp_norm: weights.part(`${at}.post_attention_layernorm`),
            gate: weights.part(`${at}.mlp.gate_proj`),
            up: weights.part(`${at}.mlp.up_proj`),
            down: weights.part(`${at}.mlp.down_proj`),
            slides: slides,
        });
    }
    if `model.layers.${settings.layers}.input_layernorm.weight` in weights {
        throw `the model's weights have more than the ${settings.layers} layers of its configuration`;
    }
    let embedding = weights.part("model.embed_tokens");
    let is_tied = settings.may_tie && "lm_head.weight" !in weights;
    // A GGUF file stores Llama 3's scaling as a divisor for each frequency.
    let frequencies = rotation::frequencies(settings.rotation, settings.depth, weights["rope_freqs.weight"] ?? 1);
    settings.rope = #{frequencies: frequencies, interleaved: settings.rotation.is_interleaved};
    settings.scale = rotation::magnitude(settings.rotation) ** 2 / sqrt(settings.depth);
    #{
        settings: settings, embedding: embedding.weight, layers: layers, norm: weights.part("model.norm"),
        head: if is_tied { embedding } else { weights.part("lm_head") }, room: 0,
    }
}

// The model with a cache for `length` tokens or more, which holds what its cache held.
fn with_room(model, length) {
    // Powers of two, so that few sizes are ever planned and compiled.
    let room = 512;
    while room < length { room *= 2; }
    let empty = zeros([model.settings.key_heads, room, model.settings.depth], "float32");
    for number in 0..model.layers.len() {
        for name in ["cached_keys", "cached_values"] {
            let old = model.layers[number][name];
            let start = if old == () { empty } else { update_slice(empty, old, [0, 0, 0]) };
            model.layers[number][name] = variable(start, #{trainable: false});
        }
    }
    model.room = room;
    model
}

fn linear(x, part) {
    let product = matmul(x, part.weight, #{transpose_b: true});
    if part.lora != () { product += x @ part.lora.a.T @ part.lora.b.T * part.lora.scale; }
    if part.bias == () { product } else { product + part.bias }
}

fn normalised(x, part, settings) {
    rms_norm(x, part.weight, #{epsilon: settings.epsilon})
}

// With a cache, it adds the new tokens' keys and values to that, and attends to all that is in it.
fn self_attention(x, layer, settings, span) {
    let count = x.shape[0];
    let q = linear(x, layer.query).reshape(count, settings.heads, settings.depth).transpose(1, 0, 2);
    let k = linear(x, layer.key).reshape(count, settings.key_heads, settings.depth).transpose(1, 0, 2);
    let v = linear(x, layer.value).reshape(count, settings.key_heads, settings.depth).transpose(1, 0, 2);
    q = rope(q, span.positions, settings.rope);
    k = rope(k, span.positions, settings.rope);

    let options = #{causal: true, scale: settings.scale};
    if layer.cached_keys != () {
        k = assign(layer.cached_keys, update_slice(layer.cached_keys, k, [0, span.start, 0]));
        v = assign(layer.cached_values, update_slice(layer.cached_values, v, [0, span.start, 0]));
        options.length = span.start + count;
    }
    if layer.slides && span.in_window != () { options.mask = span.in_window; }
    linear(attention(q, k, v, options).transpose(1, 0, 2).reshape(count, -1), layer.output)
}

fn feed_forward(x, layer) {
    linear(silu(linear(x, layer.gate)) * linear(x, layer.up), layer.down)
}

// The last layer's result for each of `ids`, the first of which is at the position `start`.
fn states(model, ids, start) {
    let settings = model.settings;
    let span = #{start: start, positions: start + arange(ids.len())};
    let key_count = max(model.room, ids.len());
    if (settings.window ?? inf) < key_count {
        span.in_window = span.positions[:, None] - arange(key_count) < settings.window;
    }
    let x = model.embedding[ids].cast("float32");
    for layer in model.layers {
        x += self_attention(normalised(x, layer.attention_norm, settings), layer, settings, span);
        x += feed_forward(normalised(x, layer.mlp_norm, settings), layer);
    }
    x
}

fn logits(model, states) {
    linear(normalised(states, model.norm, model.settings), model.head)
}

// The logits of the token that follows `count` new ones, as [1, vocabulary]. It is fed their `ids`, and the
// position where they `start`.
fn next_logits(model, count) {
    let ids = placeholder("int64", [count], #{name: "ids"});
    let start = placeholder("int32", [], #{name: "start"});
    logits(model, states(model, ids, start)[-1:])
}

// Attention and the models of language, written plainly. language.py has the same in PyTorch.
import "inputs" as inputs;

fn attend(q, k, v) {
    let scores = matmul(q, k, #{transpose_b: true}) / sqrt(q.shape[-1]);
    let n = q.shape[-2];
    softmax(where(arange(n) <= arange(n)[":, None"], scores, -inf)) @ v
}

fn heads(dtype, shape) { [0, 1, 2].map(|seed| variable(inputs::noise(shape, seed).cast(dtype))) }

fn causal_attention(dtype, shape) {
    let qkv = heads(dtype, shape);
    #{results: [attend(qkv[0], qkv[1], qkv[2])]}
}

fn causal_attention_gradients(dtype, shape) {
    let qkv = heads(dtype, shape);
    #{results: gradients(square(attend(qkv[0], qkv[1], qkv[2])), qkv)}
}

fn dense(x, width, seed) {
    let weight = inputs::weights([x.shape[-1], width], "float32", seed);
    x @ weight.cast(x.dtype) + inputs::weights([width], "float32", seed + 1).cast(x.dtype)
}

fn block(x, heads, dtype, seed) {
    let shape = x.shape;
    let width = shape[2];
    let qkv = dense(layer_norm(x).cast(dtype), 3 * width, seed).reshape([shape[0], shape[1], 3, heads, -1]);
    let qkv = qkv.transpose([2, 0, 3, 1, 4]).unstack(0);
    x += dense(attend(qkv[0], qkv[1], qkv[2]).transpose([0, 2, 1, 3]).reshape(shape), width, seed + 2);
    let hidden = gelu(dense(layer_norm(x).cast(dtype), 4 * width, seed + 4), #{approximate: true});
    x + dense(hidden, width, seed + 6)
}

// A training step of GPT-2. Its weights and residual stream are float32, and its products are in `dtype`.
fn gpt(dtype, sizes) {
    let [batch, length, layers, vocabulary, width, heads] = sizes;
    let table = inputs::weights([vocabulary, width], "float32", 0);
    let x = table[inputs::labels([batch, length], vocabulary, 1)] + inputs::weights([length, width], "float32", 2);
    for layer in 0..layers { x = block(x, heads, dtype, 10 * (layer + 1)); }
    let logits = matmul(layer_norm(x).cast(dtype), table.cast(dtype), #{transpose_b: true});
    let next = inputs::labels([batch, length], vocabulary, 3);
    let loss = mean(sparse_softmax_cross_entropy(logits.cast("float32"), next));
    #{results: [loss], update: adam(0.0001).minimize(loss)}
}

fn rms(x, seed) {
    let wide = x.cast("float32");
    let scale = inputs::data([x.shape[-1]], x.dtype, seed);
    (wide * rsqrt(mean(wide * wide, #{axis: -1, keepdims: true}) + 1e-5)).cast(x.dtype) * scale
}

fn rotate(x, cosine, sine) {
    let [low, high] = split(x, 2, -1);
    concat([low * cosine - high * sine, high * cosine + low * sine], -1)
}

// Weights are [out, in], as such models' files have them.
fn linear(x, width, seed) { matmul(x, inputs::weights([width, x.shape[-1]], x.dtype, seed), #{transpose_b: true}) }

// The cache, with a fresh row at the position `at`.
fn cached(fresh, at, seed) {
    let cache = inputs::data([fresh.shape[0], 512, fresh.shape[2]], fresh.dtype, seed);
    assign(cache, update_slice(cache, fresh, [0, at, 0]))
}

// One token of a Llama-style model.
fn llama(dtype, sizes) {
    let [width, layers, heads, key_heads, inner_width, vocabulary] = sizes;
    let depth = floor_div(width, heads);
    let table = inputs::weights([vocabulary, width], dtype, 0);
    let token = variable(zeros([1], "int64"), #{trainable: false});
    let at = placeholder("int32", [], #{name: "at"});
    let angle = at * exp(arange(depth / 2.0) * -0.4);
    let cosine = cos(angle).cast(dtype);
    let sine = sin(angle).cast(dtype);
    let x = table[token];
    for layer in 0..layers {
        let seed = 20 * (layer + 1);
        let h = rms(x, seed);
        let q = rotate(linear(h, width, seed + 1).reshape([key_heads, -1, depth]), cosine, sine);
        let k = rotate(linear(h, key_heads * depth, seed + 2).reshape([key_heads, 1, depth]), cosine, sine);
        let v = linear(h, key_heads * depth, seed + 3).reshape([key_heads, 1, depth]);
        let scores = matmul(q, cached(k, at, seed + 4), #{transpose_b: true}) / sqrt(depth);
        let mixed = softmax(where(arange(512) <= at, scores, -inf)) @ cached(v, at, seed + 5);
        x += linear(mixed.reshape([1, -1]), width, seed + 6);
        let h = rms(x, seed + 7);
        x += linear(silu(linear(h, inner_width, seed + 8)) * linear(h, inner_width, seed + 9), width, seed + 10);
    }
    let logits = matmul(rms(x, 1), table, #{transpose_b: true});
    #{results: [logits], update: assign(token, argmax(logits, -1)), feed: #{at: 300}}
}

// The next `[h, cell]`.
fn lstm_cell(state, from_input, recurrent) {
    let [admit, keep, candidate, emit] = split(from_input + state[0] @ recurrent, 4, 1);
    let cell = sigmoid(keep) * state[1] + sigmoid(admit) * tanh(candidate);
    [sigmoid(emit) * tanh(cell), cell]
}

// A training step, through a script's loop or through `scan`.
fn lstm(dtype, shape, is_unrolled) {
    let [steps, batch, width] = shape;
    let from_inputs = dense(inputs::data(shape, dtype, 0), 4 * width, 1);
    let recurrent = inputs::weights([width, 4 * width], dtype, 3);
    let state = [zeros([batch, width], dtype), zeros([batch, width], dtype)];
    let outputs = [];
    if is_unrolled {
        for x in from_inputs.unstack(0) {
            state = lstm_cell(state, x, recurrent);
            outputs.push(state[0]);
        }
        outputs = stack(outputs, 0);
    } else {
        outputs = scan(|state, x| {
            let next = lstm_cell(state, x, recurrent);
            [next, next[0]]
        }, state, from_inputs)[1];
    }
    let loss = mean(square(outputs));
    #{results: [loss], update: adam(0.0001).minimize(loss)}
}

// The frequencies of RoPE. To stretch the context, a model slows some of them by a factor.

// In float64 on the host, since a position magnifies their error, and not every device has that dtype.
fn frequencies(rotation, depth, divisors) {
    with_device("/ts:native:cpu", || (scaled(rotation, depth) / divisors).cast("float32").eval())
}

fn scaled(rotation, depth) {
    let pairs = arange(0, depth, 2).cast("float64") / 2;
    let plain = rotation.base ** (-2 * pairs / depth);
    // For each pair, from 0 if it keeps its frequency to 1 if it is slowed in full.
    let slowed = switch rotation.kind {
        "linear" => 1,
        "llama3" => {
            let turns = rotation.trained * plain / (2 * pi);
            clip((rotation.high_freq_factor - turns) / (rotation.high_freq_factor - rotation.low_freq_factor), 0, 1)
        }
        "yarn" => {
            let first = pair_that_turns(rotation.beta_fast ?? 32, rotation, depth);
            let last = pair_that_turns(rotation.beta_slow ?? 1, rotation, depth);
            if rotation.truncate ?? true { first = floor(first); last = ceil(last); }
            first = max(first, 0);
            clip((pairs - first) / max(min(last, depth - 1) - first, 0.001), 0, 1)
        }
        _ => return plain,
    };
    plain * (1 - slowed) + plain / rotation.factor * slowed
}

// The index of the pair that makes this many turns over the context that the model was trained on.
fn pair_that_turns(turns, rotation, depth) {
    depth / 2.0 * ln(rotation.trained / (2.0 * pi * turns)) / ln(rotation.base * 1.0)
}

// What multiplies both queries and keys. YaRN sharpens attention as it stretches the context.
fn magnitude(rotation) {
    if rotation.kind != "yarn" { return 1.0; }
    let growth = 0.1 * ln(max(rotation.factor, 1) * 1.0);
    let has_ratio = (rotation.mscale ?? 0) != 0 && (rotation.mscale_all_dim ?? 0) != 0;
    rotation.attention_factor ?? if has_ratio {
        (1 + growth * rotation.mscale) / (1 + growth * rotation.mscale_all_dim)
    } else {
        1 + growth
    }
}

// Fine-tunes a chat model with LoRA, and saves the adapter for `chat.rhai --adapter FOLDER`.
//   tensorsh scripts/lora.rhai HuggingFaceTB/SmolLM2-135M-Instruct scripts/data/island.txt FOLDER [EPOCHS [ADAPTER]]
// The data is JSON Lines, JSON, CSV or plain text, which chat/dataset.rhai reads. With ADAPTER, it trains that further.

import "chat/files" as files;
import "chat/model" as model;
import "chat/adapter" as adapter;
import "chat/dataset" as dataset;

const TARGETS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"];
const RANK = 8;
const ALPHA = 16;
const RATE = 0.001;
const EXAMPLES_PER_STEP = 2;

let epochs = 0;
try { epochs = parse_int(ARGS.get(3) ?? "8"); } catch {}
if ARGS.len() !in 3..=5 || epochs < 1 {
    throw "usage: tensorsh lora.rhai MODEL DATA_FILE FOLDER [EPOCHS [ADAPTER]], where EPOCHS is 1 or more";
}
let [model_name, data_file, folder] = ARGS.extract(0, 3);
let source = files::open(model_name);
let data = dataset::examples(data_file, source.words);
mkdir(folder);

// The model's own weights are constants, so only the adapter is trained.
set_random_seed(1);
let weights = files::weights(source);
let lora = if ARGS.len() == 5 {
    adapter::trainable(adapter::open(ARGS[4]))
} else {
    adapter::create(model_name, weights, TARGETS, RANK, ALPHA)
};
let network = model::build(source.settings, adapter::attach(lora, weights, source.settings));
let losses = dataset::loss(data, |ids| model::logits(network, model::states(network, ids, 0)));
let loss = losses.total / losses.count;

let per_step = min(EXAMPLES_PER_STEP, data.len());
let steps = floor_div(epochs * data.len(), per_step);
let step = create_global_step();
let optimizer = adamw(cosine_decay(RATE, step, steps, #{warmup: floor_div(steps, 10)}));
let train = optimizer.minimize(loss, #{global_step: step, accumulate: per_step, clip_norm: 1});

for epoch in 1..=epochs {
    let total = 0.0;
    for at in progress(permutation(data.len()).to_a()) { total += run([loss, train], data[at])[0]; }
    print(`epoch ${epoch}: loss ${total / data.len():.4f}`);
    adapter::store(lora, folder);
}

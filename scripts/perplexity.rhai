// Measures a language model's loss and perplexity on a file of chats or texts, with or without an adapter.
//   tensorsh scripts/perplexity.rhai HuggingFaceTB/SmolLM2-135M-Instruct scripts/data/island.txt [ADAPTER]
// It reads the file as lora.rhai does, so in a chat only the answers count.

import "chat/files" as files;
import "chat/model" as model;
import "chat/adapter" as adapter;
import "chat/dataset" as dataset;

if ARGS.len() !in 2..=3 { throw "usage: tensorsh perplexity.rhai MODEL DATA_FILE [ADAPTER]"; }
let source = files::open(ARGS[0]);
let data = dataset::examples(ARGS[1], source.words);
let weights = files::weights(source);
if ARGS.len() == 3 { weights = adapter::attach(adapter::open(ARGS[2]), weights, source.settings); }
let network = model::build(source.settings, weights);
let losses = dataset::loss(data, |ids| model::logits(network, model::states(network, ids, 0)));

let [total, count] = [0.0, 0];
for example in progress(data) {
    let found = run(losses, example);
    total += found.total;
    count += found.count;
}
print(`${count} tokens: loss ${total / count:.4f}, perplexity ${exp(total / count):.2f}`);

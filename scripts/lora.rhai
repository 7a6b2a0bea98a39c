// Fine-tunes a chat model on a small text with LoRA, and saves the adapter for `chat.rhai --adapter FOLDER`.
//   tensorsh scripts/lora.rhai HuggingFaceTB/SmolLM2-135M-Instruct scripts/data/island.txt FOLDER [EPOCHS]
// Blank lines part the text into examples. If the first of an example's lines ends in a question mark, the model learns
// to answer it with the others. Any other example is learnt as it stands.

import "chat/files" as files;
import "chat/model" as model;
import "chat/adapter" as adapter;

const TARGETS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"];
const RANK = 8;
const ALPHA = 16;
const RATE = 0.001;
const EXAMPLES_PER_STEP = 2;
// A longer example is cut into pieces, which bounds the memory for activations.
const MAX_TOKENS = 256;
// The label of a token that is read but not learnt.
const IGNORED = -100;

// The runs of lines that are not blank.
fn paragraphs(text) {
    text.replace("\r\n", "\n");
    text.replace("\r", "\n");
    let found = [[]];
    for line in text.split("\n") {
        line.trim();
        if line == "" { found.push([]); } else { found[-1].push(line); }
    }
    found.filter(|lines| !lines.is_empty())
}

fn joined(lines) { lines.extract(1).reduce(|text, line| text + "\n" + line, lines[0]) }

// The ids of a paragraph, and how many of them are a prompt.
fn tokens(words, lines) {
    if lines.len() == 1 || !lines[0].ends_with("?") || words.chat_template == () {
        return [words.encode(joined(lines)), 0];
    }
    let prompt = words.encode(words.chat([#{role: "user", content: lines[0]}]), #{special: false});
    let answer = words.encode(joined(lines.extract(1)), #{special: false});
    if words.eos_id != () { answer.push(words.eos_id); }
    [prompt + answer, prompt.len()]
}

// Feeds of `ids` and `labels`. Each token's label is the token after it.
fn examples(words, text) {
    let found = [];
    for lines in paragraphs(text) {
        let [ids, prompt_len] = tokens(words, lines);
        let labels = ids.map(|id, at| if at < prompt_len { global::IGNORED } else { id }).extract(1);
        for start in range(0, labels.len(), global::MAX_TOKENS) {
            let piece = labels.extract(start, global::MAX_TOKENS);
            if piece[-1] != global::IGNORED { found.push(#{ids: ids.extract(start, piece.len()), labels: piece}); }
        }
    }
    found
}

let epochs = 0;
try { epochs = parse_int(ARGS.get(3) ?? "8"); } catch {}
if ARGS.len() !in 3..=4 || epochs < 1 { throw "usage: tensorsh lora.rhai MODEL TEXT_FILE FOLDER [EPOCHS], where EPOCHS is 1 or more"; }
let [model_name, text_file, folder] = ARGS.extract(0, 3);
let source = files::open(model_name);
let data = examples(source.words, read_text(text_file));
if data.is_empty() { throw `${text_file} has no text to learn from`; }
mkdir(folder);

// All examples are padded to one length, so that one plan serves them.
let length = data.reduce(|longest, example| max(longest, example.ids.len()), 0);
for at in 0..data.len() {
    data[at].ids.pad(length, 0);
    data[at].labels.pad(length, IGNORED);
}

// The model's own weights are constants, so only the adapter is trained.
set_random_seed(1);
let weights = files::weights(source);
let lora = adapter::create(model_name, weights, TARGETS, RANK, ALPHA);
let network = model::build(source.settings, adapter::attach(lora, weights, source.settings));

let ids = placeholder("int64", [length], #{name: "ids"});
let labels = placeholder("int64", [length], #{name: "labels"});
let logits = model::logits(network, model::states(network, ids, 0));
let loss = sum(sparse_softmax_cross_entropy(logits, labels, #{ignore_index: IGNORED})) / sum(labels != IGNORED);

let per_step = min(EXAMPLES_PER_STEP, data.len());
let steps = floor_div(epochs * data.len(), per_step);
let step = create_global_step();
let optimizer = adamw(cosine_decay(RATE, step, steps, #{warmup: floor_div(steps, 10)}));
let train = optimizer.minimize(loss, #{global_step: step, accumulate: per_step, clip_norm: 1});

for epoch in 1..=epochs {
    let total = 0.0;
    for at in progress(permutation(data.len()).to_a()) { total += run([loss, train], data[at])[0]; }
    print(`epoch ${epoch}: loss ${total / data.len():.4f}`);
}
adapter::store(lora, folder);

// Finds the passages of a text file that are nearest in meaning to a question, with a sentence model in ONNX.
//   tensorsh scripts/search.rhai scripts/data/island.txt "where do the rulers sit?" [MODEL]
// Blank lines part the passages, or else each line is one. MODEL is a name on the hub, or a folder.

const RESULTS = 3;
const BATCH = 32;
// The model reads no further than this into a passage.
const MAX_TOKENS = 256;

fn passages_of(text) {
    text.replace("\r\n", "\n");
    text.trim();
    let parts = text.split(if text.contains("\n\n") { "\n\n" } else { "\n" });
    parts.for_each(|| this.trim());
    parts.filter(|part| part != "")
}

// A vector of length 1 for each text: the mean over its tokens of what the model makes of them.
fn embed(model, words, texts) {
    let rows = texts.map(|text| words.encode(text).extract(0, global::MAX_TOKENS));
    let lengths = rows.map(|row| row.len());
    let longest = lengths.reduce(|most, length| max(most, length), 0);
    rows.for_each(|| this.pad(longest, 0));
    let ids = constant(rows).cast("int64");
    let mask = (arange(longest) < constant(lengths)[:, None]).cast("int64");
    let inputs = #{input_ids: ids, attention_mask: mask};
    if "token_type_ids" in model.inputs { inputs.token_type_ids = zeros_like(ids); }
    let tokens = model.apply(inputs)[model.outputs[0]];
    l2_normalize(sum(tokens * mask[..., None], 1), -1).eval()
}

if ARGS.len() < 2 { throw "usage: search.rhai FILE QUESTION [MODEL]"; }
let passages = passages_of(read_text(ARGS[0]));
if passages.is_empty() { throw `${ARGS[0]} has no text`; }
let name = if ARGS.len() > 2 { ARGS[2] } else { "Xenova/all-MiniLM-L6-v2" };
let model = load_onnx(hub(name, "onnx/model.onnx"));
let words = tokenizer(hub(name, "tokenizer.json"));

let batches = [];
for first in range(0, passages.len(), BATCH) {
    batches.push(embed(model, words, passages.extract(first, BATCH)));
}
let question = embed(model, words, [ARGS[1]])[0];
let [similarities, places] = top_k(matmul(concat(batches, 0), question), min(RESULTS, passages.len()));
for (place, rank) in places.to_a() {
    let passage = passages[place];
    passage.replace("\n", "\n      ");
    print(`${format(similarities[rank], "5.2f")} ${passage}`);
}

// Continues a prompt with GPT-2, taking the likeliest token each time.
//   tensorsh scripts/gpt2.rhai MODEL "PROMPT" COUNT [LOGITS.npy]
// The model is a folder, or a name on the Hugging Face hub. The last argument saves each new token's logits.

import "gpt2/model" as model;

if ARGS.len() !in 3..=4 || ARGS[2] == "" || !ARGS[2].to_chars().all(|digit| digit in "0123456789") {
    throw `usage: tensorsh gpt2.rhai MODEL "PROMPT" COUNT [LOGITS.npy], where COUNT is a whole number`;
}
let count = parse_int(ARGS[2]);
let folder = hub(ARGS[0], "config.json");
folder.truncate(folder.len() - "config.json".len());
if hub(ARGS[0], "tokenizer.json", #{optional: true}) == () {
    for file in ["vocab.json", "merges.txt"] { hub(ARGS[0], file); }
}
let words = tokenizer(folder);
let stream = words.stream();
// With no prompt, it begins a new text.
let ids = words.encode(if ARGS[1] == "" { "<|endoftext|>" } else { ARGS[1] });
let gpt = model::open(ARGS[0], ids.len() + count);

write(ARGS[1]);
let start = 0;
let step;
let clock;
let written = ids.len();
let last_read = timestamp();
let all_logits = [];
for made in 1..=count {
    // One graph reads the whole prompt, and another each later token.
    if made <= 2 { step = model::step(gpt, ids.len()); }
    let next = run(step, #{ids: ids, start: start});
    if ARGS.len() == 4 { all_logits.push(next.logits); }
    start += ids.len();
    ids = next.ids;
    // A read waits for the device, so a fast one is left to run ahead for a moment, and its tokens are read together.
    if made <= 2 || made == count || last_read.elapsed > 0.02 {
        for id in gpt.ids.to_a().extract(written..start) + [ids.to_i()] { write(stream.push(id)); }
        written = start + 1;
        last_read = timestamp();
    }
    // By now, both graphs are compiled.
    if made == 2 { clock = timestamp(); }
}
print(stream.finish());
if count > 2 { eprint(`${(count - 2) / clock.elapsed:.1f} tokens/s`); }
if all_logits.len() > 0 { save(ARGS[3], stack(all_logits)); }

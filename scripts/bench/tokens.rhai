// Times the model of chat.rhai by the method of tokens.py: tokens.rhai MODEL PROMPT_TOKENS NEW_TOKENS. Prints JSON.
import "../chat/files" as files;
import "../chat/model" as model;

const ROUNDS = 3;

let [prompt_len, new_len] = ARGS.extract(1).map(|word| parse_int(word));
let source = files::open(ARGS[0]);
let network = model::with_room(model::build(source.settings, files::weights(source)), prompt_len + new_len);
let [read, decode] = [prompt_len, 1].map(|count| argmax(model::next_logits(network, count), -1));
let prompt = (arange(prompt_len) + 100).to_a();

let figures = #{prompt: 0, decoding: 0};
for round in 0..ROUNDS {
    let start = timestamp();
    let id = run(read, #{ids: prompt, start: 0});
    synchronize();
    figures.prompt = max(figures.prompt, prompt_len / start.elapsed);
    start = timestamp();
    for at in 0..new_len { id = run(decode, #{ids: id, start: prompt_len + at}); }
    synchronize();
    figures.decoding = max(figures.decoding, new_len / start.elapsed);
}
print(figures.to_json());

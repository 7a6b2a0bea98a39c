// Answers a question with a Llama, Qwen2 or Mistral model, or holds a conversation if there is none.
//   tensorsh scripts/chat.rhai HuggingFaceTB/SmolLM2-135M-Instruct "What is the capital of France?"
// The model is a name on the Hugging Face hub, a folder or a GGUF file. chat/options.rhai lists the options.

import "chat/options" as options;
import "chat/files" as files;
import "chat/model" as model;
import "chat/adapter" as adapter;

// Tokens of a prompt that one run reads. It bounds the memory for activations.
const CHUNK = 256;

// Reads `ids` after those in the cache, and gives the next `id` as a tensor, which may still be on its way.
fn advance(ids, count) {
    if this.network.room < this.length + count {
        this.network = model::with_room(this.network, this.length + count);
        this.graphs = #{};
    }
    // One graph decodes every token. Another serves the prompt's chunks, for as long as their size stays.
    let purpose = if count == 1 { "decode" } else { "prompt" };
    if this.graphs[purpose]?.count != count {
        this.graphs[purpose] = #{count: count, logits: model::next_logits(this.network, count)};
    }
    let logits = run(this.graphs[purpose].logits, #{ids: ids, start: this.length});
    this.length += count;
    // A draw checks its logits. In the network's own run, that late check would keep the cache from changing in place.
    #{id: run(this.choice, #{logits: logits}), logits: logits}
}

// Brings the cache to hold just `prompt`, and keeps the part that it shares with the turn before.
fn read_prompt(prompt) {
    this.length = 0;
    // The last token is always read, since its logits are needed.
    let reusable = min(this.cached_ids.len(), prompt.len() - 1);
    while this.length < reusable && this.cached_ids[this.length] == prompt[this.length] { this.length += 1; }
    this.cached_ids = prompt;
    this.prompt.tokens += prompt.len() - this.length;
    loop {
        let chunk = prompt.extract(this.length, global::CHUNK);
        let next = this.advance(chunk, chunk.len());
        if this.length == prompt.len() { return next; }
    }
}

// Writes the answer as it comes, and gives its text.
fn answer(prompt) {
    let limit = min(this.options.max_tokens, this.source.context - prompt.len());
    let stream = this.source.words.stream(#{special: false});
    let text = "";
    let clock = timestamp();
    let next = this.read_prompt(prompt);
    let unread = [];
    let last_read = timestamp();
    let has_ended = false;
    let made = 1;
    loop {
        unread.push(next);
        // Reading a token waits for the device, so a fast one is left to run ahead for a moment.
        if made == 1 || made == limit || last_read.elapsed > 0.02 {
            for step in unread {
                if has_ended { break; }
                let id = step.id.to_i();
                if this.options.logits != () { this.all_logits.push(step.logits[0]); }
                this.cached_ids.push(id);
                has_ended = id in this.source.stop_ids;
                let piece = if has_ended { "" } else { stream.push(id) };
                write(piece);
                text += piece;
            }
            unread.clear();
            last_read = timestamp();
        }
        if made == 1 {
            this.prompt.seconds += clock.elapsed;
            clock = timestamp();
        }
        if has_ended || made == limit { break; }
        next = this.advance(next.id, 1);
        made += 1;
    }
    // The steps that ran ahead of the end count too, so it waits for the last.
    next.id.to_i();
    this.decoding.seconds += clock.elapsed;
    this.decoding.tokens += made - 1;
    this.cached_ids.truncate(this.length);
    let rest = stream.finish();
    print(rest);
    if !has_ended && limit < this.options.max_tokens { eprint("the answer ends here, since the context is full"); }
    text + rest
}

// The ids that ask for the next message. A base model has no template, and continues the text.
fn prompt_for(source, messages) {
    let words = source.words;
    let ids = if words.chat_template == () {
        words.encode(messages.reduce(|text, message| text + message.content, ""))
    } else {
        words.encode(words.chat(messages), #{special: false})
    };
    if ids.is_empty() { throw "the prompt has no tokens"; }
    if ids.len() >= source.context {
        throw `the prompt has ${ids.len()} tokens, but the model's context holds ${source.context}, answer included`;
    }
    ids
}

fn rate(work) {
    let per_second = if work.tokens > 0 { work.tokens / work.seconds } else { 0 };
    `${work.tokens} tokens, ${per_second:.1f} tokens/s`
}

let chosen = options::parse(ARGS);
if chosen.seed != () { set_random_seed(chosen.seed); }
let source = files::open(chosen.model);
if source.words.chat_template == () { eprint("the model has no chat template, so it continues the text"); }
let messages = if chosen.system == () { [] } else { [#{role: "system", content: chosen.system}] };

// A question that is too long is refused before any weight is read.
let prompt = if chosen.question != () { prompt_for(source, messages + [#{role: "user", content: chosen.question}]) };
let weights = files::weights(source);
if chosen.adapter != () { weights = adapter::attach(adapter::open(chosen.adapter), weights, source.settings); }
let chat = #{
    options: chosen, source: source, network: model::build(source.settings, weights),
    graphs: #{}, cached_ids: [], length: 0, all_logits: [],
    prompt: #{tokens: 0, seconds: 0.0}, decoding: #{tokens: 0, seconds: 0.0},
};

let vocabulary = chat.network.head.weight.shape[0];
chat.choice = sample(placeholder("float32", [1, vocabulary], #{name: "logits"}), chosen.sampling);

let status = 0;
if prompt != () { chat.answer(prompt); }
while chosen.question == () {
    let line = read_line("> ") ?? break;
    if line.split().is_empty() { continue; }
    let asked = messages + [#{role: "user", content: line}];
    try {
        prompt = prompt_for(source, asked);
    } catch (error) {
        // The conversation goes on without this line.
        eprint(`error: ${error}`);
        status = 1;
        continue;
    }
    messages = asked + [#{role: "assistant", content: chat.answer(prompt)}];
}
if !chat.all_logits.is_empty() { save(chosen.logits, stack(chat.all_logits)); }
eprint(`prompt: ${rate(chat.prompt)}; decoding: ${rate(chat.decoding)}`);
if status != 0 { exit(status); }

// Reads a file of chats or texts as feeds of `ids` and `labels`, where each token's label is the token after it.

// The label of a token that is read but not learnt.
const IGNORED = -100;
// A longer example is cut into pieces, which bounds the memory for activations.
const MAX_TOKENS = 256;
// The usual names of a question and its answer.
const PAIRS = [["prompt", "completion"], ["prompt", "response"], ["question", "answer"], ["instruction", "output"],
    ["instruction", "response"], ["input", "output"]];
const SHAREGPT_ROLES = #{human: "user", gpt: "assistant"};

fn joined(lines) { lines.extract(1).reduce(|text, line| text + "\n" + line, lines[0]) }

// A record for each run of lines that are not blank.
fn paragraphs(text, takes_questions) {
    text.replace("\r\n", "\n");
    text.replace("\r", "\n");
    let found = [[]];
    for line in text.split("\n") {
        line.trim();
        if line == "" { found.push([]); } else { found[-1].push(line); }
    }
    found.filter(|lines| !lines.is_empty()).map(|lines| {
        let is_question = takes_questions && lines.len() > 1 && lines[0].ends_with("?");
        if is_question { #{prompt: lines[0], completion: joined(lines.extract(1))} } else { #{text: joined(lines)} }
    })
}

fn table_rows(path) {
    let table = load_table(path, #{dtype: "string", header: true, comments: false});
    let rows = [];
    rows.pad(table.values()[0].len(), #{});
    for name in table.keys() {
        for (cell, at) in table[name].tolist() { rows[at][name.to_lower()] = cell; }
    }
    rows
}

fn records(path, words) {
    let name = path.to_lower();
    if name.ends_with(".gz") { name.truncate(name.len() - 3); }
    switch name.split(".")[-1] {
        "json" | "jsonl" | "ndjson" => {
            let loaded = load(path);
            if type_of(loaded) == "array" { loaded } else { [loaded] }
        }
        "csv" | "tsv" => table_rows(path),
        _ => paragraphs(read_text(path), words.chat_template != ()),
    }
}

// A record as a conversation, or () if it is none.
fn conversation(record) {
    if "messages" in record { return record.messages; }
    if "conversations" in record {
        return record.conversations.map(|turn| #{
            role: turn.role ?? global::SHAREGPT_ROLES[turn.from] ?? turn.from, content: turn.content ?? turn.value,
        });
    }
    for [question, answer] in global::PAIRS {
        if record[question] == () || record[answer] == () { continue; }
        if type_of(record[question]) == "array" { return record[question] + record[answer]; }
        let asked = `${record[question]}`;
        let context = record.context ?? if question == "instruction" { record.input };
        if (context ?? "") != "" { asked += "\n\n" + context; }
        let rules = if (record.system ?? "") == "" { [] } else { [#{role: "system", content: record.system}] };
        return rules + [#{role: "user", content: asked}, #{role: "assistant", content: `${record[answer]}`}];
    }
}

// Pairs of some ids and how many of them are a prompt. A conversation gives one for each answer.
fn sequences(record, words) {
    if type_of(record) == "string" { record = #{text: record}; }
    if type_of(record) == "array" { record = #{messages: record}; }
    let messages = conversation(record);
    if messages == () {
        let text = record.text ?? throw `it has ${record.keys()}, but needs messages, text, or prompt and completion`;
        return [[words.encode(text), 0]];
    }
    let found = [];
    for (message, at) in messages {
        if message.role != "assistant" || message.content == () { continue; }
        let prompt = words.encode(words.chat(messages.extract(0, at)), #{special: false});
        let answer = words.encode(message.content, #{special: false});
        if words.eos_id != () { answer.push(words.eos_id); }
        found.push([prompt + answer, prompt.len()]);
    }
    if found.is_empty() { throw "it has no message with the role assistant"; }
    found
}

// They are cut from the end, so that an answer stays with as much of its question as fits.
fn pieces(ids, prompt_len) {
    let labels = ids.map(|id, at| if at < prompt_len { global::IGNORED } else { id }).extract(1);
    let found = [];
    for end in range(labels.len(), 0, -global::MAX_TOKENS) {
        if labels[end - 1] == global::IGNORED { break; }
        let start = max(end - global::MAX_TOKENS, 0);
        found.push(#{ids: ids.extract(start..end), labels: labels.extract(start..end)});
    }
    found
}

// All examples are padded to one length, so that one plan serves them.
fn examples(path, words) {
    let found = [];
    for (record, at) in records(path, words) {
        let all;
        try { all = sequences(record, words); } catch (error) { throw `${path}: example ${at + 1}: ${error}`; }
        for [ids, prompt_len] in all { found += pieces(ids, prompt_len); }
    }
    if found.is_empty() { throw `${path} has no text to learn from`; }
    let length = found.reduce(|longest, example| max(longest, example.ids.len()), 0);
    for at in 0..found.len() {
        found[at].ids.pad(length, 0);
        found[at].labels.pad(length, global::IGNORED);
    }
    found
}

// The `total` loss of the example that is fed, and the `count` of its labels. `logits_of` is the model.
fn loss(data, logits_of) {
    let [ids, labels] = ["ids", "labels"].map(|name| placeholder("int64", [data[0].ids.len()], #{name: name}));
    let losses = sparse_softmax_cross_entropy(logits_of.call(ids), labels, #{ignore_index: global::IGNORED});
    #{total: sum(losses), count: sum(labels != global::IGNORED)}
}

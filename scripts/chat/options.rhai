// The command line of chat.rhai.

const USAGE = `usage: tensorsh chat.rhai MODEL ["QUESTION"] [OPTION…]
  MODEL            a name on the Hugging Face hub, a folder or a GGUF file
  --max-tokens N   the most tokens in an answer (1024)
  --temperature T  0 takes the likeliest token, and more draws more freely (0)
  --top-k N        draw from the N likeliest tokens
  --top-p P        draw from the likeliest tokens that together have this probability
  --seed N         make the same draws in each run
  --system TEXT    the system message, in place of the template's own
  --adapter FOLDER a LoRA adapter, from lora.rhai or PEFT
  --logits FILE    save each new token's logits, as a .npy file`;

const NAMES = ["--max-tokens", "--temperature", "--top-k", "--top-p", "--seed", "--system", "--adapter", "--logits"];

// The value of an option, or () if it is not given.
fn number(given, name, parse, is_allowed, expected) {
    let text = given[name] ?? return;
    let value;
    try { value = parse.call(text); } catch {}
    if value == () || !is_allowed.call(value) { throw `${name} must be ${expected}, not "${text}"`; }
    value
}

fn parse(arguments) {
    let given = #{};
    let words = [];
    while !arguments.is_empty() {
        let argument = arguments.shift();
        if argument == "--help" { print(global::USAGE); exit(0); }
        if argument == "--" { words += arguments; break; }
        if !argument.starts_with("--") { words.push(argument); continue; }
        let parts = argument.split("=", 2);
        if parts[0] !in global::NAMES { throw `unknown option ${parts[0]}` + "\n" + global::USAGE; }
        given[parts[0]] = parts.get(1) ?? arguments.shift() ?? throw `${argument} needs a value`;
    }
    if words.len() !in 1..=2 { throw global::USAGE; }

    let whole = |text| parse_int(text);
    let real = |text| parse_float(text);
    #{
        model: words[0], question: words.get(1), system: given["--system"],
        adapter: given["--adapter"], logits: given["--logits"],
        max_tokens: number(given, "--max-tokens", whole, |n| n > 0, "a whole number above 0") ?? 1024,
        seed: number(given, "--seed", whole, |n| true, "a whole number"),
        sampling: #{
            temperature: number(given, "--temperature", real, |t| t >= 0 && t < inf, "a number from 0 up") ?? 0,
            top_k: number(given, "--top-k", whole, |n| n >= 0, "a whole number from 0 up"),
            top_p: number(given, "--top-p", real, |p| p >= 0 && p <= 1, "a number from 0 to 1"),
        },
    }
}

// Opens a model from the hub, a folder or a GGUF file. `open` reads all but the weights, so it is quick.

import "gguf" as gguf;
import "settings" as settings;

fn optional(name, file) { hub(name, file, #{optional: true}) }

fn open(name) {
    let is_gguf = name.to_lower().ends_with(".gguf");
    let config_path = if !is_gguf { hub(name, "config.json") };
    let config = if is_gguf { gguf::config(name) } else { load(config_path) };
    let checked = settings::of(config);

    let words = tokenizer(if is_gguf { name } else { tokenizer_folder(name, config_path) });
    let generation = if !is_gguf { optional(name, "generation_config.json") };
    let stop_ids = [words.eos_id];
    for ids in [config.eos_token_id, if generation != () { load(generation).eos_token_id }] {
        stop_ids += if type_of(ids) == "array" { ids } else { [ids] };
    }
    #{name: name, is_gguf: is_gguf, settings: checked, context: checked.context, words: words, stop_ids: stop_ids}
}

// Brings the tokenizer's files beside the configuration.
fn tokenizer_folder(name, config_path) {
    let files = ["tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja"];
    if optional(name, "tokenizer.json") == () { files += ["vocab.json", "merges.txt", "added_tokens.json"]; }
    for file in files { optional(name, file); }
    config_path.sub_string(0, config_path.len() - "config.json".len())
}

// A map of tensors, under the names that `transformers` gives them, and in the dtypes that they are stored in.
fn weights(source) {
    if source.is_gguf { return gguf::weights(source.name); }
    let path = optional(source.name, "model.safetensors") ?? optional(source.name, "model.safetensors.index.json");
    // With neither, the last call fails and says why.
    load(path ?? hub(source.name, "model.safetensors"))
}

// LoRA adapters, in the files that PEFT reads and writes. An adapter adds `b @ a * scale` to some weights, where `a` is
// [rank, in] and `b` is [out, rank]. Here it is a map of its `config` and its `tensors`.

const PREFIX = "base_model.model.";
// Settings of PEFT that change what an adapter computes.
const UNKNOWN = ["use_dora", "alpha_pattern", "fan_in_fan_out", "layer_replication", "alora_invocation_tokens"];

// Variables for each weight whose layer is among `targets`. `b` starts at zero, so the model starts unchanged.
fn create(model_name, weights, targets, rank, alpha) {
    let tensors = #{};
    for name in weights.keys().filter(|name| targets.some(|target| name.ends_with(`.${target}.weight`))) {
        let [outputs, inputs] = weights[name].shape;
        let layer = global::PREFIX + (name - ".weight");
        tensors[`${layer}.lora_A.weight`] = variable((2 * rand(rank, inputs) - 1) / sqrt(inputs));
        tensors[`${layer}.lora_B.weight`] = variable(zeros(outputs, rank));
    }
    let config = #{
        peft_type: "LORA", task_type: "CAUSAL_LM", base_model_name_or_path: model_name,
        r: rank, lora_alpha: alpha, target_modules: targets,
    };
    #{config: config, tensors: tensors}
}

fn store(adapter, folder) {
    save(`${folder}/adapter_model.safetensors`, adapter.tensors);
    save(`${folder}/adapter_config.json`, adapter.config);
}

// From a folder, or a name on the hub.
fn open(name) {
    let config = load(hub(name, "adapter_config.json"));
    if config.peft_type != "LORA" { throw `the adapter is of the kind "${config.peft_type}", and only LORA is known`; }
    for key in global::UNKNOWN {
        if (config[key] ?? false) != false && config[key] != #{} { throw `the adapter's ${key} is not computed here`; }
    }
    // Other ways to start, such as PiSSA, also change the model's own weights.
    if (config.init_lora_weights ?? true) !in [true, false, "gaussian", "eva", "orthogonal"] {
        throw `the adapter was started by ${config.init_lora_weights}; have PEFT convert it to plain LoRA`;
    }
    #{config: config, tensors: load(hub(name, "adapter_model.safetensors"), #{dtype: "float32"})}
}

// The adapter with variables for its tensors, to train it further.
fn trainable(adapter) {
    for name in adapter.tensors.keys() { adapter.tensors[name] = variable(adapter.tensors[name]); }
    adapter
}

// The weights, with a `.lora` beside each that the adapter changes.
fn attach(adapter, weights, settings) {
    for name in adapter.tensors.keys() {
        let layer = name - global::PREFIX - ".lora_A.weight" - ".lora_B.weight";
        let a = adapter.tensors[`${global::PREFIX}${layer}.lora_A.weight`];
        let b = adapter.tensors[`${global::PREFIX}${layer}.lora_B.weight`];
        if a == () || b == () { throw `the adapter's ${name} is not one of a pair of lora_A and lora_B`; }
        let weight = weights[`${layer}.weight`] ?? throw `the adapter changes ${layer}, which the model lacks`;
        let rank = a.shape[0];
        if a.shape != [rank, weight.shape[1]] || b.shape != [weight.shape[0], rank] {
            throw `the adapter is for another model: ${a.shape} and ${b.shape} do not fit ${layer}, of ${weight.shape}`;
        }
        // An adapter's rows rotate in halves, whatever the model's do.
        if settings.rotation.is_interleaved && (layer.ends_with("q_proj") || layer.ends_with("k_proj")) {
            b = b.reshape(-1, 2, floor_div(settings.depth, 2), rank).swapaxes(1, 2).reshape(-1, rank);
        }
        let divisor = if adapter.config.use_rslora == true { sqrt(rank) } else { rank * 1.0 };
        weights[`${layer}.lora`] = #{a: a, b: b, scale: (adapter.config.lora_alpha ?? 8) / divisor};
    }
    weights
}

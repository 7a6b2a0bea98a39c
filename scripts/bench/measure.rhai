// Checks and times one workload by the method of method.py. ours.py writes the scripts that import it.

fn input(path, dtype) {
    let data = load(path);
    // A .npy file cannot hold bfloat16. Casting on the host keeps the wide copy out of the device's peak.
    if dtype == "bfloat16" { data = session(#{device: "/cpu:0"}).run(cast(data, dtype)); }
    variable(data, #{trainable: false})
}

// Saves what is compared with the peers' results, and gives the figures that need no clock.
fn check(results, job) {
    let values = run(results);
    synchronize();
    // Read now, before the samples and the tuner's scratch outputs add to it.
    let figures = #{peak_bytes: stats().peak_device_bytes, results: values.len(), result_size: 0};
    for (value, position) in values {
        let flat = flatten(value);
        figures.result_size += flat.size;
        if flat.size > job.sampled_above { flat = flat[`::${job.stride}`]; }
        if flat.dtype == "bfloat16" { flat = cast(flat, "float32"); }
        save(`${job.folder}/${position}.npy`, flat);
    }
    if job.float64_rows > 0 { save(`${job.folder}/rows.npy`, values[0][0..job.float64_rows]); }
    figures
}

fn seconds_for(step, repeats) {
    let start = timestamp();
    for i in 0..repeats { run(step); }
    synchronize();
    start.elapsed / repeats
}

// Prints two lines of JSON: one when it is ready, and one when it has been timed.
fn measure(step, results, job) {
    print(check(results, job).to_json());
    // Its turn comes when the input is closed.
    read_text("/dev/stdin");

    let start = timestamp();
    let once = 0.0;
    for i in 0..job.warm_up_runs {
        once = seconds_for(step, 1);
        if start.elapsed > job.warm_up_seconds { break; }
    }
    let repeats = to_int(job.seconds / seconds_for(step, min(20, to_int(job.seconds / once) + 1))) + 1;
    let times = [];
    for i in 0..5 { times.push(seconds_for(step, repeats)); }
    times.sort();

    let launches = stats().opencl_launches;
    seconds_for(step, 1);
    print(#{seconds: times[2], launches: stats().opencl_launches - launches}.to_json());
}

fn formula(result, job) {
    measure(result, if type_of(result) == "array" { result } else { [result] }, job);
}

fn training(logits, classes, job) {
    let loss = mean(sparse_softmax_cross_entropy(logits, classes));
    let step = adam(0.001).minimize(loss);
    for i in 0..job.checked_after_steps { run(step); }
    measure(step, [loss], job);
}

// What small work costs: a cached scalar training step, and the sizes at which a GPU starts to pay.

// The median of five, in µs.
fn timed(work) {
    let times = [];
    for sample in 0..6 {
        let start = timestamp();
        let count = 0;
        while start.elapsed < 0.05 { for i in 0..10 { work.call(); } count += 10; }
        synchronize();
        if sample > 0 { times.push(start.elapsed / count * 1e6); }
    }
    times.sort();
    round(times[2] * 10) / 10
}

let x = placeholder("float32", [], #{name: "x"});
let train = adam(0.01).minimize((variable(0.0) * x + variable(0.0) - 3 * x) ** 2);
print(`a fed Adam step on two scalars: ${timed(|| run(train, #{x: 1.5}))} µs`);
if devices().all(|device| device.type != "gpu") { exit(); }

// The data is new on the host each time, and the result is read there.
let host = session(#{device: "/cpu:0"});
let a = placeholder("float32", [-1, -1], #{name: "a"});
print("| formula | side | host µs | GPU µs |\n|---|---|---|---|");
for formula in [["tanh(a * a + 1) * sigmoid(a)", tanh(a * a + 1) * sigmoid(a)], ["a @ a", a @ a]] {
    for side in [128, 256, 512, 1024, 2048] {
        let fresh = variable(randn([side, side]).to_device("/cpu:0")) + 1;
        let times = [host, session(#{device: "/gpu:0"})].map(|runner| {
            timed(|| host.run(runner.run(formula[1], #{a: host.run(fresh)})[0][0]))
        });
        print(`| ${formula[0]} | ${side} | ${times[0]} | ${times[1]} |`);
    }
}

// Prints the seconds for one product of a vector with a matrix of a GGUF file: packed.rhai FILE. packed.py calls it.
let matrices = load(ARGS[0]).values();
let vector = randn([1, matrices[0].shape[1]]).eval();
let x = placeholder("float32", vector.shape, #{name: "x"});
let products = matrices.map(|w| x @ w.T);

let best = inf;
for round in 0..12 {
    let start = timestamp();
    for repeat in 0..4 { run(products, #{x: vector}); }
    synchronize();
    best = min(best, start.elapsed / 4);
}
print(best / matrices.len());

// Calls each function that it is given with odd arguments, and evaluates what comes back. Any error is
// fine but a panic, which no `try` can catch.

let odd = [
    constant(2.5), constant(1), constant(true), constant("a"), zeros([0]), zeros([2, 0]), zeros([0, 3], "int32"),
    variable([[1.0, -2.0], [nan, 4.0]]), variable([1, 0]), ones([1, 3, 3, 2]), ones([1, 1, 2, 0]), ones([2], "uint64"),
    ones([2, 2], "float16"), placeholder("float32", #{name: "free"}), placeholder("float32", [-1, 2], #{name: "rows"}),
    0, 1, -1, 2, 1 << 62, -(1 << 62), 0.5, nan, true, "", "ij->j", "int8", (), [], [0], [1, 0], [-1], [2, -1], [[1, 1]],
    [[0, 1], [1, 0]], [ones([2]), ones([2])], [1 << 62, 4], #{axis: 0}, #{axis: []},
];
let feed = #{free: ones([2, 1]), rows: zeros([0, 2])};
let random = parse_int(ARGS[0]);
let calls = 0;
for name in ARGS.extract(1) {
    for attempt in 0..600 {
        let args = [];
        for position in 0..1 + attempt % 4 {
            random = (random * 1103515245 + 12345) % 2147483648;
            // The first argument is a tensor more often than not.
            args.push(odd[(random >> 8) % if position == 0 && attempt % 3 > 0 { 15 } else { odd.len() }]);
        }
        try {
            let function = Fn(name);
            for arg in args { function = function.curry(arg); }
            let result = function.call();
            run(result, feed);
            run(gradients(result, args.filter(|arg| type_of(arg) == "Tensor" && arg.dtype == "float32")), feed);
        } catch {}
        calls += 1;
    }
}
print(calls);

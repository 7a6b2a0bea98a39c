// Each slip in a layer or a step of training is an error that names its cause.
import "check" as check;

let x = ones(2, 3, 3, 4);
let rows = placeholder("float32", [-1, 4], #{name: "rows"});
let open = placeholder("float32", [1, -1, -1, 4], #{name: "open"});
let [m, v, w] = [variable(zeros(4)), variable(ones(4)), variable(1.0)];
let training = #{training: true};
let in_turn = #{partition_strategy: "mod"};

for [words, slip] in [
    ["4 channels cannot be split into 3", || group_norm(x, 3)],
    ["[batch, …, channels], not [4]", || group_norm(m, 2)],
    ["`mean`, so it must be a variable", || batch_norm(x, 0, v, training)],
    ["give both", || batch_norm(x, m, (), training)],
    ["a value for each channel", || batch_norm(x[..., :3], m, v, training)],
    ["`momentum` must be from 0 to 1", || batch_norm(x, m, v, #{training: true, momentum: 2})],
    ["more than one value for each channel, not 1", || batch_norm(ones(1, 4), m, v, training)],
    ["more than one value for each channel, not 1", || batch_norm(rows, m, v, training).eval(#{rows: ones(1, 4)})],
    ["[batch, length, channels]", || conv1d(x, ones(1, 4, 1))],
    ["[width, inputs, outputs], not [1, 1, 4, 1]", || conv1d(x[0], ones(1, 1, 4, 1))],
    ["[before, after]", || conv1d(x[0], ones(1, 4, 1), 1, "FULL")],
    ["takes 3 channels", || depthwise_conv2d(x, ones(2, 2, 3, 1))],
    ["takes 5 channels", || conv2d_transpose(x, ones(2, 2, 4, 5))],
    ["gives the shape [2, 4, 4, 4]", || conv2d_transpose(x, ones(2, 2, 1, 4), [7, 7], 2)],
    ["gives the shape [1, 4, 4, 4]", || conv2d_transpose(open, ones(2, 2, 1, 4), [7, 7], 2).eval(#{open: x[:1]})],
    ["an extent of -2", || conv2d_transpose(x, ones(2, 2, 1, 4), #{padding: [[3, 3], [0, 0]]})],
    ["`antialias` is only for", || resize(x, 2, #{method: "nearest", antialias: true})],
    ["[top, left, bottom, right]", || crop_and_resize(x, [[0, 0, 1]], [0], 2)],
    ["an index each", || crop_and_resize(x, [[0, 0, 1, 1]], [0, 1], 2)],
    ["index 2 is out of range", || crop_and_resize(x, [[0, 0, 1, 1]], [2], 2)],
    ["a box is not finite", || crop_and_resize(x, [[0, nan, 1, 1]], [0], 2).eval()],
    ["class -1 is out of range", || sparse_softmax_cross_entropy([[1, 2]], [-1], #{ignore_index: -100}).eval()],
    ["`label_smoothing` must be from 0 to 1", || sparse_softmax_cross_entropy([[1, 2]], [0], #{label_smoothing: 2})],
    ["shard 0 must hold 2", || embedding_lookup([ones(1, 2), ones(2, 2)], [0], in_turn)],
    ["different rows", || embedding_lookup([ones(1, 2), ones(1, 3)], [0], in_turn)],
    ["index 4 is out of range", || embedding_lookup([eye(2), eye(2)], constant([4]), in_turn).eval()],
    ["it is mod or div", || embedding_lookup([eye(2)], [0], #{partition_strategy: "sum"})],
    ["`accumulate` must be 1 or more", || sgd(1).minimize(w, #{accumulate: 0})],
    ["`clip_norm` must be above 0", || sgd(1).minimize(w, #{clip_norm: -1})],
    [`above 0 or "dynamic", not "auto"`, || sgd(1).minimize(w, #{loss_scale: "auto"})],
    ["`warmup` counts toward `steps`", || cosine_decay(0.1, 0, 10, #{warmup: 11})],
    ["only a variable can be trainable", || { x.trainable = true; }],
    ["true or false", || { w.trainable = 1; }],
    ["lists variables or their names", || save_variables("c", #{only: [w * 2]})],
    ["there is no variable `Variabel`; did you mean", || save_variables("c", #{only: "Variabel"})],
] {
    check::fails(words, slip, words);
}
check::same("the statistics", [m, v], [0.0, 0.0, 0.0, 0.0, 1.0, 1.0, 1.0, 1.0]);
print("bad training: ok");

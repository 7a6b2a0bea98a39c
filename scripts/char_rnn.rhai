// Teaches a recurrent network a sentence, one character at a time, and has it recite from the first.
// Letters repeat with different successors, so it can only succeed by remembering what came before.

fn advance(net, state, input) {
    tanh(input + state @ net.recurrent + net.bias)
}

const TEXT = "the cat sat on the mat and the rat ran to the hat";
const HIDDEN = 32;

let alphabet = TEXT.to_chars();
alphabet.sort();
alphabet.dedup();
let ids = constant(TEXT.to_chars().map(|letter| alphabet.index_of(letter)));

set_random_seed(1);
let net = #{
    input: variable(glorot_uniform(alphabet.len(), HIDDEN)),
    recurrent: variable(glorot_uniform(HIDDEN, HIDDEN)),
    bias: variable(zeros(HIDDEN)),
    output: variable(glorot_uniform(HIDDEN, alphabet.len())),
};

// `scan` builds one step, and runs it for each letter. Gradients flow back through all of them.
let [_, states] = scan(|state, input| {
    let next = advance(net, state, input);
    [next, next]
}, zeros(HIDDEN), net.input[ids[:-1]]);
let loss = mean(sparse_softmax_cross_entropy(states @ net.output, ids[1:]));
let train = adam(0.01).minimize(loss);

for step in 0..200 { run(train); }

// Each guess is the next input, so one mistake would derail the rest.
let [_, recited] = scan(|last, i| {
    let state = advance(net, last.state, net.input[last.id]);
    [#{state: state, id: argmax(state @ net.output)}, last.id]
}, #{state: zeros(HIDDEN), id: ids[0].cast("int64")}, TEXT.len());

print(`loss: ${loss}`);
print(`text: ${recited.to_a().reduce(|text, id| text + alphabet[id], "")}`);

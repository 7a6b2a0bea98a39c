// Reads every fifth handwritten digit by finding the most similar of the others.
// Nothing is trained and nothing is random: one matrix product compares all the pairs.

let digits = load(`${script_dir()}/data/digits.csv`);
let is_held_out = arange(digits.len()) % 5 == 0;
let known = digits[!is_held_out].eval();
let unknown = digits[is_held_out].eval();

// |a - b|² is |a|² - 2a·b + |b|², and |a|² does not change which b is nearest.
let a = unknown[":, :64"];
let b = known[":, :64"];
let distances = sum(square(b), 1) - 2 * (a @ transpose(b));

let guesses = gather(known[":, 64"], argmin(distances, 1));
let correct = sum(guesses == unknown[":, 64"]).to_i();
print(`tested: ${unknown.len()}`);
print(`correct: ${correct}`);
print(`accuracy: ${round(1e4 * correct / unknown.len()) / 1e4}`);

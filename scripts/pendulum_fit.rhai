// Finds a pendulum's length and friction from noisy measurements of its angle, by gradient descent through a
// simulation of it.
const GRAVITY = 9.81;
const STEP = 0.005;   // seconds

// The angle after each step of the semi-implicit Euler method, from a start at rest.
fn simulate(length, friction, steps) {
    let [_, angles] = scan(|state, i| {
        let pull = -global::GRAVITY / length * sin(state.angle) - friction * state.speed;
        let speed = state.speed + global::STEP * pull;
        let angle = state.angle + global::STEP * speed;
        [#{angle: angle, speed: speed}, angle]
    }, #{angle: 1.0, speed: 0.0}, steps);
    angles
}

set_random_seed(0);
let measured = simulate(1.3, 0.4, 1000) + 0.05 * randn(1000);

let length = variable(1.0);
let friction = variable(1.0);
let loss = mean(square(simulate(length, friction, 1000) - measured));
let train = adam(0.03).minimize(loss);
for step in 0..200 { run(train); }

print(`length: ${length:.3f}`);
print(`friction: ${friction:.3f}`);
print(`noise: ${sqrt(loss):.3f}`);

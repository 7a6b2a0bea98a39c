// Adds the activation x + sin(a x)² / a as an OpenCL kernel with its own gradient, and trains with it.
//   tensorsh --device /ts:opencl scripts/custom_kernel.rhai

register_op("snake", #{
    kernel: `
        __kernel void snake(__global const float *x, float a, __global float *y, int count) {
            for (int turn = 0; turn < TURNS; turn++) {
                const int i = get_global_id(0) * TURNS + turn;
                if (i < count) y[i] = x[i] + pown(sin(a * x[i]), 2) / a;
            }
        }`,
    params: #{TURNS: [1, 2, 4]},
    global: |x, a, params| floor_div(x.size + params.TURNS - 1, params.TURNS),
    args: |x, a| [x.size],
    padded: true,
    gradient: |g, x, a| [g * (1 + sin(2 * a * x)), ()],
    // What runs where there is no OpenCL.
    fallback: |x, a| x + sin(a * x) ** 2 / a,
});

// The data follows the activation at a scale of 1.5, which training has to find.
let x = linspace(-2, 2, 1001);
let target = 1.5 * x + sin(3 * x) ** 2 / 2;
let scale = variable(1.0);
let y = call_op("snake", [scale * x, 2.0]);
let train = adam(0.05).minimize(mean((y - target) ** 2));
for step in 0..200 { run(train); }

print(`device: ${y.device}`);
print(`scale: ${scale}`);

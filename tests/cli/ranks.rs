//! Several processes under Open MPI, on loopback.

use crate::sandbox::{NATIVE, Sandbox, all_devices, has_mpi, project_file};

/// The ranks draw different first weights, and those of rank 0 are the ones that a lone process draws.
const TRAINING: &str = r#"
    set_random_seed(5);
    let x = randn([16, 3]);
    let y = randn([16, 2]);
    set_random_seed(world_rank());
    let own = `${world_rank()}::${world_size()}`;
    let w = [variable(random_normal([3, 4])), variable(randn([4, 2], #{dtype: "float64"})), variable(randn([2]))];
    let loss = mean((tanh(x[own] @ w[0]) @ w[1] + w[2] - y[own]) ** 2);
    let optimizer = momentum(0.1, 0.9).distributed();
    let steps = [optimizer.minimize(loss, #{var_list: w.extract(0, 2)})];
    let pairs = optimizer.compute_gradients(loss);
    let clipped = clip_by_global_norm(pairs.map(|pair| pair[0]), 0.5)[0];
    steps.push(optimizer.apply_gradients(clipped.map(|gradient, at| [gradient, pairs[at][1]])));
    run(steps[0]);
    run(global_variables_initializer());
    for round in 0..10 { for step in steps { run(step); } }
    save(`${world_rank()}_of_${world_size()}.npy`, concat(w.map(|each| flatten(each)), 0));"#;

#[test]
fn two_ranks_on_halves_of_a_batch_reach_the_weights_of_one_on_all_of_it() {
    for device in all_devices().filter(|_| has_mpi()) {
        let sandbox = Sandbox::on(device);
        sandbox.write("train.rhai", TRAINING);
        sandbox.run_ranks(2, &["train.rhai"]).text();
        let sandbox = sandbox.with("TENSORSH_DEVICE", NATIVE);
        sandbox.run(&["train.rhai"]).text();
        let check = r#"assert_close(load("0_of_2.npy"), load("0_of_1.npy"), #{rtol: 1e-4, atol: 1e-5});
            all(load("0_of_2.npy") == load("1_of_2.npy"))"#;
        assert_eq!(sandbox.eval(check).text(), "true");
    }
}

#[test]
fn ranks_exchange_values_of_any_dtype_with_gradients() {
    let code = r#"
        let r = world_rank();
        let x = variable([r + 1.0, -r]);
        let all = run([
            all_reduce(x), all_reduce(x, "mean"), all_reduce(x, "max"), all_reduce(x, "min"), all_reduce(x, "prod"),
            all_reduce(constant(200, "uint8")), all_reduce(r > 0), broadcast(constant([r == 1, r == 2]), 1),
            1 / broadcast(x * 0, 2), broadcast(constant((1 << 62) + r), 2), all_reduce(zeros([0])),
            all_reduce(if r == 1 { nan } else { 1.0 }, "max"), gradients(all_reduce(x * x), [x])[0],
        ]);
        if r == 2 { print(all); }"#;
    if has_mpi() {
        assert_eq!(
            Sandbox::on(NATIVE).run_ranks(3, &["-e", code]).text(),
            "[[6.0, -3.0], [2.0, -1.0], [3.0, 0.0], [1.0, -2.0], [6.0, 0.0], 600, 2, [true, false], [inf, -inf], \
             4611686018427387906, [], NaN, [18.0, -12.0]]"
        );
    }
}

#[test]
fn a_rank_that_fails_or_falls_out_of_step_ends_the_job() {
    let cases: [(&str, &[&str]); 6] = [
        ("if world_rank() == 1 { eye(2)[5]; } all_reduce(1).eval()", &["rank 1", "index 5", ":1:"]),
        ("if world_rank() == 0 { print(all_reduce(1.0)); }", &["out of step", "end of its script"]),
        ("all_reduce(ones([2 + world_rank()]))", &["out of step", "sum of a tensor of shape"]),
        ("all_reduce(ones([2 + world_rank(), 3 - world_rank()]))", &["out of step"]),
        ("broadcast([1], world_rank())", &["out of step", "from rank"]),
        (r#"all_reduce([1.0], ["min", "max"][world_rank()])"#, &["out of step", "of a tensor of shape [1],"]),
    ];
    for (code, words) in cases.into_iter().filter(|_| has_mpi()) {
        Sandbox::on(NATIVE).run_ranks(2, &["-e", code]).fails_with(words);
    }
}

#[test]
fn a_ranks_exit_status_is_the_jobs() {
    let cases = ["exit(3 * world_rank())", "if world_rank() == 1 { exit(3); } all_reduce(1).eval()"];
    for code in cases.into_iter().filter(|_| has_mpi()) {
        let output = Sandbox::on(NATIVE).run_ranks(2, &["-e", code]);
        assert_eq!(output.status, 3, "{}", output.stderr);
    }
}

#[test]
fn each_rank_resumes_its_own_random_numbers_from_one_checkpoint() {
    let code = r#"set_random_seed(1 + world_rank());
        let w = variable(1.0);
        let draws = [random_uniform([4]), random_uniform([4], #{seed: 7 + world_rank()})];
        if ARGS[0] == "resumed" { restore_variables("w.safetensors"); } else {
            run([draws, rand([1])]);
            if world_rank() == 1 { save_variables("w.safetensors"); }
        }
        save(`${ARGS[0]}${world_rank()}.npy`, stack(draws + [rand([4])]));"#;
    if has_mpi() {
        let sandbox = Sandbox::on(NATIVE);
        for name in ["unbroken", "resumed"] {
            sandbox.run_ranks(2, &["-e", code, name]).text();
        }
        let check = r#"let same = |a, b| sum(load(`${a}.npy`) == load(`${b}.npy`)).eval();
            [same.call("unbroken0", "resumed0"), same.call("unbroken1", "resumed1"), same.call("resumed0", "resumed1")]"#;
        assert_eq!(sandbox.eval(check).text(), "[12, 12, 0]");
    }
}

#[test]
fn the_example_trains_on_four_ranks() {
    if has_mpi() {
        let output = Sandbox::on(NATIVE).run_ranks(4, &[&project_file("scripts/digits_mpi.rhai")]).text();
        let accuracy = output.strip_prefix("ranks: 4\naccuracy: ").map(str::parse::<f64>);
        assert!(matches!(accuracy, Some(Ok(0.96..))), "{output}");
    }
}

fn with_variables(variables: &'static str) -> Sandbox {
    let pairs = variables.split(' ').filter_map(|pair| pair.split_once('='));
    pairs.fold(Sandbox::new(), |sandbox, (name, value)| sandbox.with(name, value))
}

#[test]
fn another_launcher_is_refused() {
    let launchers = [
        "PMI_SIZE=2",
        "PMI_SIZE=2 PMI_RANK=0 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=1",
        "MV2_COMM_WORLD_SIZE=4",
        "PMI_PORT=localhost:1 PMI_ID=1",
        "SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=0",
        "SLURM_STEP_ID=3 SLURM_NTASKS=2 SLURM_PROCID=0",
        "SLURM_NTASKS=2 SLURM_PROCID=1",
    ];
    for variables in launchers {
        let output = with_variables(variables).eval("world_size()");
        assert!(output.status == 2 && output.stderr.contains("Open MPI"), "{variables}: {}", output.stderr);
        assert_eq!(with_variables(variables).with("TENSORSH_NO_MPI", "1").eval("world_size()").text(), "1");
    }
}

#[test]
fn one_process_in_a_larger_allocation_runs_alone() {
    let settings = [
        // `sbatch`, two kinds of `salloc`, `srun --pty`, and three launchers of one task.
        "SLURM_JOB_ID=7 SLURM_NTASKS=4 SLURM_PROCID=0",
        "SLURM_JOB_ID=7 SLURM_NTASKS=4",
        "SLURM_STEP_ID=4294967290 SLURM_NTASKS=4 SLURM_PROCID=0",
        "SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=0 SLURM_PTY_PORT=1",
        "SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=1 SLURM_NTASKS=4 SLURM_PROCID=0",
        "SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=1 PMIX_RANK=0",
        "PMI_SIZE=1 PMI_RANK=0",
    ];
    for variables in settings {
        assert_eq!(with_variables(variables).eval("[world_rank(), world_size()]").text(), "[0, 1]");
    }
}

#[test]
fn a_launcher_that_the_library_does_not_know_is_refused() {
    if has_mpi() {
        // The library finds no launcher, and makes a world of one, with no daemon and no network.
        let variables = "OMPI_COMM_WORLD_SIZE=2 OMPI_MCA_ess_singleton_isolated=1 OMPI_MCA_btl=self";
        let output = with_variables(variables).eval("world_size()");
        assert!(output.status == 2 && output.stderr.contains("rank 0 of 1"), "{}", output.stderr);
    }
}

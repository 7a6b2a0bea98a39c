//! The examples of `scripts/`, with their modules and data, as a folder that is built into the binary.

use std::path::{Path, PathBuf};

/// What that folder is called in paths.
const FOLDER: &str = "<examples>";

macro_rules! built_in {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("../scripts/", $name)))),*] };
}

/// Each file's name and text. A test checks that only the benchmarks are left out.
pub static FILES: &[(&str, &str)] = built_in![
    "char_rnn.rhai",
    "chat.rhai",
    "chat/adapter.rhai",
    "chat/dataset.rhai",
    "chat/files.rhai",
    "chat/gguf.rhai",
    "chat/model.rhai",
    "chat/options.rhai",
    "chat/rotation.rhai",
    "chat/settings.rhai",
    "custom_kernel.rhai",
    "data/README.md",
    "data/digits.csv",
    "data/iris.csv",
    "data/island.txt",
    "decay_fit.rhai",
    "digits.rhai",
    "digits_cnn.rhai",
    "digits_mpi.rhai",
    "fashion_mnist.rhai",
    "gpt2.rhai",
    "gpt2/model.rhai",
    "iris.ipynb",
    "iris.rhai",
    "ising.rhai",
    "kmeans.rhai",
    "life.rhai",
    "linear_regression.rhai",
    "logistic_regression.rhai",
    "lora.rhai",
    "nearest_neighbour.rhai",
    "pca.rhai",
    "pendulum_fit.rhai",
    "perplexity.rhai",
    "search.rhai",
    "spectral.rhai",
    "transformer.rhai",
    "transformer/model.rhai",
    "two_devices.rhai",
    "word_embeddings.rhai",
];

pub fn path_of(name: &str) -> PathBuf {
    Path::new(FOLDER).join(name)
}

/// The text of a built-in file, if the path leads to one.
pub fn contents(path: &Path) -> Option<&'static str> {
    let wanted = path.strip_prefix(FOLDER).ok()?;
    FILES.iter().find(|(name, _)| Path::new(name) == wanted).map(|(_, text)| *text)
}

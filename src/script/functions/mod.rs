//! Every function that scripts can call, declared once.

mod binary_files;
mod checkpoints;
mod checks;
mod devices;
mod elementwise;
mod extending;
mod files;
mod images;
mod linear;
mod making;
mod networks;
mod pictures;
mod pieces;
mod properties;
mod random;
mod ranks;
mod reductions;
mod running;
mod shapes;
mod state;
mod tables;
mod text;
mod training;
mod tuning;

pub use devices::op_names;
pub use properties::device_of;
pub use tuning::TunerHandle;

use super::declaration::Function;

pub const GROUPS: [(&str, &[Function]); 23] = [
    ("Making tensors", making::FUNCTIONS),
    ("Random numbers", random::FUNCTIONS),
    ("Looking at tensors", properties::FUNCTIONS),
    ("Running", running::FUNCTIONS),
    ("Elementwise maths", elementwise::FUNCTIONS),
    ("Reductions and order", reductions::FUNCTIONS),
    ("Linear algebra", linear::FUNCTIONS),
    ("Shapes", shapes::FUNCTIONS),
    ("Pieces", pieces::FUNCTIONS),
    ("Networks and losses", networks::FUNCTIONS),
    ("Images", images::FUNCTIONS),
    ("State and control", state::FUNCTIONS),
    ("Gradients and training", training::FUNCTIONS),
    ("Several processes", ranks::FUNCTIONS),
    ("Devices", devices::FUNCTIONS),
    ("The tuner", tuning::FUNCTIONS),
    ("Your own ops", extending::FUNCTIONS),
    ("Pictures and progress", pictures::FUNCTIONS),
    ("Checks", checks::FUNCTIONS),
    ("Files", files::FUNCTIONS),
    ("Text", text::FUNCTIONS),
    ("Checkpoints", checkpoints::FUNCTIONS),
    ("Tables", tables::FUNCTIONS),
];

/// Forgets users' ops, the variables that `get_variable` shares, and a checkpoint's unused state.
pub fn forget_definitions() {
    extending::forget_ops();
    state::forget_shared_variables();
    crate::ops::optimizer::resume_from(None);
}

pub fn all() -> impl Iterator<Item = &'static Function> {
    GROUPS.iter().flat_map(|(_, functions)| *functions)
}

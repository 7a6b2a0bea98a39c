//! Finds good local work sizes by timing candidates, and keeps them in a table that outlives the process.
//! It knows nothing of OpenCL: it is handed a way to time a launch.

mod search;
mod space;
mod store;
mod table;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use rustc_hash::FxHashMap;
pub use search::{Timing, Tuning};
pub use space::{Mode, Space};
use store::Store;
pub use table::{Table, check_row};

use crate::console;
use crate::error::Result;

/// A local work size.
pub type Lws = [usize; 3];

pub const DRIVER_CHOICE: Lws = [0; 3];

/// Launches before a kernel is tuned unasked, so that a result that is wanted once never waits for a search.
const PATIENCE: usize = 16;
/// How long one kernel's search may take, if nobody asked for it.
const UNASKED_BUDGET: Duration = Duration::from_millis(150);

pub struct Tuner {
    pub tunes_new_kernels: bool,
    pub mode: Mode,
    /// Tune a kernel at its first launch, and for as long as that takes.
    pub is_eager: bool,
    store: Store,
    edition: u64,
    /// What this process measured, by id.
    tunings: FxHashMap<String, Tuning>,
    warned_of: BTreeSet<String>,
}

thread_local! {
    static TUNER: RefCell<Tuner> = RefCell::new(Tuner {
        tunes_new_kernels: true,
        mode: Mode::Normal,
        is_eager: false,
        store: Store::new(crate::files::config_file("lws.csv")),
        edition: 0,
        tunings: FxHashMap::default(),
        warned_of: BTreeSet::new(),
    });
}

pub fn with<R>(action: impl FnOnce(&mut Tuner) -> R) -> R {
    TUNER.with_borrow_mut(action)
}

impl Tuner {
    /// Rises whenever the table changes.
    pub fn edition(&self) -> u64 {
        self.edition
    }

    pub fn path(&self) -> Option<&Path> {
        self.store.path()
    }

    pub fn table(&mut self) -> &Table {
        self.store.table()
    }

    /// The speed-up that this process measured for a row.
    pub fn gain(&self, id: &str, lws: Lws) -> Option<f64> {
        self.tunings.get(id).filter(|tuning| tuning.after.lws == lws).map(Tuning::gain)
    }

    /// A kernel's row. One that the kernel cannot run with gives way to the first guess.
    pub fn usable_row(&mut self, id: &str, space: &Space) -> Option<Lws> {
        let row = *self.table().get(id)?;
        if space.allows(row) {
            return Some(row);
        }
        if row != DRIVER_CHOICE && self.warned_of.insert(id.into()) {
            console::warn(format_args!(
                "the device cannot run {id} with the local size {row:?} that the tuner's table gives"
            ));
        }
        Some(space.first_guess())
    }

    /// Whether a kernel that has no row should get one at this launch.
    pub fn is_due(&self, launches: usize) -> bool {
        self.tunes_new_kernels && (self.is_eager || launches >= PATIENCE)
    }

    /// Searches, and records the result.
    pub fn tune(
        &mut self,
        id: &str,
        space: &Space,
        is_requested: bool,
        time: &mut dyn FnMut(Lws) -> Result<Duration>,
    ) -> Result<Tuning> {
        let incumbent = self.usable_row(id, space).unwrap_or_else(|| space.first_guess());
        let budget = if is_requested || self.is_eager { Duration::MAX } else { UNASKED_BUDGET };
        let tuning = search::search(id, incumbent, &space.candidates(self.mode), budget, time)?;
        self.change(false, |table| {
            table.insert(id.into(), tuning.after.lws);
        });
        self.tunings.insert(id.into(), tuning.clone());
        Ok(tuning)
    }

    /// Adds rows. Those that are there already win.
    pub fn merge(&mut self, rows: &Table) {
        self.change(false, |table| {
            for (id, lws) in rows {
                table.entry(id.clone()).or_insert(*lws);
            }
        });
    }

    pub fn set(&mut self, id: &str, lws: Lws) {
        self.change(false, |table| {
            table.insert(id.into(), lws);
        });
    }

    /// Replaces the table. The old file is kept as a backup.
    pub fn replace(&mut self, rows: &Table) {
        self.change(true, |table| table.clone_from(rows));
    }

    pub fn read_file(path: &Path) -> Result<Table> {
        table::read(path)
    }

    pub fn save_to(&mut self, path: &Path) -> Result<()> {
        table::write(path, self.table())
    }

    fn change(&mut self, keeps_backup: bool, edit: impl Fn(&mut Table)) {
        self.store.change(keeps_backup, edit);
        self.edition += 1;
    }
}

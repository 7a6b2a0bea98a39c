//! The autotuner. It takes a kernel's id and a [`Trial`] that can time the kernel, and gives the fastest
//! variant and local work size (LWS), which it keeps in tables that outlive the process.
//!
//! The OpenCL evaluator looks each kernel up here, and asks whether it has run enough to be worth a search.
//! The tuner itself knows nothing of OpenCL. Its modes and its table of sizes are those of Arm's CLTuner.

mod nearby;
mod search;
mod space;
mod store;
mod table;
mod variants;

use std::path::Path;
use std::time::Duration;

pub use nearby::Id;
use rustc_hash::FxHashMap;
pub use search::{Config, Effort, Timing, Trial, Tuning};
pub use space::{Freedom, Mode, Space};
use store::{Backup, Store};
pub use table::{Table, check_row};

use crate::console::Console;
use crate::error::Result;

/// A local work size: the work-items of a work-group along x, y and z.
pub type Lws = [usize; 3];

/// Leaves the local size to the driver.
pub const DRIVER_CHOICE: Lws = [0; 3];

/// A search of local sizes takes about as many launches as this, or about this long for a small kernel.
const SIZES_AFTER_LAUNCHES: usize = 64;
/// Until then, a plan may be one that is wanted only once or twice, however many of its steps share a kernel.
const REPEATED_AFTER_RUNS: usize = 3;
const SIZES_AFTER: Duration = Duration::from_millis(50);
const SIZES_BUDGET: Duration = Duration::from_millis(150);
/// Variants must be compiled, which takes a second or so.
const VARIANTS_AFTER: Duration = Duration::from_secs(5);
const VARIANTS_BUDGET: Duration = Duration::from_secs(2);
/// The tuner adds no row by itself to a table this long. It drops none, since the table is the user's.
const MAX_ROWS: usize = 1 << 14;

pub struct Tuner {
    pub tunes_new_kernels: bool,
    pub mode: Mode,
    /// Tune a kernel fully at its first launch.
    pub is_eager: bool,
    sizes: Store<table::Format>,
    variants: Store<variants::Format>,
    edition: u64,
    /// What this process measured, by id.
    tunings: FxHashMap<String, Tuning>,
    console: Console,
}

/// How much a kernel has run, and what the tables hold for it.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub launches: usize,
    /// How many other steps of the plan have the same id, as in a network's other layers.
    pub duplicates: usize,
    pub time: Duration,
    pub lacks_size: bool,
    pub lacks_variant: bool,
}

impl Tuner {
    /// `folder` holds the tables. Without one, they last only as long as the tuner.
    pub fn new(folder: Option<&Path>, console: Console) -> Tuner {
        let file = |name: &str| folder.map(|folder| folder.join(name));
        Tuner {
            tunes_new_kernels: true,
            mode: Mode::Normal,
            is_eager: false,
            sizes: Store::new(file("lws.csv"), console.clone()),
            variants: Store::new(file("variants.csv"), console.clone()),
            edition: 0,
            tunings: FxHashMap::default(),
            console,
        }
    }

    pub fn tunes_at_first_launch(&self) -> bool {
        self.tunes_new_kernels && self.is_eager
    }

    /// Rises whenever a table changes.
    pub fn edition(&self) -> u64 {
        self.edition
    }

    pub fn path(&self) -> Option<&Path> {
        self.sizes.path()
    }

    pub fn table(&mut self) -> &Table {
        self.sizes.table()
    }

    pub fn variant(&mut self, id: &str) -> Option<&str> {
        self.variants.table().get(id).map(String::as_str)
    }

    /// The speed-up that this process measured for a row.
    pub fn gain(&self, id: &str, lws: Lws) -> Option<f64> {
        self.tunings.get(id).filter(|tuning| tuning.after.config.lws == lws).map(Tuning::gain)
    }

    /// A kernel's local size from the table, or the first guess if the kernel cannot run with that one.
    pub fn usable_row(&mut self, id: &str, space: &Space) -> Option<Lws> {
        let row = *self.table().get(id)?;
        if space.allows(row) {
            return Some(row);
        }
        // An id covers many shapes, and a local size need not divide them all, nor leave them all enough local memory.
        let is_for_another_range = matches!(space.freedom, Freedom::Divisors | Freedom::Any)
            && Space { freedom: Freedom::Any, listed: None, ..space.clone() }.allows(row);
        if row != DRIVER_CHOICE && !is_for_another_range {
            self.warn_of_row(id, row);
        }
        Some(space.first_guess())
    }

    /// The position among a kernel's variants of the one that the table names.
    pub fn usable_variant(&mut self, id: &str, variants: &[String]) -> Option<usize> {
        let name = self.variant(id)?.to_owned();
        let position = variants.iter().position(|own| *own == name);
        if position.is_none() {
            self.warn_of(id, &format!("the variant {name}"));
        }
        position
    }

    /// For a kernel that neither table has, the variant that won at nearby sizes.
    pub fn nearby_variant(&mut self, id: &Id, variants: &[String]) -> Option<usize> {
        if self.table().contains_key(&id.text) || self.variant(&id.text).is_some() {
            return None;
        }
        let name = id.nearest(self.variants.table(), |_, name| variants.contains(name))?;
        variants.iter().position(|own| own == name)
    }

    /// The local size that won at nearby sizes, with the variant at this position.
    pub fn nearby_row(&mut self, id: &Id, variants: &[String], variant: usize, space: &Space) -> Option<Lws> {
        let names = self.variants.table();
        let suits = |other: &str, lws: &Lws| {
            *names.get(other).unwrap_or(&variants[0]) == variants[variant] && space.allows(*lws)
        };
        id.nearest(self.sizes.table(), suits).copied()
    }

    pub fn warn_of_row(&self, id: &str, row: Lws) {
        self.warn_of(id, &format!("the local size {row:?}"));
    }

    fn warn_of(&self, id: &str, choice: &str) {
        let message = format!("the device cannot run {id} with {choice} that the tuner's table gives");
        self.console.warn_once(&format!("kernel {id}"), message);
    }

    /// The search that a kernel has earned by now, if any. A result that is wanted once waits for none.
    pub fn due(&mut self, usage: Usage) -> Option<Effort> {
        if !self.tunes_new_kernels || (self.table().len() >= MAX_ROWS && !self.is_eager) {
            return None;
        }
        let effort = |tries_variants, budget| {
            Some(Effort {
                mode: self.mode,
                tries_variants,
                budget,
                shows_progress: false,
                was_asked_for: self.is_eager,
            })
        };
        let steps = if usage.launches > REPEATED_AFTER_RUNS { 1 + usage.duplicates } else { 1 };
        let is_hot = usage.launches * steps >= SIZES_AFTER_LAUNCHES || usage.time >= SIZES_AFTER;
        if usage.lacks_size && self.is_eager {
            effort(true, Duration::MAX)
        } else if usage.lacks_size && is_hot {
            effort(false, SIZES_BUDGET)
        } else if usage.lacks_variant && usage.time >= VARIANTS_AFTER {
            effort(true, VARIANTS_BUDGET)
        } else {
            None
        }
    }

    /// The search that a user asks for.
    pub fn full_effort(&self) -> Effort {
        Effort {
            mode: self.mode,
            tries_variants: true,
            budget: Duration::MAX,
            shows_progress: true,
            was_asked_for: true,
        }
    }

    /// Searches, and records the result.
    pub fn tune(
        &mut self,
        id: &str,
        incumbent: Config,
        effort: Effort,
        trial: &mut dyn Trial,
    ) -> Result<Tuning> {
        let tuning = search::search(id, incumbent, effort, trial, &self.console)?;
        // A size alone stands for the first variant, and not for one that came from nearby sizes.
        if (effort.tries_variants && trial.variants().len() > 1) || tuning.after.config.variant > 0 {
            self.variants.change(Backup::Skip, |table| {
                table.insert(id.into(), tuning.after.variant.clone());
            });
        }
        self.set(id, tuning.after.config.lws);
        self.tunings.insert(id.into(), tuning.clone());
        Ok(tuning)
    }

    /// Adds rows. Those that are there already win.
    pub fn merge(&mut self, rows: &Table) {
        self.change(Backup::Skip, |table| {
            for (id, lws) in rows {
                table.entry(id.clone()).or_insert(*lws);
            }
        });
    }

    pub fn set(&mut self, id: &str, lws: Lws) {
        self.change(Backup::Skip, |table| {
            table.insert(id.into(), lws);
        });
    }

    /// Replaces the table, and forgets the variants of the rows that go. The old files are kept as backups.
    pub fn replace(&mut self, rows: &Table) {
        self.variants.change(Backup::Keep, |table| table.retain(|id, _| rows.contains_key(id)));
        self.change(Backup::Keep, |table| table.clone_from(rows));
    }

    pub fn read_file(path: &Path) -> Result<Table> {
        store::read::<table::Format>(path)
    }

    pub fn save_to(&mut self, path: &Path) -> Result<()> {
        store::write::<table::Format>(path, self.table())
    }

    fn change(&mut self, backup: Backup, edit: impl Fn(&mut Table)) {
        self.sizes.change(backup, edit);
        self.edition += 1;
    }
}

//! A script's handle on the runtime's tuner and its table of local work sizes. The methods have the names
//! that Arm Compute Library's CLTuner uses.

use std::path::PathBuf;

use rhai::{Dynamic, Map};

use crate::error::{Result, invalid};
use crate::script::engine::call::Call;
use crate::script::engine::convert::{describe, integer};
use crate::script::engine::declaration::{Function, plain};
use crate::tuner::{Lws, Table, Tuner, check_row};

/// A runtime has one tuner, so a handle holds nothing.
#[derive(Clone)]
pub struct TunerHandle;

#[rustfmt::skip]
pub const FUNCTIONS: &[Function] = &[
    plain("tuner()",
        "The tuner, which finds and keeps the local work size of each OpenCL kernel.",
        r#"type_of(tuner()) => "Tuner""#,
        |_| Ok(Dynamic::from(TunerHandle))),
    plain("Tuner.tune_new_kernels()",
        "Whether kernels without a row get tuned.",
        "tuner().set_tune_new_kernels(true); tuner().tune_new_kernels() => true",
        |c| Ok(c.runtime().tuner().tunes_new_kernels.into())),
    plain("Tuner.set_tune_new_kernels(on)",
        "Turns that on or off. Rows in the table are used either way.",
        "tuner().set_tune_new_kernels(false) => ()",
        set_tune_new_kernels),
    plain("Tuner.get_tuner_mode()",
        "How widely it searches: \"rapid\", \"normal\" or \"exhaustive\".",
        r#"tuner().set_tuner_mode("normal"); tuner().get_tuner_mode() => "normal""#,
        |c| Ok(c.runtime().tuner().mode.name().into())),
    plain("Tuner.set_tuner_mode(mode)",
        "Sets that.",
        r#"tuner().set_tuner_mode("rapid") => ()"#,
        set_tuner_mode),
    plain("Tuner.lws_table()",
        "A map from each kernel's id to its `[x, y, z]`.",
        r#"type_of(tuner().lws_table()) => "map""#,
        lws_table),
    plain("Tuner.add_lws_to_table(id, lws)",
        "Adds a row, unless the id has one. `[0, 0, 0]` leaves the choice to the driver.",
        r#"tuner().add_lws_to_table("k", [64, 1, 1]); tuner().lws_table().k => [64, 1, 1]"#,
        add_lws_to_table),
    plain("Tuner.import_lws_table(table)",
        "Replaces the table. The old file is kept as a backup.",
        "tuner().import_lws_table(tuner().lws_table()) => ()",
        import_lws_table),
    plain("Tuner.save_to_file(path)",
        "Writes the table as rows of `kernel_id;x;y;z`.",
        r#"tuner().save_to_file("sizes.csv") => ()"#,
        save_to_file),
    plain("Tuner.load_from_file(path)",
        "Adds the rows of such a file. Rows that are in the table already win.",
        r#"tuner().save_to_file("sizes.csv"); tuner().load_from_file("sizes.csv") => ()"#,
        |c| merge(c, &Tuner::read_file(&c.get::<PathBuf>("path")?)?)),
];

fn set_tune_new_kernels(c: &Call) -> Result<Dynamic> {
    c.runtime().tuner().tunes_new_kernels = c.get("on")?;
    Ok(Dynamic::UNIT)
}

fn set_tuner_mode(c: &Call) -> Result<Dynamic> {
    c.runtime().tuner().mode = c.get::<String>("mode")?.parse()?;
    Ok(Dynamic::UNIT)
}

fn lws_table(c: &Call) -> Result<Dynamic> {
    let entry = |(id, lws): (&String, &Lws)| (id.into(), lws.map(integer).to_vec().into());
    let table: Map = c.runtime().tuner().table().iter().map(entry).collect();
    Ok(table.into())
}

fn add_lws_to_table(c: &Call) -> Result<Dynamic> {
    let row = read_row(c, &c.get::<String>("id")?, &c.get("lws")?)?;
    merge(c, &Table::from([row]))
}

fn import_lws_table(c: &Call) -> Result<Dynamic> {
    let table: Map = c.get("table")?;
    let rows = table.iter().map(|(id, lws)| read_row(c, id, lws)).collect::<Result<Table>>()?;
    c.runtime().tuner().replace(&rows);
    Ok(Dynamic::UNIT)
}

fn save_to_file(c: &Call) -> Result<Dynamic> {
    let path: PathBuf = c.get("path")?;
    c.runtime().tuner().save_to(&path).map(Dynamic::from)
}

fn read_row(c: &Call, id: &str, lws: &Dynamic) -> Result<(String, Lws)> {
    let lws =
        c.read::<Lws>(lws)?.ok_or_else(|| invalid!("a local size is [x, y, z], not {}", describe(lws)))?;
    check_row(id, lws)?;
    Ok((id.into(), lws))
}

fn merge(c: &Call, rows: &Table) -> Result<Dynamic> {
    c.runtime().tuner().merge(rows);
    Ok(Dynamic::UNIT)
}

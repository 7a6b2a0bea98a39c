//! Writes the kernel's specification, which tells Jupyter how to start it, where Jupyter looks for this user's.

use std::env;
use std::path::PathBuf;

use serde_json::json;

use crate::console::Console;
use crate::error::{Result, invalid};
use crate::files;

/// The same folder as `jupyter --data-dir`.
fn data_folder() -> Option<PathBuf> {
    if let Some(folder) = env::var_os("JUPYTER_DATA_DIR").filter(|folder| !folder.is_empty()) {
        return Some(folder.into());
    }
    let is_on =
        |value: String| !["no", "n", "false", "off", "0", "0.0"].contains(&value.to_lowercase().as_str());
    if env::var("JUPYTER_PLATFORM_DIRS").is_ok_and(is_on) {
        Some(dirs::data_local_dir()?.join("jupyter"))
    } else if cfg!(target_os = "macos") {
        Some(dirs::home_dir()?.join("Library/Jupyter"))
    } else {
        Some(dirs::data_dir()?.join("jupyter"))
    }
}

/// The kernel gets the other flags of this command line.
pub fn install(console: &Console) -> Result<()> {
    let program = env::current_exe().map_err(|error| invalid!("this program's path is unknown: {error}"))?;
    let program =
        program.to_str().ok_or_else(|| invalid!("the path {} is not Unicode", program.display()))?;
    let mut argv = vec![program.to_owned()];
    argv.extend(env::args().skip(1).filter(|flag| flag != "--install-kernel"));
    argv.extend(["--jupyter".into(), "{connection_file}".into()]);
    let specification = json!({
        "argv": argv,
        "display_name": "tensorsh",
        "language": "rhai",
        // A signal would also reach the processes that compile kernels, and Windows has none.
        "interrupt_mode": "message",
    });

    let folder = data_folder().ok_or_else(|| invalid!("there is no home folder; set JUPYTER_DATA_DIR"))?;
    let path = folder.join("kernels").join("tensorsh").join("kernel.json");
    files::create_parent(&path)?;
    files::write_atomically(&path, |file| writeln!(file, "{specification:#}"))?;
    console.print(format_args!("installed the Jupyter kernel `tensorsh` as {}", path.display()));
    Ok(())
}

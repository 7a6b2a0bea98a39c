//! Finds the installed drivers that the OpenCL loader passes over without a word. It reads the same `.icd`
//! files as the loader does (see the extension `cl_khr_icd`), and gives a line for each driver that offers
//! nothing.

use std::error::Error;
use std::ffi::{c_char, c_void};
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};
use std::{env, fs};

use libloading::Library;

type GetPlatforms = unsafe extern "system" fn(u32, *mut c_void, *mut u32) -> i32;
type GetFunction = unsafe extern "system" fn(*const c_char) -> Option<GetPlatforms>;

pub fn broken_drivers() -> Vec<String> {
    let describe = |file: PathBuf| {
        let problem = check(&file).err()?;
        Some(format!("the driver that {} names {problem}", file.display()))
    };
    icd_files().into_iter().filter_map(describe).collect()
}

fn icd_files() -> Vec<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    let folder = PathBuf::from(variable("OPENCL_VENDOR_PATH").unwrap_or("/etc/OpenCL/vendors".into()));
    let chosen = variable("OCL_ICD_VENDORS").map_or(folder.clone(), PathBuf::from);
    let mut files = match fs::read_dir(&chosen) {
        Ok(entries) => entries.flatten().map(|entry| entry.path()).collect(),
        // The variable may also name one file.
        Err(_) if chosen.exists() => vec![chosen],
        Err(_) => vec![folder.join(chosen)],
    };
    files.retain(|file| file.extension().is_some_and(|extension| extension == "icd"));
    files.sort();
    files
}

fn check(file: &Path) -> Result<(), String> {
    let text = fs::read_to_string(file).map_err(|error| format!("is unknown: {error}"))?;
    let name = text.lines().next().unwrap_or("").trim();
    // SAFETY: the loader runs the same library's initialisers, and it is never unloaded.
    let library = unsafe { Library::new(name) }.map(ManuallyDrop::new);
    let library =
        library.map_err(|error| format!("cannot be loaded: {}", error.source().unwrap_or(&error)))?;
    let mut platforms = 0;
    // SAFETY: the types are those that the extension gives, and with no room for platforms it only counts
    // them.
    unsafe {
        let get_function = library.get::<GetFunction>("clGetExtensionFunctionAddress").ok();
        let get_platforms = get_function.and_then(|get| get(c"clIcdGetPlatformIDsKHR".as_ptr()));
        let get_platforms = get_platforms.ok_or(format!("is no OpenCL driver: {name}"))?;
        get_platforms(0, std::ptr::null_mut(), &mut platforms);
    }
    if platforms == 0 {
        return Err("gives no platform; its hardware or its kernel module may be missing".into());
    }
    Ok(())
}

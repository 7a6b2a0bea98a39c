//! Interned text. A string tensor holds handles, so every op that moves numbers moves strings too.
//!
//! The table belongs to the process, not to a runtime: its entries never change, and no script sees a
//! handle.

use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;

struct Table {
    texts: Vec<Arc<str>>,
    handles: FxHashMap<Arc<str>, u32>,
}

fn table() -> MutexGuard<'static, Table> {
    // Handle 0 is the empty string, so that zeroed memory is valid text.
    static TABLE: LazyLock<Mutex<Table>> = LazyLock::new(|| {
        Mutex::new(Table { texts: vec!["".into()], handles: [("".into(), 0)].into_iter().collect() })
    });
    TABLE.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn intern(text: &Arc<str>) -> u32 {
    let Table { texts, handles } = &mut *table();
    *handles.entry(text.clone()).or_insert_with(|| {
        texts.push(text.clone());
        texts.len() as u32 - 1
    })
}

pub fn lookup(handle: u32) -> Arc<str> {
    table().texts[handle as usize].clone()
}

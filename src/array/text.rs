//! Interned text. A string tensor holds handles, so every op that moves numbers moves strings too.

use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;

struct Table {
    texts: Vec<Rc<str>>,
    handles: FxHashMap<Rc<str>, u32>,
}

thread_local! {
    // Handle 0 is the empty string, so that zeroed memory is valid text.
    static TABLE: RefCell<Table> =
        RefCell::new(Table { texts: vec!["".into()], handles: [("".into(), 0)].into_iter().collect() });
}

pub fn intern(text: &Rc<str>) -> u32 {
    TABLE.with_borrow_mut(|Table { texts, handles }| {
        *handles.entry(text.clone()).or_insert_with(|| {
            texts.push(text.clone());
            texts.len() as u32 - 1
        })
    })
}

pub fn lookup(handle: u32) -> Rc<str> {
    TABLE.with_borrow(|table| table.texts[handle as usize].clone())
}

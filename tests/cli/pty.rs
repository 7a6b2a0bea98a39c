//! Pseudo-terminals.
#![cfg(target_os = "linux")]

use std::fs::File;
use std::os::fd::FromRawFd;
use std::ptr::{null, null_mut};

/// The test's side, and the binary's.
pub fn open(rows: u16, columns: u16) -> [File; 2] {
    let size = libc::winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
    let (mut ours, mut theirs) = (0, 0);
    // SAFETY: the pointers are valid or null, and each new descriptor gets one owner.
    unsafe {
        assert_eq!(libc::openpty(&mut ours, &mut theirs, null_mut(), null(), &size), 0);
        [ours, theirs].map(|descriptor| {
            libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC);
            File::from_raw_fd(descriptor)
        })
    }
}

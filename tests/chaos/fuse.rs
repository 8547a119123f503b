//! Lets a worker die inside a call that is over too soon for the supervisor to hit it.

#![allow(unsafe_code)]

use std::sync::Mutex;

use crate::protocol::Phase;

static DOOM: Mutex<Option<Phase>> = Mutex::new(None);

pub(crate) fn lay(phase: Phase) {
    *DOOM.lock().unwrap() = Some(phase);
}

/// If the fuse was laid for such a phase, the kernel kills this process in 8 µs to 8 ms.
pub(crate) fn light_if(is_due: impl FnOnce(Phase) -> bool) {
    if DOOM.lock().unwrap().take_if(|phase| is_due(*phase)).is_none() {
        return;
    }
    // SAFETY: zeroes are valid for these plain C structures, and the calls only borrow them.
    unsafe {
        let (mut event, mut timer, mut time): (libc::sigevent, _, libc::itimerspec) =
            std::mem::zeroed();
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_SIGNAL, libc::SIGKILL);
        time.it_value.tv_nsec = (13.0 + 10.0 * fastrand::f64()).exp2() as _;
        assert_eq!(libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer), 0);
        assert_eq!(libc::timer_settime(timer, 0, &time, std::ptr::null_mut()), 0);
    }
}

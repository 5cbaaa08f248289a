//! Dropping what takes a while to close, without waiting for it.

use std::sync::mpsc;

/// If no thread can be had, it is never dropped.
pub fn drop_elsewhere<T: Send + 'static>(value: T) {
    // glibc can crash when a thread is detached just as it ends, so this one gets its work only afterwards.
    let (sender, receiver) = mpsc::channel();
    let thread = std::thread::Builder::new().name("tarn-disposal".into()).stack_size(16 << 20);
    drop(thread.spawn(move || drop(receiver.recv())));
    if let Err(unsent) = sender.send(value) {
        std::mem::forget(unsent);
    }
}

//! Threads that run stages.

use std::{
    io,
    thread::{Builder, Scope, ScopedJoinHandle},
};

/// Room for the deepest expression and script that the limits allow.
const STACK_BYTES: usize = 32 << 20;

/// Starts a named thread, with a stack as deep as a stage needs.
pub fn spawn_scoped<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    name: &str,
    work: impl FnOnce() -> T + Send + 'scope,
) -> io::Result<ScopedJoinHandle<'scope, T>> {
    Builder::new().name(name.replace('\0', "")).stack_size(STACK_BYTES).spawn_scoped(scope, work)
}

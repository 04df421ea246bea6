//! The calls that differ between operating systems, and the crash points of tests. A port to another system starts here.

mod crash;
mod secret_command;
mod thread;
mod unix;

pub use crash::crash_point;
pub use secret_command::SecretCommand;
pub use thread::spawn_scoped;
pub use unix::{
    ProcessGroup, exit, is_private, is_same_file, make_private, on_interrupt, private_file_in,
    processor_time, shield_from_interrupts, spawn_on_socket, sync_file,
};

//! The Unix implementation: file modes, durable writes, signals and process groups.

use std::{
    fs::{DirBuilder, File, Permissions},
    io,
    os::unix::{
        fs::{DirBuilderExt, MetadataExt, PermissionsExt},
        process::CommandExt,
    },
    path::Path,
    process::{Child, Command, ExitStatus},
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
use signal_hook::{
    consts::{SIGINT, SIGTERM},
    iterator::Signals,
};

/// How long a process group has to end after SIGTERM, before it gets SIGKILL.
const GRACE_PERIOD: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Ends the process without running the C libraries' exit handlers. Those of the TLS library abort the process if
/// another thread, such as a reader that has been given up, is still using it.
pub fn exit(status: u8) -> ! {
    _ = io::Write::flush(&mut io::stdout());
    signal_hook::low_level::exit(status.into())
}

/// Creates the folder if it is missing, and makes it accessible only to its owner.
pub fn make_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    std::fs::set_permissions(folder, Permissions::from_mode(0o700))
}

/// Makes a file's content and its name survive a power cut.
pub fn sync_file(path: &Path) -> io::Result<()> {
    let sync = |path: &Path| File::open(path)?.sync_all();
    sync(path)?;
    path.parent().map_or(Ok(()), sync)
}

/// Creates a file that has no name, and that only its owner can read.
pub fn private_file_in(folder: &Path) -> io::Result<File> {
    let file = tempfile::tempfile_in(folder)?;
    file.set_permissions(Permissions::from_mode(0o600)).map(|()| file)
}

/// At each Ctrl-C or SIGTERM, calls `react` on a background thread with the signal's conventional exit status.
pub fn on_interrupt(mut react: impl FnMut(u8) + Send + 'static) -> io::Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    std::thread::spawn(move || signals.forever().for_each(|signal| react(128 + signal as u8)));
    Ok(())
}

/// Kills this process at once, so that no destructor runs.
#[cfg(feature = "crash-points")]
pub(crate) fn kill_self() {
    _ = signal_hook::low_level::raise(signal_hook::consts::SIGKILL);
}

/// Pauses this process until it is sent SIGCONT.
#[cfg(feature = "crash-points")]
pub(crate) fn pause_self() {
    _ = signal_hook::low_level::raise(signal_hook::consts::SIGSTOP);
}

/// A program in a process group of its own, so that its child processes can be ended with it.
pub struct ProcessGroup(Child);

impl ProcessGroup {
    pub fn start(command: &mut Command) -> io::Result<Self> {
        command.process_group(0).spawn().map(Self)
    }

    /// Waits for the program to end. Once `should_stop` is true, ends the whole group and returns `None`.
    pub fn wait(self, should_stop: impl Fn() -> bool) -> io::Result<Option<ExitStatus>> {
        let Self(mut child) = self;
        while !should_stop() {
            match child.try_wait()? {
                Some(status) => return Ok(Some(status)),
                None => std::thread::sleep(POLL_INTERVAL),
            }
        }
        let (group, since) = (Pid::from_child(&child), Instant::now());
        _ = kill_process_group(group, Signal::TERM);
        while child.try_wait()?.is_none() || test_kill_process_group(group).is_ok() {
            if since.elapsed() > GRACE_PERIOD {
                _ = kill_process_group(group, Signal::KILL);
                break;
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        child.wait().map(|_| None)
    }
}

/// Whether two paths lead to one file, by any kind of link.
pub fn is_same_file(first: &Path, second: &Path) -> bool {
    let id = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    id(first).is_some_and(|first| id(second) == Some(first))
}

/// Whether only its owner has any right to the file.
pub fn is_private(path: &std::path::Path) -> std::io::Result<bool> {
    Ok(std::os::unix::fs::MetadataExt::mode(&path.metadata()?) & 0o077 == 0)
}

/// Starts a program whose input and output are the socket. A Ctrl-C does not reach it, so that we can still use it while
/// we stop.
pub fn spawn_on_socket(command: &mut Command, socket: std::net::TcpStream) -> io::Result<Child> {
    let socket = std::os::fd::OwnedFd::from(socket);
    command.stdin(socket.try_clone()?).stdout(socket).process_group(0).spawn()
}

/// Keeps a Ctrl-C from the child, which this process still needs while it finishes its commit.
pub fn shield_from_interrupts(command: &mut Command) {
    command.process_group(0);
}

/// How much processor time this process has used, in all its threads.
pub fn processor_time() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

//! The calls as Unix has them: file modes, durable writes, signals and process groups.

use std::{
    fs::{DirBuilder, File, Permissions},
    io,
    os::unix::{
        fs::{DirBuilderExt, PermissionsExt},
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

/// Between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(5);

/// Creates the folder if need be, and leaves it to its owner alone.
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

/// At each Ctrl-C or SIGTERM, calls `react` on a thread of its own with the exit status that the signal calls for.
pub fn on_interrupt(mut react: impl FnMut(u8) + Send + 'static) -> io::Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    std::thread::spawn(move || signals.forever().for_each(|signal| react(128 + signal as u8)));
    Ok(())
}

/// Kills this process, or else pauses it, with no chance to tidy up.
#[cfg(feature = "crash-points")]
pub(crate) fn strike(kills: bool) {
    use signal_hook::consts::{SIGKILL, SIGSTOP};
    _ = signal_hook::low_level::raise(if kills { SIGKILL } else { SIGSTOP });
}

/// A program in a process group of its own, so that whatever it starts can be ended with it.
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
                None => std::thread::sleep(POLL),
            }
        }
        let (group, since) = (Pid::from_child(&child), Instant::now());
        _ = kill_process_group(group, Signal::TERM);
        while child.try_wait()?.is_none() || test_kill_process_group(group).is_ok() {
            if since.elapsed() > GRACE {
                _ = kill_process_group(group, Signal::KILL);
                break;
            }
            std::thread::sleep(POLL);
        }
        child.wait().map(|_| None)
    }
}

/// Whether two paths lead to one file, by any kind of link.
pub fn is_same_file(first: &std::path::Path, second: &std::path::Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    let id = |path: &std::path::Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    id(first).is_some_and(|first| id(second) == Some(first))
}

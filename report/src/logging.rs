//! Standard error: log lines and messages, written around the progress bar.

use std::{
    io::{self, Write},
    sync::{LazyLock, OnceLock},
};

use indicatif::MultiProgress;
use tracing::Level;
use tracing_subscriber::{Layer, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

pub(crate) static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

static FORMAT: OnceLock<LogFormat> = OnceLock::new();

#[derive(Clone, Copy, PartialEq)]
pub enum LogFormat {
    Text,
    Json,
}

pub(crate) fn is_json() -> bool {
    FORMAT.get() == Some(&LogFormat::Json)
}

/// Hides the progress bars while it writes, so that a line never lands in the middle of a bar.
struct StandardError;

impl Write for StandardError {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        BARS.suspend(|| io::stderr().write_all(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes a message for people. In the JSON format, the message becomes a log line. Unlike `eprint!`, this doesn't
/// panic if standard error is closed.
pub fn say(text: &str) {
    if !is_json() {
        _ = StandardError.write_all(text.as_bytes());
        return;
    }
    match text.trim() {
        "" => {}
        message if message.contains(": warning: ") => tracing::warn!("{message}"),
        message => tracing::info!("{message}"),
    }
}

/// Says why the command has failed.
pub fn fail(text: &str) {
    match text.trim() {
        message if is_json() && !message.is_empty() => {
            tracing::error!("{}", message.trim_start_matches("error: "))
        }
        _ => say(text),
    }
}

/// Call this once, before anything logs.
pub fn start(verbose: bool, format: LogFormat) {
    _ = FORMAT.set(format);
    // Only this workspace's crates may log, since drivers log statements with their parameters.
    let ours = Targets::new().with_target("pipeline", if verbose { Level::DEBUG } else { Level::INFO });
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(|| StandardError)
        .with_target(false)
        .log_internal_errors(false);
    let lines = match format {
        LogFormat::Text => lines.boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(ours).init();
    // A panic's own message is dropped, since it may quote a value of a record.
    std::panic::set_hook(Box::new(|panic| {
        fail(&format!(
            "internal error at {}; please report this\n",
            panic.location().map(ToString::to_string).unwrap_or_default()
        ));
    }));
}

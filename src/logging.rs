//! Standard error: log lines and messages, written around the progress bar.

use std::{
    io::{self, Write},
    sync::{LazyLock, OnceLock},
};

use indicatif::MultiProgress;
use tracing::Level;
use tracing_subscriber::{Layer, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

pub static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

static FORMAT: OnceLock<Format> = OnceLock::new();

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

pub fn is_json() -> bool {
    FORMAT.get() == Some(&Format::Json)
}

struct AroundBars;

impl Write for AroundBars {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        BARS.suspend(|| io::stderr().write_all(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Unlike `eprint!`, it doesn't panic when nobody is listening.
pub fn say(text: &str) {
    match text.trim() {
        _ if !is_json() => _ = AroundBars.write_all(text.as_bytes()),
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

pub fn start(verbose: bool, format: Format) {
    _ = FORMAT.set(format);
    // Only our own crates: drivers log statements and their parameters.
    let ours = Targets::new().with_target("pipeline", if verbose { Level::DEBUG } else { Level::INFO });
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(|| AroundBars)
        .with_target(false)
        .log_internal_errors(false);
    let lines = match format {
        Format::Text => lines.boxed(),
        Format::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(ours).init();
    // A panic's own message may quote the text that it was working on.
    std::panic::set_hook(Box::new(|panic| {
        fail(&format!(
            "internal error at {}; please report this\n",
            panic.location().map(ToString::to_string).unwrap_or_default()
        ));
    }));
}

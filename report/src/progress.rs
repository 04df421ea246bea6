//! Shows how a run is getting on: a bar on a terminal, and a log line now and then elsewhere.

use std::{
    io::IsTerminal,
    sync::mpsc::{RecvTimeoutError, channel},
    time::{Duration, Instant},
};

use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use pipeline_engine::{Definition, Monitor};

use crate::{
    logging::{BARS, is_json},
    totals::Totals,
};

const STEPS: u64 = 1000;
const BAR_INTERVAL: Duration = Duration::from_millis(100);
const LOG_INTERVAL: Duration = Duration::from_secs(10);

pub(crate) fn show_during<T>(definition: &Definition, monitor: &Monitor, work: impl FnOnce() -> T) -> T {
    let bar = (std::io::stderr().is_terminal() && !is_json()).then(|| BARS.add(ProgressBar::new(STEPS)));
    let interval = if bar.is_some() { BAR_INTERVAL } else { LOG_INTERVAL };
    let stages = definition.stages();
    let start = Instant::now();
    let show = || {
        let totals = Totals::of(stages, &monitor.tally());
        let rate = HumanCount((totals.read as f64 / start.elapsed().as_secs_f64()) as u64);
        let figures = format!("{totals}, {rate}/s");
        match &bar {
            Some(bar) => draw(bar, monitor.fraction_read(), figures),
            None => tracing::info!("{figures}"),
        }
    };
    // Nothing is sent. Dropping the sender ends the watching thread, even if `work` panics.
    let (sender, receiver) = channel::<()>();
    let result = std::thread::scope(|scope| {
        scope.spawn(move || {
            while receiver.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                show();
            }
        });
        let _sender = sender;
        work()
    });
    if let Some(bar) = bar {
        bar.finish_and_clear();
    }
    result
}

/// The bar is a spinner while the size of the input is unknown.
fn draw(bar: &ProgressBar, fraction_read: Option<f64>, figures: String) {
    let template = match fraction_read {
        Some(_) => "{wide_bar:.cyan/blue} {percent:>3}% {msg}",
        None => "{spinner:.cyan} {elapsed:>3} {wide_msg}",
    };
    if let Ok(style) = ProgressStyle::with_template(template) {
        bar.set_style(style);
    }
    bar.set_position((fraction_read.unwrap_or(0.0) * STEPS as f64) as u64);
    bar.set_message(figures);
}

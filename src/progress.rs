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
    summary::Totals,
};

const STEPS: u64 = 1000;
const BAR_INTERVAL: Duration = Duration::from_millis(100);
const LOG_INTERVAL: Duration = Duration::from_secs(10);

pub fn show_during<T>(definition: &Definition, monitor: &Monitor, work: impl FnOnce() -> T) -> T {
    let bar = (std::io::stderr().is_terminal() && !is_json()).then(|| BARS.add(ProgressBar::new(STEPS)));
    let (alive, ended) = channel::<()>();
    let start = Instant::now();
    let (stages, watched) = (definition.stages(), bar.clone());
    let watch = move || {
        while ended.recv_timeout(if watched.is_some() { BAR_INTERVAL } else { LOG_INTERVAL })
            == Err(RecvTimeoutError::Timeout)
        {
            let totals = Totals::of(stages, &monitor.tally());
            let figures = format!(
                "{totals}, {}/s",
                HumanCount((totals.read as f64 / start.elapsed().as_secs_f64()) as u64)
            );
            let Some(bar) = &watched else {
                tracing::info!("{figures}");
                continue;
            };
            let share = monitor.share_read();
            let template = if share.is_some() {
                "{wide_bar:.cyan/blue} {percent:>3}% {msg}"
            } else {
                "{spinner:.cyan} {elapsed:>3} {wide_msg}"
            };
            ProgressStyle::with_template(template).into_iter().for_each(|style| bar.set_style(style));
            bar.set_position((share.unwrap_or(0.0) * STEPS as f64) as u64);
            bar.set_message(figures);
        }
    };
    let result = std::thread::scope(|scope| {
        scope.spawn(watch);
        let _alive = alive;
        work()
    });
    bar.inspect(|bar| bar.finish_and_clear());
    result
}

//! What a script may spend on one record, beyond what rhai counts: time, and the bytes that it hands to the stage.

use std::{
    cell::Cell,
    sync::{
        Once,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use rhai::{Array, Blob, Dynamic, EvalAltResult, Map};

use super::error::script_error;

const MAX_OUTPUT_BYTES: usize = 128 << 20;
const TICK: Duration = Duration::from_millis(100);

/// A clock that is cheap enough to read at every operation. It also stands still while the process is suspended.
static TICKS: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static OUTPUT_BYTES: Cell<usize> = const { Cell::new(0) };
    /// The tick at which the record began.
    static START: Cell<u64> = const { Cell::new(0) };
}

pub(super) fn start_clock() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        std::thread::spawn(|| {
            loop {
                std::thread::sleep(TICK);
                TICKS.fetch_add(1, Relaxed);
            }
        });
    });
}

pub(super) fn now() -> Duration {
    TICK * TICKS.load(Relaxed) as u32
}

pub(super) fn begin_record() {
    OUTPUT_BYTES.set(0);
    START.set(TICKS.load(Relaxed));
}

/// How long the script has run on this record, or `None` if that is less than a tick.
pub(super) fn time_spent() -> Option<Duration> {
    let ticks = TICKS.load(Relaxed) - START.get();
    (ticks > 0).then(|| TICK * (ticks - 1) as u32)
}

/// Notes that the record's output now holds `more` bytes in place of `less`.
pub(super) fn spend(more: usize, less: usize) -> Result<(), Box<EvalAltResult>> {
    OUTPUT_BYTES.set((OUTPUT_BYTES.get() + more).saturating_sub(less));
    match OUTPUT_BYTES.get() > MAX_OUTPUT_BYTES {
        true => {
            Err(script_error(format!("the script made over {} MiB of one record", MAX_OUTPUT_BYTES >> 20)))
        }
        false => Ok(()),
    }
}

/// Roughly the memory of a value, if none of its parts is shared.
pub(super) fn size_of_value(value: &Dynamic) -> usize {
    let parts = if let Ok(text) = value.as_immutable_string_ref() {
        text.len()
    } else if let Some(items) = value.read_lock::<Array>() {
        items.iter().map(size_of_value).sum()
    } else if let Some(entries) = value.read_lock::<Map>() {
        entries.iter().map(|(key, value)| key.len() + size_of_value(value)).sum()
    } else {
        value.read_lock::<Blob>().map_or(0, |bytes| bytes.len())
    };
    size_of::<Dynamic>() + parts
}

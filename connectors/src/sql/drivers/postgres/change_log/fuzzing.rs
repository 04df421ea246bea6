//! The entry to the decoder of `pgoutput` for `fuzz/`.

use std::{cell::RefCell, time::Duration};

use super::pgoutput::MessageDecoder;
use crate::sql::{
    core::{Database, Purpose, Timeouts},
    drivers::parse_address,
    fuzzing::WidthCheck,
};

/// An empty database, in which no domain is found.
fn catalog() -> Option<Box<dyn Database>> {
    let timeouts = Timeouts { connect: Duration::from_secs(1), answer: Duration::from_secs(1) };
    parse_address("sqlite:absent.db").ok()?.connect(Purpose::Inspect, timeouts).ok()
}

/// Decodes messages about the table with the id 0, up to the first that is refused.
pub fn pgoutput<'a>(mut messages: impl Iterator<Item = &'a [u8]>) {
    thread_local!(static CATALOG: RefCell<Option<Box<dyn Database>>> = RefCell::new(catalog()));
    CATALOG.with_borrow_mut(|catalog| {
        let Some(catalog) = catalog else { panic!("an empty database cannot be opened") };
        let (mut decoder, mut listener) = (MessageDecoder::default(), WidthCheck::default());
        decoder.tables.insert(0, 0);
        messages.all(|message| decoder.decode(message, &mut **catalog, &mut listener).is_ok());
    });
}

//! The stages that decide which records go on, and to which lane. They change no record.

mod deduplicator;
mod filter;
mod stream_selector;
mod validator;

pub use self::{
    deduplicator::DeduplicatorSettings, filter::FilterSettings, stream_selector::StreamSelectorSettings,
    validator::ValidatorSettings,
};

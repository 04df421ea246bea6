//! The stages that call a web service or are called by one, with JSON in both directions.

pub(crate) mod auth;
mod destination;
pub(crate) mod identity;
pub(crate) mod json;
mod lookup;
mod origin;
mod request;
mod service;
mod signs;
mod webhook;

pub use self::{
    destination::HttpDestinationSettings, lookup::HttpLookupSettings, origin::HttpOriginSettings,
    webhook::WebhookSettings,
};

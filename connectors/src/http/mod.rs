//! The stages that call a web service, with JSON in both directions.

mod auth;
mod destination;
mod identity;
mod json;
mod lookup;
mod origin;
mod request;
mod service;
mod signs;

pub use self::{
    destination::HttpDestinationSettings, lookup::HttpLookupSettings, origin::HttpOriginSettings,
};

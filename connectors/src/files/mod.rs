//! The stages that read and write files, in any format and any storage.

mod destination;
mod origin;
mod place;
mod reading;
mod retire;
mod shares;
mod staging;

pub(crate) use self::reading::{Files, FilesSettings};
pub use self::{destination::FileDestinationSettings, origin::FileOriginSettings};

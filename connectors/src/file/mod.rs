//! The stages that read and write files. They work through `Storage` and the list of formats, and know of no particular
//! storage or format.

mod destination;
mod input;
mod lake;
mod members;
mod origin;
mod overlap;
mod partitions;
mod settling;

pub(crate) use self::input::{InputFiles, InputSettings};
pub use self::{destination::FileDestinationSettings, origin::FileOriginSettings};

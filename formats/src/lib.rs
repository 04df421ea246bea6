//! The formats: bytes to batches, and batches to bytes. Each has a folder, and a line in [`FORMATS`].
//! Stages use them through [`Decoders`] and [`OutputFormat`], and never name one.

mod avro;
mod compression;
mod container;
mod csv;
mod decoding;
mod encoding;
// The worked example of `docs/architecture.md`, compiled so that the page stays true.
#[cfg(test)]
#[allow(dead_code)]
mod example;
mod excel;
mod fixed;
mod inference;
mod json;
mod lines;
mod parquet;
mod registry;
#[cfg(test)]
mod tests;
mod text;
mod whole;
mod xml;

use pipeline_api::format::FormatType;

pub use self::{
    avro::AvroSchema,
    compression::compression_of,
    container::{Container, Member, is_container},
    decoding::{Decoders, ReadSettings},
    encoding::{OutputFormat, WriteSettings},
    registry::{FormatId, names_a_file},
};

/// The one list of formats, in the order of the manual. The first is the default where no name tells the format.
const FORMATS: &[FormatType] = &[
    FormatType::of::<csv::Csv>(),
    FormatType::of::<csv::Tsv>(),
    FormatType::of::<json::JsonLines>(),
    FormatType::of::<json::JsonArray>(),
    FormatType::of::<parquet::Parquet>(),
    FormatType::of::<excel::Excel>(),
    FormatType::of::<avro::Avro>(),
    FormatType::of::<xml::Xml>(),
    FormatType::of::<fixed::Fixed>(),
    FormatType::of::<lines::Text>(),
    FormatType::of::<lines::Log>(),
    FormatType::of::<whole::Whole>(),
];

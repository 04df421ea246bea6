//! Apache Parquet. Without the cargo feature `parquet`, the format is still known, so that using it gives a clear error.

#[cfg(feature = "parquet")]
mod arrays;
#[cfg(feature = "parquet")]
mod footer;
#[cfg(feature = "parquet")]
mod raw;
#[cfg(feature = "parquet")]
mod reader;
#[cfg(feature = "parquet")]
mod sizes;
#[cfg(feature = "parquet")]
mod values;
#[cfg(feature = "parquet")]
mod writer;

use pipeline_api::format::{Decoder, Encoder, Format, FormatProperties, NoSettings, SettingFaults, Typing};

#[cfg(not(feature = "parquet"))]
const LEFT_OUT: &str = "this build cannot use Parquet; build it with the cargo feature `parquet`";

pub(crate) struct Parquet;

impl Format for Parquet {
    const PROPERTIES: FormatProperties = FormatProperties {
        typing: Typing::Declared,
        needs_seekable_input: true,
        compresses_itself: true,
        omits_partition_fields: true,
        may_be_in_lake_table: true,
        ..FormatProperties::new("parquet", "Apache Parquet.", &["parquet"])
    };

    type ReadSettings = NoSettings;
    type WriteSettings = NoSettings;

    fn decoder(_: NoSettings, _: &mut SettingFaults) -> Result<Box<dyn Decoder>, String> {
        cfg_select! {
            feature = "parquet" => Ok(Box::new(reader::ParquetDecoder)),
            _ => Err(LEFT_OUT.into()),
        }
    }

    fn encoder(_: NoSettings, _: &mut SettingFaults) -> Result<Box<dyn Encoder>, String> {
        cfg_select! {
            feature = "parquet" => Ok(Box::new(writer::ParquetEncoder)),
            _ => Err(LEFT_OUT.into()),
        }
    }
}

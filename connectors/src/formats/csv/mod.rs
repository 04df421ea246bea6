//! CSV. An empty cell is null, and `""` is empty text, on the way in and out.
//!
//! The tokenizer is our own because the usual ones cannot tell those two apart, give no line for a bad row,
//! and read on past a broken quote. Property tests hold it to `csv-core` on all sound input.

mod layout;
mod reader;
mod settings;
#[cfg(test)]
mod tests;
mod tokenizer;
mod writer;

pub(crate) use self::{
    reader::CsvReader,
    settings::{CsvOptions, CsvSettings, single_byte},
    writer::CsvWriter,
};

/// Cells are copied in one fixed-size move, which the compiler makes a pair of vector instructions,
/// and the next cell overwrites the excess. Buffers have this much room to spare.
const STRIDE: usize = 32;

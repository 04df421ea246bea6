//! From records to rows: which fields are written, which column each goes to, and which columns new fields need.

mod columns;
mod declared;
mod fields;
mod inference;
mod reader;
mod records;
mod scope;
mod settings;

pub use self::{
    columns::reject_null_keys,
    declared::DeclaredColumns,
    reader::{Mapped, RowBatchReader},
    settings::MappingSettings,
};

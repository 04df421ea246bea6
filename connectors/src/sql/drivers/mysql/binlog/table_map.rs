//! A table's columns as the log describes them before each statement's rows, and so as they were at that time.
//!
//! The metadata lists a collation for each column of text, and MariaDB counts geometry columns among those. The table
//! map of `mysql_common`, as of 0.37, knows only MySQL's rule, and would give later columns the wrong character set.

use std::collections::HashMap;

use bytes::Buf;
use encoding_rs::Encoding;
use mysql::consts::ColumnType;
use mysql_common::io::ReadMysqlExt;
use pipeline_data::{Type, Value};
use pipeline_table::schema::{ColumnSchema, TableSchema, find_column};

use super::values::{Packing, spelling_of};
use crate::sql::core::{ChangeListener, SqlResult, garbled, take_c_string};

const BINARY: u64 = 63;
/// The keys of the optional metadata.
const SIGNEDNESS: u8 = 1;
const DEFAULT_CHARSET: u8 = 2;
const COLUMN_CHARSET: u8 = 3;
const COLUMN_NAME: u8 = 4;
const SET_LABELS: u8 = 5;
const ENUM_LABELS: u8 = 6;
const LABELS_DEFAULT_CHARSET: u8 = 10;
const LABELS_COLUMN_CHARSET: u8 = 11;
/// Columns that the server adds for an index of its own.
const HIDDEN: [&str; 2] = ["DB_ROW_HASH_", "!hidden!"];

pub(super) struct TableMap {
    pub table: usize,
    /// Every column in the log's rows, with whether it is hidden. `columns` has only the others.
    packings: Vec<(Packing, ColumnSchema, bool)>,
    pub columns: Vec<ColumnSchema>,
}

/// What is needed to interpret one server's table maps.
pub(super) struct Conventions {
    pub is_mariadb: bool,
    /// The character set of each collation.
    pub character_sets: HashMap<u64, String>,
}

/// `None` for a character set that we cannot decode exactly.
pub(super) fn encoding_of(character_set: &str) -> Option<&'static Encoding> {
    let label = match character_set {
        "utf8" | "utf8mb3" | "utf8mb4" | "ascii" => "utf-8",
        "utf16" | "ucs2" => "utf-16be",
        "koi8r" => "koi8-r",
        "latin7" => "iso-8859-13",
        "latin1" | "latin2" | "cp1250" | "cp1251" | "cp1256" | "cp1257" | "utf16le" => {
            &character_set.replace("utf16", "utf-16")
        }
        _ => return None,
    };
    Encoding::for_label(label.as_bytes())
}

impl Conventions {
    fn encoding(&self, collation: u64) -> Result<&'static Encoding, String> {
        // MariaDB lists its newest Unicode collations without their numbers.
        let listed = self
            .character_sets
            .get(&collation)
            .map(String::as_str)
            .or((2048..2560).contains(&collation).then_some("utf8mb4"));
        listed.and_then(encoding_of).ok_or_else(|| {
            format!("had a column in the character set {}", listed.unwrap_or("of an unknown collation"))
        })
    }
}

fn packed(bytes: &mut &[u8]) -> Option<u64> {
    bytes.read_lenenc_int().ok()
}

/// Bytes that follow their own length.
fn counted<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = packed(bytes)?;
    bytes.split_off(..length as usize)
}

/// The size of an integer in a row, which is at most 8 bytes.
fn integer_size(sizes: &mut &[u8]) -> Option<usize> {
    sizes.try_get_u8().ok().map(usize::from).filter(|size| *size <= 8)
}

/// The table's id, schema and name, and the rest of the event.
pub(super) fn identify(mut event: &[u8]) -> Option<(u64, [&str; 2], &[u8])> {
    let id = event.try_get_uint_le(6).ok()?;
    let _flags = event.split_off(..2)?;
    // Each name has its length before it as well as a NUL after it.
    let mut name = || event.try_get_u8().ok().and_then(|_| take_c_string(&mut event));
    Some((id, [name()?, name()?], event))
}

/// The optional parts of the event, which are there if `binlog_row_metadata` is `FULL`. Most list one item for each
/// column of some kind.
#[derive(Default)]
struct Metadata<'a> {
    parts: HashMap<u8, &'a [u8]>,
    /// How many columns of each sort have been read.
    numbers: usize,
    texts: usize,
    labelled: usize,
}

impl<'a> Metadata<'a> {
    fn is_signed(&mut self) -> Option<bool> {
        let index = self.numbers;
        self.numbers += 1;
        Some(self.parts.get(&SIGNEDNESS)?.get(index / 8)? << (index % 8) & 0x80 == 0)
    }

    /// The next column's collation. Collations are listed either one by one, or as a default and its exceptions.
    fn collation(&mut self, has_labels: bool) -> Option<u64> {
        let (count, [default, each]) = if has_labels {
            (&mut self.labelled, [LABELS_DEFAULT_CHARSET, LABELS_COLUMN_CHARSET])
        } else {
            (&mut self.texts, [DEFAULT_CHARSET, COLUMN_CHARSET])
        };
        *count += 1;
        if let Some(list) = self.parts.get_mut(&each) {
            return packed(list);
        }
        let mut list = *self.parts.get(&default)?;
        let usual = packed(&mut list)?;
        let mut exceptions = std::iter::from_fn(|| packed(&mut list).zip(packed(&mut list)));
        Some(
            exceptions
                .find(|(index, _)| *index + 1 == *count as u64)
                .map_or(usual, |(_, collation)| collation),
        )
    }

    fn labels(&mut self, is_set: bool) -> Option<Vec<&'a [u8]>> {
        let list = self.parts.get_mut(if is_set { &SET_LABELS } else { &ENUM_LABELS })?;
        (0..packed(list)?).map(|_| counted(list)).collect()
    }
}

impl TableMap {
    /// `current` is the table as the catalogue has it at present. The error says why the table's rows cannot be read.
    pub(super) fn parse(
        table: usize,
        mut bytes: &[u8],
        current: &TableSchema,
        conventions: &Conventions,
    ) -> Result<Self, String> {
        let lacking = || "was logged without binlog_row_metadata = FULL".to_owned();
        let (kinds, mut sizes) = counted(&mut bytes).zip(counted(&mut bytes)).ok_or_else(lacking)?;
        let _nullable = bytes.split_off(..kinds.len().div_ceil(8));
        let parts = std::iter::from_fn(|| bytes.try_get_u8().ok().zip(counted(&mut bytes))).collect();
        let (mut metadata, mut packings) = (Metadata { parts, ..Metadata::default() }, Vec::new());
        for &kind in kinds {
            let name = String::from_utf8_lossy(
                metadata.parts.get_mut(&COLUMN_NAME).and_then(counted).ok_or_else(lacking)?,
            );
            let declared = find_column(&current.columns, &name).map_or("", |column| &column.native);
            let (packing, kind) =
                column(kind, &mut sizes, &mut metadata, declared, conventions).ok_or_else(lacking)??;
            let is_hidden = declared.is_empty() && HIDDEN.iter().any(|start| name.starts_with(start));
            packings.push((packing, ColumnSchema::of(&name, kind), is_hidden));
        }
        let columns = packings
            .iter()
            .filter(|(.., is_hidden)| !is_hidden)
            .map(|(_, column, _)| column.clone())
            .collect();
        Ok(Self { table, packings, columns })
    }

    /// Passes an event's rows to the listener. `bytes` begins at the event's count of columns.
    pub(super) fn rows<'a>(
        &'a self,
        mut bytes: &'a [u8],
        [has_old, has_new]: [bool; 2],
        listener: &mut dyn ChangeListener,
    ) -> SqlResult<()> {
        if packed(&mut bytes) != Some(self.packings.len() as u64) {
            return Err(garbled());
        }
        // For each image that the rows have, a bit for each column says whether the column is in it.
        let mut present = |has_image: bool| {
            has_image
                .then(|| bytes.split_off(..self.packings.len().div_ceil(8)).ok_or_else(garbled))
                .transpose()
        };
        let (in_old, in_new) = (present(has_old)?, present(has_new)?);
        while !bytes.is_empty() {
            let mut image = |present| self.image(&mut bytes, present).ok_or_else(garbled);
            let old = in_old.map(&mut image).transpose()?;
            let new = in_new.map(&mut image).transpose()?;
            listener.row(self.table, old.as_deref(), new.as_deref())?;
        }
        Ok(())
    }

    fn image<'a>(&'a self, bytes: &mut &'a [u8], present: &[u8]) -> Option<Vec<Option<Value<'a>>>> {
        let bit = |bits: &[u8], index: usize| bits[index / 8] >> (index % 8) & 1 == 1;
        let count = (0..self.packings.len()).filter(|index| bit(present, *index)).count();
        let nulls = bytes.split_off(..count.div_ceil(8).max(1))?;
        let mut image = Vec::with_capacity(self.columns.len());
        let mut given = 0;
        for (index, (packing, column, is_hidden)) in self.packings.iter().enumerate() {
            let mut value = None;
            if bit(present, index) {
                value = Some(if bit(nulls, given) { Value::Null } else { packing.unpack(bytes, column)? });
                given += 1;
            }
            if !is_hidden {
                image.push(value);
            }
        }
        Some(image)
    }
}

/// The packing and the type of a column whose type has the number `kind`. `None` if the event lacks some of its
/// metadata.
fn column(
    kind: u8,
    sizes: &mut &[u8],
    metadata: &mut Metadata<'_>,
    declared: &str,
    conventions: &Conventions,
) -> Option<Result<(Packing, Type), String>> {
    use ColumnType::*;
    let large = Type::Decimal(Some((20, 0)));
    let text = |prefix, width, metadata: &mut Metadata<'_>| {
        let spelling = spelling_of(declared);
        Some(match metadata.collation(false)? {
            BINARY => Ok((
                Packing::Binary { prefix, width, spelling },
                if spelling.is_some() { Type::String } else { Type::Bytes },
            )),
            collation => conventions
                .encoding(collation)
                .map(|encoding| (Packing::Text { prefix, encoding }, Type::String)),
        })
    };
    let prefix = |longest: usize| if longest > 255 { 2 } else { 1 };
    let whole = |bytes, is_signed| {
        let kind = match (bytes, is_signed) {
            (8, false) => large,
            (8, true) | (4, false) => Type::Long,
            _ => Type::Integer,
        };
        (Packing::Whole { bytes, is_signed }, kind)
    };
    let fraction_bytes =
        |sizes: &mut &[u8]| Some(integer_size(sizes).filter(|digits| *digits <= 6)?.div_ceil(2));
    let unreadable =
        || Some(Err(format!("had a column of a type that cannot be read from the log (number {kind})")));
    let Ok(known) = ColumnType::try_from(kind) else { return unreadable() };
    Some(Ok(match known {
        MYSQL_TYPE_TINY => whole(1, metadata.is_signed()?),
        MYSQL_TYPE_SHORT => whole(2, metadata.is_signed()?),
        MYSQL_TYPE_INT24 => whole(3, metadata.is_signed()?),
        MYSQL_TYPE_LONG => whole(4, metadata.is_signed()?),
        MYSQL_TYPE_LONGLONG => whole(8, metadata.is_signed()?),
        // Every number has a bit for its sign, which must be taken even where it changes nothing.
        MYSQL_TYPE_YEAR => metadata.is_signed().map(|_| (Packing::Year, Type::Integer))?,
        MYSQL_TYPE_FLOAT | MYSQL_TYPE_DOUBLE => {
            let (_size, _is_signed) = (sizes.try_get_u8().ok()?, metadata.is_signed()?);
            (if known == MYSQL_TYPE_FLOAT { Packing::Float } else { Packing::Double }, Type::Double)
        }
        MYSQL_TYPE_NEWDECIMAL => {
            metadata.is_signed()?;
            let (precision, scale) = (sizes.try_get_u8().ok()?, sizes.try_get_u8().ok()?);
            let kind = Type::Decimal((precision <= 38).then_some((precision, scale)));
            (Packing::Decimal { precision: precision.into(), scale: scale.into() }, kind)
        }
        MYSQL_TYPE_BIT => {
            let bits = usize::from(sizes.try_get_u8().ok()?) + 8 * integer_size(sizes)?;
            if bits > 64 {
                return unreadable();
            }
            (Packing::Bits { bytes: bits.div_ceil(8) }, if bits < 64 { Type::Long } else { large })
        }
        MYSQL_TYPE_DATE | MYSQL_TYPE_NEWDATE => (Packing::Date, Type::Date),
        MYSQL_TYPE_TIMESTAMP2 => (Packing::Timestamp(fraction_bytes(sizes)?), Type::Zoned),
        MYSQL_TYPE_DATETIME2 => (Packing::DateTime(fraction_bytes(sizes)?), Type::DateTime),
        MYSQL_TYPE_TIME2 => (Packing::Time(fraction_bytes(sizes)?), Type::Time),
        MYSQL_TYPE_JSON => (Packing::Json { prefix: integer_size(sizes)? }, Type::String),
        MYSQL_TYPE_GEOMETRY if !conventions.is_mariadb => {
            (Packing::Binary { prefix: integer_size(sizes)?, width: 0, spelling: None }, Type::Bytes)
        }
        MYSQL_TYPE_BLOB | MYSQL_TYPE_GEOMETRY | MYSQL_TYPE_VECTOR => {
            return text(integer_size(sizes)?, 0, metadata);
        }
        MYSQL_TYPE_VARCHAR | MYSQL_TYPE_VAR_STRING => {
            return text(prefix(sizes.try_get_u16_le().ok()?.into()), 0, metadata);
        }
        // Enums and sets are logged as this type too, with their real type in the first byte of the size.
        MYSQL_TYPE_STRING => {
            let real = sizes.try_get_u8().ok()?;
            let is_set = real == MYSQL_TYPE_SET as u8;
            if !is_set && real != MYSQL_TYPE_ENUM as u8 {
                // Two more bits of the width are folded into the real type.
                let width = usize::from(!real & 0x30) << 4 | usize::from(sizes.try_get_u8().ok()?);
                return text(prefix(width), width, metadata);
            }
            let bytes = integer_size(sizes)?;
            let (collation, labels) = (metadata.collation(true)?, metadata.labels(is_set)?);
            return Some(conventions.encoding(collation).map(|encoding| {
                let labels = labels
                    .iter()
                    .map(|label| encoding.decode_without_bom_handling(label).0.into_owned())
                    .collect();
                (Packing::Labels { bytes, labels, is_set }, Type::String)
            }));
        }
        _ => return unreadable(),
    }))
}

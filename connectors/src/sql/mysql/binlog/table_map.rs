//! A table's columns as the log describes them before each statement's rows, and so as they were then.

use std::collections::HashMap;

use encoding_rs::Encoding;
use pipeline_data::{Type, Value};
use pipeline_table::schema::{ColumnSchema, TableSchema, find_column};

use super::values::{Packing, spelling_of};
use crate::sql::{
    capture::log::{Bytes, Listener},
    database::SqlResult,
};

const BINARY: u64 = 63;
const GEOMETRY: u8 = 255;
/// Columns that the server adds for an index of its own.
const HIDDEN: [&str; 2] = ["DB_ROW_HASH_", "!hidden!"];

pub(super) struct TableMap {
    pub table: usize,
    /// Each with whether it is hidden.
    packings: Vec<(Packing, ColumnSchema, bool)>,
    pub columns: Vec<ColumnSchema>,
}

/// What a server's numbers mean.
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

fn packed(bytes: &mut Bytes<'_>) -> Option<u64> {
    match bytes.byte()? {
        252 => bytes.little_endian(2),
        253 => bytes.little_endian(3),
        254 => bytes.little_endian(8),
        small => Some(small.into()),
    }
}

fn counted<'a>(bytes: &mut Bytes<'a>) -> Option<&'a [u8]> {
    let length = packed(bytes)?;
    bytes.take(length as usize)
}

/// The table's id, schema and name, and the rest of the event.
pub(super) fn identify(event: &[u8]) -> Option<(u64, [&str; 2], Bytes<'_>)> {
    let mut bytes = Bytes(event);
    let id = bytes.little_endian(6)?;
    let schema = bytes.take(3).and(bytes.terminated())?;
    Some((id, [schema, bytes.byte().and(bytes.terminated())?], bytes))
}

/// The optional parts of the event, which are there if `binlog_row_metadata` is `FULL`. Most list one item for each
/// column of some kind.
struct Metadata<'a> {
    parts: HashMap<u8, Bytes<'a>>,
    /// How many numbers, texts, and columns with labels there have been.
    counts: [usize; 3],
}

impl<'a> Metadata<'a> {
    fn is_signed(&mut self) -> Option<bool> {
        self.counts[0] += 1;
        Some(self.parts.get(&1)?.0.get((self.counts[0] - 1) / 8)? << ((self.counts[0] - 1) % 8) & 0x80 == 0)
    }

    /// They are given either one by one, or as a default and its exceptions.
    fn collation(&mut self, has_labels: bool) -> Option<u64> {
        let (count, [default, each]) =
            if has_labels { (&mut self.counts[2], [10, 11]) } else { (&mut self.counts[1], [2, 3]) };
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
        let list = self.parts.get_mut(if is_set { &5 } else { &6 })?;
        (0..packed(list)?).map(|_| counted(list)).collect()
    }
}

impl TableMap {
    /// `current` is the table as the catalogue has it now. The error says what the table was like.
    pub(super) fn parse(
        table: usize,
        mut bytes: Bytes<'_>,
        current: &TableSchema,
        conventions: &Conventions,
    ) -> Result<Self, String> {
        let lacking = || "was logged without binlog_row_metadata = FULL".to_owned();
        let (kinds, mut sizes) =
            counted(&mut bytes).zip(counted(&mut bytes).map(Bytes)).ok_or_else(lacking)?;
        bytes.take(kinds.len().div_ceil(8));
        let parts = std::iter::from_fn(|| bytes.byte().zip(counted(&mut bytes).map(Bytes))).collect();
        let (mut metadata, mut packings) = (Metadata { parts, counts: [0; 3] }, Vec::new());
        for &kind in kinds {
            let name =
                String::from_utf8_lossy(metadata.parts.get_mut(&4).and_then(counted).ok_or_else(lacking)?);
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

    /// Passes on the rows of an event, which begins here with its number of columns.
    pub(super) fn rows<'a>(
        &'a self,
        mut bytes: Bytes<'a>,
        [has_old, has_new]: [bool; 2],
        listener: &mut dyn Listener,
    ) -> Option<SqlResult<()>> {
        (packed(&mut bytes)? == self.packings.len() as u64).then_some(())?;
        let [old, new] =
            [has_old, has_new].map(|has| has.then(|| bytes.take(self.packings.len().div_ceil(8))).flatten());
        while !bytes.0.is_empty() {
            let mut image = |present: Option<&[u8]>| {
                present.map_or(Some(None), |present| self.image(&mut bytes, present).map(Some))
            };
            let (old, new) = (image(old)?, image(new)?);
            if let Err(error) = listener.row(self.table, old.as_deref(), new.as_deref()) {
                return Some(Err(error));
            }
        }
        Some(Ok(()))
    }

    fn image<'a>(&'a self, bytes: &mut Bytes<'a>, present: &[u8]) -> Option<Vec<Option<Value<'a>>>> {
        let bit = |bits: &[u8], index: usize| bits[index / 8] >> (index % 8) & 1 == 1;
        let count = (0..self.packings.len()).filter(|index| bit(present, *index)).count();
        let (nulls, mut given, mut image) =
            (bytes.take(count.div_ceil(8).max(1))?, 0, Vec::with_capacity(self.columns.len()));
        for (index, (packing, column, is_hidden)) in self.packings.iter().enumerate() {
            given += usize::from(bit(present, index));
            let value = match bit(present, index) {
                false => None,
                true if bit(nulls, given - 1) => Some(Value::Null),
                true => Some(packing.unpack(bytes, column)?),
            };
            image.extend((!is_hidden).then_some(value));
        }
        Some(image)
    }
}

/// By the protocol's number for a type. `None` if the event lacks something.
fn column(
    kind: u8,
    sizes: &mut Bytes<'_>,
    metadata: &mut Metadata<'_>,
    declared: &str,
    conventions: &Conventions,
) -> Option<Result<(Packing, Type), String>> {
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
    Some(Ok(match kind {
        1 | 2 | 3 | 8 | 9 => {
            let (bytes, is_signed) =
                ([0, 1, 2, 4, 0, 0, 0, 0, 8, 3][usize::from(kind)], metadata.is_signed()?);
            let kind = match (bytes, is_signed) {
                (8, false) => large,
                (8, true) | (4, false) => Type::Long,
                _ => Type::Integer,
            };
            (Packing::Whole { bytes, is_signed }, kind)
        }
        13 => metadata.is_signed().map(|_| (Packing::Year, Type::Integer))?,
        4 | 5 => sizes
            .byte()
            .and(metadata.is_signed())
            .map(|_| (if kind == 4 { Packing::Float } else { Packing::Double }, Type::Double))?,
        246 => {
            let (precision, scale) = metadata.is_signed().and(sizes.byte().zip(sizes.byte()))?;
            let kind = Type::Decimal((precision <= 38).then_some((precision, scale)));
            (Packing::Decimal { precision: precision.into(), scale: scale.into() }, kind)
        }
        16 => {
            let bits = usize::from(sizes.byte()?) + 8 * usize::from(sizes.byte()?);
            (Packing::Bits { bytes: bits.div_ceil(8) }, if bits < 64 { Type::Long } else { large })
        }
        10 | 14 => (Packing::Date, Type::Date),
        17..=19 => {
            let bytes = usize::from(sizes.byte().filter(|digits| *digits <= 6)?).div_ceil(2);
            [
                (Packing::Timestamp(bytes), Type::Zoned),
                (Packing::DateTime(bytes), Type::DateTime),
                (Packing::Time(bytes), Type::Time),
            ][usize::from(kind) - 17]
                .clone()
        }
        245 => (Packing::Json { prefix: sizes.byte()?.into() }, Type::String),
        GEOMETRY if !conventions.is_mariadb => {
            (Packing::Binary { prefix: sizes.byte()?.into(), width: 0, spelling: None }, Type::Bytes)
        }
        252 | GEOMETRY => return text(sizes.byte()?.into(), 0, metadata),
        15 | 253 => return text(prefix(sizes.little_endian(2)? as usize), 0, metadata),
        254 => match (sizes.byte()?, usize::from(sizes.byte()?)) {
            (real @ (247 | 248), bytes) => {
                let (collation, labels) = (metadata.collation(true)?, metadata.labels(real == 248)?);
                return Some(conventions.encoding(collation).map(|encoding| {
                    let labels = labels
                        .iter()
                        .map(|label| encoding.decode_without_bom_handling(label).0.into_owned())
                        .collect();
                    (Packing::Labels { bytes, labels, is_set: real == 248 }, Type::String)
                }));
            }
            // Two more bits of the width are folded into the type.
            (real, low) => {
                let width = usize::from(!real & 0x30) << 4 | low;
                return text(prefix(width), width, metadata);
            }
        },
        other => {
            return Some(Err(format!(
                "had a column of a type that cannot be read from the log (number {other})"
            )));
        }
    }))
}

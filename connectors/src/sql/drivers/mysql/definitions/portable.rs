//! MySQL's spelling of a table from another family, and its limits on a row and on a key.

use pipeline_data::Type;
use pipeline_table::schema::TableName;

use super::super::address::MySqlAddress;
use crate::sql::core::{
    Database, DefaultValue, Dialect, ObjectKind, PortableColumn, PortableDdl, PortableType, SchemaObject,
    list,
};

/// An index holds 3,072 bytes, and a character may take four.
const KEY_CHARACTERS: usize = 768;
/// The server's limit on all of a row's columns but those of `text` and `blob`, less room for its own bookkeeping.
const ROW_BYTES: usize = 65_000;
/// InnoDB's limit on what must stay in a row's page, less the same.
const PAGE_BYTES: usize = 7_900;
/// A longer column may be stored outside the page, where it leaves at most `OUTSIDE_BYTES`.
const INSIDE_BYTES: usize = 255;
const OUTSIDE_BYTES: usize = 41;
/// How much of a long text an index that is not unique takes.
const PREFIX_CHARACTERS: usize = 191;

fn characters(column: &PortableColumn) -> Option<Option<usize>> {
    if let PortableType::Text { characters } = column.kind { Some(characters) } else { None }
}

/// At least the bytes that the column takes of [`ROW_BYTES`], and of [`PAGE_BYTES`].
fn size(column: &PortableColumn) -> [usize; 2] {
    match column.kind {
        PortableType::Text { characters: Some(characters) } if 4 * characters <= INSIDE_BYTES => {
            [4 * characters + 1; 2]
        }
        PortableType::Text { characters: Some(characters) } => [4 * characters + 2, OUTSIDE_BYTES],
        PortableType::Plain(Type::Bytes) if column.is_key => [256; 2],
        PortableType::Plain(Type::Decimal(_)) | PortableType::Uuid => [37; 2],
        PortableType::Plain(kind) if kind != Type::Bytes => [8; 2],
        _ => [16, OUTSIDE_BYTES],
    }
}

/// The most characters that each text of a key may have, where the shorter ones keep theirs.
fn share_of_key<'a>(key: impl Iterator<Item = &'a PortableColumn>) -> usize {
    let (texts, others): (Vec<_>, Vec<_>) = key.partition(|column| characters(column).is_some());
    let mut room =
        KEY_CHARACTERS.saturating_sub(others.iter().map(|column| size(column)[0].div_ceil(4)).sum());
    let mut lengths: Vec<usize> =
        texts.iter().map(|text| characters(text).flatten().unwrap_or(usize::MAX)).collect();
    lengths.sort_unstable();
    for (done, length) in lengths.iter().enumerate() {
        let share = room / (lengths.len() - done);
        if *length > share {
            return share.max(1);
        }
        room -= length;
    }
    KEY_CHARACTERS
}

impl PortableDdl for MySqlAddress {
    fn key(&self, kind: ObjectKind, TableName { table, .. }: &TableName, name: &str) -> String {
        if kind == ObjectKind::ForeignKey {
            format!("foreign key {table}.{name}")
        } else {
            format!("table {table}")
        }
    }

    fn literal(&self, text: &str) -> String {
        super::literal(text)
    }

    fn type_sql(
        &self,
        database: &dyn Database,
        _table: &TableName,
        column: &PortableColumn,
        _object: &mut SchemaObject,
    ) -> String {
        let dialect = database.dialect();
        // Values that a key or an enum tells apart in the source may differ only by case.
        let key_text = dialect.column_sql(Type::String, true);
        let exact = key_text.split_once(' ').map_or("", |(_, collation)| collation);
        let charset = if column.is_key || column.is_unique { exact } else { "CHARACTER SET utf8mb4" };
        match &column.kind {
            PortableType::Plain(kind) => dialect.column_sql(*kind, column.is_key),
            PortableType::Text { characters: Some(characters) } => format!("varchar({characters}) {charset}"),
            PortableType::Text { characters: None } => format!("longtext {charset}"),
            PortableType::Uuid => "char(36) CHARACTER SET ascii".into(),
            PortableType::BinaryUuid => "binary(16)".into(),
            PortableType::Json | PortableType::Array => "json".into(),
            PortableType::Enum(labels) => {
                format!("enum({}) {exact}", list(labels, |label| self.literal(label)))
            }
            PortableType::Given(sql) => sql.clone(),
        }
    }

    fn default_sql(&self, column: &PortableColumn, value: &DefaultValue) -> Option<String> {
        use PortableType::{Array, Given, Json, Plain, Text};
        Some(match (value, &column.kind) {
            // A long column takes a default only as an expression.
            (
                DefaultValue::Text(text) | DefaultValue::Number(text),
                Text { characters: None } | Json | Array | Given(_),
            ) => {
                format!("({})", self.literal(text))
            }
            (DefaultValue::Text(text) | DefaultValue::Number(text), _) => self.literal(text),
            (DefaultValue::Boolean(flag), _) => flag.to_string(),
            (DefaultValue::Now, Plain(Type::DateTime | Type::Zoned)) => "CURRENT_TIMESTAMP(6)".into(),
            (DefaultValue::Now, _) => "(now())".into(),
            (DefaultValue::Today, _) => "(curdate())".into(),
            (DefaultValue::NewUuid, _) => "(uuid())".into(),
        })
    }

    fn fit_key(&self, key: &mut [&mut PortableColumn]) {
        let share = share_of_key(key.iter().map(|column| &**column));
        for column in key {
            if let PortableType::Text { characters } = &mut column.kind {
                *characters = Some(characters.unwrap_or(share).min(share));
            }
        }
    }

    /// The widest `varchar` outside the keys becomes `longtext`, until the row fits.
    fn fit_row(&self, columns: &mut [PortableColumn]) {
        for (measure, limit) in [ROW_BYTES, PAGE_BYTES].into_iter().enumerate() {
            while columns.iter().map(|column| size(column)[measure]).sum::<usize>() > limit {
                let bounded = columns.iter_mut().filter(|column| {
                    !column.is_key
                        && characters(column).flatten().is_some()
                        && size(column)[measure] > OUTSIDE_BYTES
                });
                let Some(widest) = bounded.max_by_key(|column| size(column)[measure]) else { break };
                widest.kind = PortableType::Text { characters: None };
            }
        }
    }

    /// A text that is too long is indexed by its start. A unique index is then stricter than the source's, never laxer.
    fn index_columns(&self, dialect: &dyn Dialect, columns: &[&PortableColumn], is_unique: bool) -> String {
        let share = share_of_key(columns.iter().copied());
        let prefix = if is_unique { share } else { share.min(PREFIX_CHARACTERS) };
        list(columns, |column| {
            let name = dialect.quote(&column.name);
            match characters(column) {
                Some(length) if length.is_none_or(|length| length > share) => format!("{name}({prefix})"),
                None if column.kind == PortableType::Plain(Type::Bytes) && !column.is_key => {
                    format!("{name}(64)")
                }
                _ => name,
            }
        })
    }

    fn drop_index(&self, _database: &dyn Database, _table: &TableName, _name: &str) -> Option<String> {
        None
    }

    fn foreign_key_noun(&self) -> Option<&'static str> {
        Some("FOREIGN KEY")
    }
}

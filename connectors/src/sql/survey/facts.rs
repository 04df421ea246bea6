//! What a table's definition says about each column, in the terms of a draft policy.

use pipeline_data::{Notation, Type};
use pipeline_table::schema::{ColumnSchema, Filling, TableName, TableSchema, split_type};
use regex::regex;

use crate::sql::core::{ForeignKeys, TableDetails, mentions};

#[derive(Default)]
pub struct TableFacts {
    /// The table's name, as a draft gives it.
    pub name: String,
    /// The names by which any policy may know it, the most exact first.
    pub names: Vec<String>,
    pub primary_key: Vec<String>,
    pub columns: Vec<ColumnFacts>,
}

#[derive(Clone, Default)]
pub struct ColumnFacts {
    pub name: String,
    pub kind: Option<Type>,
    /// The database's own name for the type, in lower case, without its schema and its size.
    pub native: String,
    pub declared: String,
    pub notation: Notation,
    /// The most characters that the type or a check allows.
    pub characters: Option<usize>,
    /// The least and the greatest whole number that the type holds.
    pub range: Option<(i128, i128)>,
    pub is_required: bool,
    pub is_numbered: bool,
    /// Set if the column takes only certain words. They are among the `literals`.
    pub is_enumerated: bool,
    /// An enum's values, and the constants in the checks that name the column.
    pub literals: Vec<String>,
    /// Set if the column is in a primary key or a unique index, alone or with others.
    pub is_unique: bool,
    /// Set if the column is at either end of a foreign key.
    pub is_joined: bool,
    /// The `table.column` at the end of the column's chain of foreign keys.
    pub follows: Option<String>,
    /// Each column along that chain, with the names of its table.
    pub ancestors: Vec<(Vec<String>, String)>,
    /// For a generated column, those that it is computed from.
    pub inputs: Option<Vec<String>>,
}

fn literals(check: &str) -> impl Iterator<Item = String> {
    let constants =
        regex!(r#"'((?:[^']|'')*)'|"[^"]*"|`[^`]*`|[A-Za-z_]\w*|(-?\d+(?:\.\d+)?)"#).captures_iter(check);
    constants.filter_map(|found| Some(found.get(1).or(found.get(2))?.as_str().replace("''", "'")))
}

/// The limit of a check that is nothing but one on the length.
fn length_limit(check: &str) -> Option<usize> {
    let found =
        regex!(r#"(?i)^\(*(?:char_|octet_)?length\([\w"`():]+\) ?<(=?) ?(\d+)\)*$"#).captures(check)?;
    found[2].parse::<usize>().ok()?.checked_sub(usize::from(found[1].is_empty()))
}

pub(super) fn facts(
    table: &TableSchema,
    details: &TableDetails,
    keys: &ForeignKeys,
    name_of: impl Fn(&TableName) -> String,
) -> TableFacts {
    let column = |column: &ColumnSchema| {
        let name = &column.name;
        let own = details.columns.get(name).cloned().unwrap_or_default();
        let checks =
            || details.checks.iter().chain(&details.partition_bounds).filter(|check| mentions(check, name));
        let is_list = |check: &String| {
            regex!(r#"(?i)^\(*[\w"`]+\)?(::\w+)? (= ANY \(+ARRAY\[|IN ?\() ?(_\w+)?'"#).is_match(check)
        };
        let native = split_type(column.native.rsplit("\".\"").next().unwrap_or_default().trim_matches('"')).0;
        let text_limit = [("tinytext", 255), ("text", 65_535)]
            .into_iter()
            .find(|(kind, _)| *kind == column.native && column.bounds.no_infinity);
        let in_unique_index = details.indexes.iter().filter(|index| index.is_unique).any(|index| {
            index.columns.contains(name) || index.special.as_ref().is_some_and(|text| mentions(text, name))
        });
        let is_end = |end: &TableName, pair: &String| *end == table.name && pair == name;
        let ancestors = keys.referred_to(&table.name, name);
        let last = ancestors.iter().find(|(parent, column)| keys.referred_to(parent, column).is_empty());
        let all_names = || table.columns.iter().map(|other| other.name.clone());
        ColumnFacts {
            name: name.clone(),
            kind: column.kind,
            notation: column.notation,
            characters: (column.bounds.characters.into_iter().chain(text_limit.map(|(_, limit)| limit)))
                .chain(checks().filter_map(|check| length_limit(check)))
                .min(),
            range: column.bounds.range,
            is_required: column.is_required,
            is_numbered: column.filling == Filling::Sequence,
            is_enumerated: column.bounds.labels.is_some() || !own.labels.is_empty() || checks().any(is_list),
            literals: own.labels.into_iter().chain(checks().flat_map(|check| literals(check))).collect(),
            is_unique: in_unique_index
                || table.unique_keys.iter().chain([&table.primary_key]).flatten().any(|part| part == name),
            is_joined: keys.0.iter().any(|key| {
                key.columns
                    .iter()
                    .any(|[child, parent]| is_end(&key.child, child) || is_end(&key.parent, parent))
            }),
            follows: last.map(|(parent, column)| format!("{}.{column}", name_of(parent))),
            ancestors: ancestors
                .iter()
                .map(|(parent, column)| (parent.in_policy(), (*column).to_owned()))
                .collect(),
            inputs: own
                .expression
                .map(|expression| all_names().filter(|other| mentions(&expression, other)).collect()),
            declared: own.declared,
            native,
        }
    };
    TableFacts {
        name: name_of(&table.name),
        names: table.name.in_policy(),
        primary_key: table.primary_key.clone(),
        columns: table.columns.iter().map(column).collect(),
    }
}

//! The changes that turn one schema into another.

use super::{
    column::{Bounds, ColumnSchema, find_column},
    table::TableSchema,
};

/// One difference between two schemas. The columns and the keys are borrowed from the schema that has them.
#[derive(Clone, Copy, Debug)]
pub enum SchemaChange<'a> {
    AddColumn(&'a ColumnSchema),
    DropColumn(&'a ColumnSchema),
    /// The type differs, or its length, range, precision or labels do.
    ChangeType {
        old: &'a ColumnSchema,
        new: &'a ColumnSchema,
    },
    /// The column, as it is in the new schema, has gained or lost `NOT NULL`.
    ChangeNullability(&'a ColumnSchema),
    /// The column, as it is in the new schema, has another [`ColumnSchema::filling`].
    ChangeFilling(&'a ColumnSchema),
    /// An empty list stands for no primary key.
    ChangePrimaryKey {
        old: &'a [String],
        new: &'a [String],
    },
    /// A unique key other than the primary key.
    AddUniqueKey(&'a [String]),
    DropUniqueKey(&'a [String]),
    /// An index that is not unique. A schema knows only its first column.
    AddIndex(&'a str),
    DropIndex(&'a str),
}

/// The changes from `old` to `new`, in an order in which they can be made: indexes and keys are dropped before the
/// columns change, and added afterwards. The tables' names and the order of their columns don't count.
///
/// Columns are matched as fields are: by the exact name, or else by the only one that differs in letter case.
/// A renamed column is therefore dropped and added.
pub fn diff<'a>(old: &'a TableSchema, new: &'a TableSchema) -> Vec<SchemaChange<'a>> {
    let old_name = |name: &'a str| counterpart(name, new, old).map_or(name, |column| column.name.as_str());
    let is_same_key = |old_key: &&'a [String], new_key: &&'a [String]| {
        old_key.iter().map(String::as_str).eq(new_key.iter().map(|name| old_name(name)))
    };
    let (dropped_keys, added_keys) = unmatched(secondary_keys(old), secondary_keys(new), is_same_key);
    let (dropped_indexes, added_indexes) =
        unmatched(plain_indexes(old), plain_indexes(new), |old, new| *old == old_name(new));

    let mut changes: Vec<_> = dropped_indexes.into_iter().map(SchemaChange::DropIndex).collect();
    changes.extend(dropped_keys.into_iter().map(SchemaChange::DropUniqueKey));
    for column in &new.columns {
        match counterpart(&column.name, new, old) {
            Some(before) => changes.extend(column_changes(before, column)),
            None => changes.push(SchemaChange::AddColumn(column)),
        }
    }
    if !is_same_key(&&old.primary_key[..], &&new.primary_key[..]) {
        changes.push(SchemaChange::ChangePrimaryKey { old: &old.primary_key, new: &new.primary_key });
    }
    let kept: Vec<&str> = new.columns.iter().map(|column| old_name(&column.name)).collect();
    let dropped = old.columns.iter().filter(|column| !kept.contains(&column.name.as_str()));
    changes.extend(dropped.map(SchemaChange::DropColumn));
    changes.extend(added_keys.into_iter().map(SchemaChange::AddUniqueKey));
    changes.extend(added_indexes.into_iter().map(SchemaChange::AddIndex));
    changes
}

/// The column of `old` that a column of `new` stands for. An exact name in `new` has the first claim on it.
fn counterpart<'a>(name: &str, new: &TableSchema, old: &'a TableSchema) -> Option<&'a ColumnSchema> {
    let found = find_column(&old.columns, name)?;
    (find_column(&new.columns, &found.name)?.name == name).then_some(found)
}

fn column_changes<'a>(old: &'a ColumnSchema, new: &'a ColumnSchema) -> Vec<SchemaChange<'a>> {
    let type_of = |column: &'a ColumnSchema| {
        let Bounds { characters, range, fraction_digits, labels, .. } = &column.bounds;
        (
            column.kind,
            column.notation,
            &column.native,
            &column.declaration,
            characters,
            range,
            fraction_digits,
            labels,
        )
    };
    let mut changes = Vec::new();
    if type_of(old) != type_of(new) {
        changes.push(SchemaChange::ChangeType { old, new });
    }
    if old.is_required != new.is_required {
        changes.push(SchemaChange::ChangeNullability(new));
    }
    if old.filling != new.filling {
        changes.push(SchemaChange::ChangeFilling(new));
    }
    changes
}

fn secondary_keys(table: &TableSchema) -> Vec<&[String]> {
    table.unique_keys.iter().filter(|key| **key != table.primary_key).map(Vec::as_slice).collect()
}

/// The first column of each index that is not behind a unique key.
fn plain_indexes(table: &TableSchema) -> Vec<&str> {
    let unique = table.unique_keys.iter().filter_map(|key| key.first()).map(String::as_str).collect();
    unmatched(table.indexed.iter().map(String::as_str).collect(), unique, |left, right| left == right).0
}

/// Pairs off equal items, and returns what is left of each list.
fn unmatched<T>(mut old: Vec<T>, mut new: Vec<T>, is_same: impl Fn(&T, &T) -> bool) -> (Vec<T>, Vec<T>) {
    new.retain(|item| match old.iter().position(|known| is_same(known, item)) {
        Some(index) => {
            old.remove(index);
            false
        }
        None => true,
    });
    (old, new)
}

#[cfg(test)]
mod tests {
    use pipeline_data::Type;

    use super::*;
    use crate::schema::{Filling, TableName};

    /// Each item is a column, as `name type [required|sequence|LENGTH]`, or an index, as `kind column...`.
    fn table(text: &str) -> TableSchema {
        let (mut columns, mut indexes) = (Vec::new(), Vec::new());
        for (number, item) in text.split(", ").enumerate() {
            let words: Vec<&str> = item.split(' ').collect();
            if ["primary", "unique", "other"].contains(&words[0]) {
                indexes.extend(
                    words[1..].iter().map(|name| [number.to_string(), words[0].into(), (*name).into()]),
                );
                continue;
            }
            let mut column = ColumnSchema::of(words[0], words[1].parse::<Type>().unwrap());
            match words.get(2).copied() {
                Some("required") => column.is_required = true,
                Some("sequence") => column.filling = Filling::Sequence,
                length => column.bounds.characters = length.map(|length| length.parse().unwrap()),
            }
            columns.push(column);
        }
        TableSchema::new(TableName::default(), columns, &indexes)
    }

    fn describe(change: SchemaChange<'_>) -> String {
        match change {
            SchemaChange::AddColumn(column) => format!("add {}", column.name),
            SchemaChange::DropColumn(column) => format!("drop {}", column.name),
            SchemaChange::ChangeType { old, new } => format!("retype {} as {}", old.name, new.kind.unwrap()),
            SchemaChange::ChangeNullability(column) => {
                format!("{} required {}", column.name, column.is_required)
            }
            SchemaChange::ChangeFilling(column) => format!("{} {:?}", column.name, column.filling),
            SchemaChange::ChangePrimaryKey { old, new } => {
                format!("primary ({}) to ({})", old.join(" "), new.join(" "))
            }
            SchemaChange::AddUniqueKey(key) => format!("add unique {}", key.join(" ")),
            SchemaChange::DropUniqueKey(key) => format!("drop unique {}", key.join(" ")),
            SchemaChange::AddIndex(column) => format!("add index {column}"),
            SchemaChange::DropIndex(column) => format!("drop index {column}"),
        }
    }

    #[test]
    fn each_difference_is_one_change() {
        for (old, new, expected) in [
            ("a long, b date, primary a, other b", "b date, a long, other b, primary a", ""),
            (
                "a long, b date, primary a, unique b, other b",
                "A long, B date, primary A, unique B, other B",
                "",
            ),
            ("a long", "a long, c date, b date", "add c, add b"),
            ("a long", "a long, A long", "add A"),
            ("a long, A long", "A long", "drop a"),
            ("a long, b date", "a long, c date", "add c, drop b"),
            ("a integer", "a long", "retype a as long"),
            ("a string 10", "a string 20", "retype a as string"),
            ("a long", "a long required", "a required true"),
            ("a long required", "a date", "retype a as date, a required false"),
            ("a long", "a long sequence", "a Sequence"),
            ("a long", "a long, primary a", "primary () to (a)"),
            ("a long, b long, primary a b", "a long, b long, primary b a", "primary (a b) to (b a)"),
            ("a long, b long, unique a", "a long, b long, unique a b", "drop unique a, add unique a b"),
            ("a long, unique a", "a long, other a", "drop unique a, add index a"),
            ("a long, primary a, other a", "a long, primary a", "drop index a"),
            (
                "a long, b long, primary a, other b",
                "b long, c long, primary c, unique b",
                "drop index b, add c, primary (a) to (c), drop a, add unique b",
            ),
        ] {
            let changes: Vec<String> = diff(&table(old), &table(new)).into_iter().map(describe).collect();
            assert_eq!(changes.join(", "), expected, "{old} => {new}");
        }
    }
}

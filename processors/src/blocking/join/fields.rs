//! Puts the fields of a join's two sides into one record.

use std::collections::HashMap;

use pipeline_api::{Batch, Result, RunError};
use pipeline_data::{Column, FieldPath, Masking, Tag, folded, same_name};

use super::Join;

pub(super) struct FieldCombiner {
    keys: Vec<[FieldPath; 2]>,
    /// For each side, the prefix of a field whose name the other side has too.
    qualifiers: [String; 2],
    /// For each field that has been emitted, by its folded name: whether it got a prefix. That must not change during a
    /// run.
    is_qualified: HashMap<String, bool>,
}

impl FieldCombiner {
    pub(super) fn new(join: &Join) -> Self {
        let lanes = join.inputs.each_ref().map(String::as_str);
        let stages = lanes.map(|input| input.split_once('.').map_or(input, |(stage, _)| stage));
        let qualifiers = [stages, lanes].into_iter().find(|[left, right]| left != right);
        Self {
            keys: join.keys.clone(),
            qualifiers: qualifiers.unwrap_or(["left", "right"]).map(str::to_owned),
            is_qualified: HashMap::new(),
        }
    }

    /// Joins two batches row by row. A key that has the same name on both sides becomes one field.
    pub(super) fn combine(&mut self, mut left: Batch, mut right: Batch) -> Result<Batch> {
        for [ours, theirs] in &self.keys {
            if ours.is_nested() || theirs.is_nested() || !same_name(ours.name(), theirs.name()) {
                continue;
            }
            if let Some((ours, theirs)) = ours.position(&left.columns).zip(theirs.position(&right.columns)) {
                left.columns[ours] = shared_key(&left.columns[ours], &right.columns.remove(theirs));
            }
        }
        self.qualify([&mut left.columns, &mut right.columns])?;
        for theirs in right.attributes {
            match left.attributes.iter_mut().find(|ours| ours.name == theirs.name) {
                Some(ours) => *ours = ours.or(&theirs),
                None => left.attributes.push(theirs),
            }
        }
        left.columns.append(&mut right.columns);
        // The joined records match no source table's declared schema.
        left.source = Default::default();
        left.is_sparse |= right.is_sparse;
        let mut names = std::collections::HashSet::new();
        let twice =
            left.columns.iter().map(|column| column.name.clone()).find(|name| !names.insert(name.clone()));
        match twice {
            Some(twice) => Err(RunError::new(format!("two fields would be named `{twice}`"))
                .advise("rename one of them before the join")),
            None => Ok(left),
        }
    }

    fn qualify(&mut self, sides: [&mut Vec<Column>; 2]) -> Result<()> {
        let names = sides.each_ref().map(|columns| {
            columns.iter().map(|column| folded(&column.name)).collect::<indexmap::IndexSet<String>>()
        });
        for (side, columns) in sides.into_iter().enumerate() {
            for column in columns {
                let name = folded(&column.name);
                let clashes = names[1 - side].contains(&name);
                if *self.is_qualified.entry(name).or_insert(clashes) != clashes {
                    return Err(RunError::new(format!(
                        "both sides have a field `{}`, which one of them lacked when the first records were joined",
                        column.name
                    ))
                    .advise("rename or remove it on one side before the join"));
                }
                if clashes {
                    column.name = format!("{}.{}", self.qualifiers[side], column.name).into();
                } else {
                    column.qualifier = Some(self.qualifiers[side].as_str().into());
                }
            }
        }
        Ok(())
    }
}

/// Merges a key's two columns: the left value, or the right value where the left is null. The result is as sensitive as
/// either.
fn shared_key(left: &Column, right: &Column) -> Column {
    let left_nulls = !&left.filled();
    let merged = match (&left_nulls & &right.filled()).count_set_bits() {
        0 => left.clone(),
        _ => left.clone().with_absent(left_nulls).or(right),
    };
    let classified = if left.tag.is_none() && right.tag.is_some() { right } else { left };
    Column {
        tag: Tag::union(left.tag.iter().chain(&right.tag)),
        declared: classified.declared.clone(),
        masking: left.masking.iter().chain(&right.masking).cloned().reduce(Masking::and),
        ..merged
    }
}

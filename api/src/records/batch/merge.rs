//! Makes one batch of the pieces that have come by several branches.

use std::{collections::BTreeSet, sync::Arc};

use arrow_array::{Array, ArrayRef, new_null_array};
use arrow_schema::DataType;
use arrow_select::concat::concat;
use indexmap::IndexMap;
use pipeline_data::{Cells, Classification, Column, ColumnBuilder, Masking, Notation, Tag};

use super::{Batch, Source, ties::RowOrder};
use crate::Result;

impl Batch {
    /// One batch of all the rows, by position and then by rank. Rows that still tie keep the order of their parts.
    /// A field that some parts lack is absent from their rows; one that any part tags is tagged.
    pub fn merge(mut parts: Vec<Self>) -> Result<Self> {
        if parts.len() == 1 && !parts[0].is_nothing() {
            return Ok(parts.remove(0));
        }
        let mut branch_fields = BTreeSet::new();
        for part in &parts {
            branch_fields.extend(part.source.branch_fields.iter().cloned());
            if part.is_empty() {
                // The names in sparse records may be values, and a source is saved.
                match part.is_sparse {
                    true => _ = branch_fields.insert(Source::ANY_FIELD.to_owned()),
                    false => branch_fields.extend(part.field_names().map(str::to_owned)),
                }
            }
        }
        let mut merged = Self::merge_rows(parts)?;
        merged.field_names().for_each(|name| _ = branch_fields.remove(name));
        if !merged.is_sparse && !branch_fields.is_subset(&merged.source.branch_fields) {
            Arc::make_mut(&mut merged.source).branch_fields.append(&mut branch_fields);
        }
        Ok(merged)
    }

    fn merge_rows(mut parts: Vec<Self>) -> Result<Self> {
        if parts.iter().all(Self::is_empty) {
            return Ok(parts.into_iter().find(|part| !part.is_nothing()).unwrap_or_default());
        }
        // An empty lane has no say in the fields or their tags.
        parts.retain(|part| !part.is_empty());
        if parts.len() == 1 {
            return Ok(parts.remove(0));
        }
        let joined = Self {
            columns: stack(&parts, |part| &part.columns)?,
            attributes: stack(&parts, |part| &part.attributes)?,
            source: parts[0].source.clone(),
            is_sparse: parts.iter().any(|part| part.is_sparse),
            positions: parts.iter().flat_map(|part| part.positions.iter().copied()).collect(),
            key: parts[0].key.clone(),
        };
        let by_rank = RowOrder::of(&joined);
        if by_rank.has_ranks() {
            return joined.take(interleave(&parts, &by_rank));
        }
        if joined.positions.is_sorted() {
            return Ok(joined);
        }
        let mut order: Vec<usize> = (0..joined.len()).collect();
        order.sort_by_key(|&row| joined.positions[row]);
        joined.take(order)
    }
}

/// The merged order of the stacked parts' rows. Each step takes the earliest of the parts' next rows.
fn interleave(parts: &[Batch], order: &RowOrder<'_>) -> Vec<usize> {
    let mut end = 0;
    let mut rows_left = Vec::new();
    for part in parts {
        rows_left.push(end..end + part.len());
        end += part.len();
    }
    let next = || {
        let open = rows_left.iter_mut().filter(|rows| rows.start < rows.end);
        open.reduce(|best, other| if order.compare(other.start, best.start).is_lt() { other } else { best })?
            .next()
    };
    std::iter::from_fn(next).collect()
}

fn stack(parts: &[Batch], columns_of: fn(&Batch) -> &Vec<Column>) -> Result<Vec<Column>> {
    let mut stacks: IndexMap<&Arc<str>, Vec<Option<&Column>>> = IndexMap::new();
    for (index, part) in parts.iter().enumerate() {
        for column in columns_of(part) {
            stacks.entry(&column.name).or_insert_with(|| vec![None; parts.len()])[index] = Some(column);
        }
    }
    let stacked = stacks.into_iter().map(|(name, found)| {
        let pieces: Vec<Column> = (found.into_iter().zip(parts))
            .map(|(column, part)| {
                column.cloned().unwrap_or_else(|| Column::lacking(name.clone(), part.len()))
            })
            .collect();
        let present =
            || pieces.iter().filter(|piece| piece.declared.is_some() || !piece.values.data_type().is_null());
        let column = Column::new(name.clone(), stack_values(&pieces)?)
            .with_tag(Tag::union(pieces.iter().flat_map(|piece| &piece.tag)));
        let declared =
            present().map(|piece| piece.declared.clone()).reduce(Classification::in_common).flatten();
        let masking = pieces.iter().filter_map(|piece| piece.masking.clone()).reduce(Masking::and);
        let notation = present().map(|piece| piece.notation).reduce(Notation::in_common);
        let column = column.with_notation(notation.unwrap_or(pieces[0].notation));
        let column = Column { declared, masking, qualifier: pieces[0].qualifier.clone(), ..column };
        if pieces.iter().all(|piece| piece.absent.is_none()) {
            return Ok(column);
        }
        let absent = pieces.iter().flat_map(|piece| (0..piece.values.len()).map(|row| piece.is_absent(row)));
        Ok(column.with_absent(absent.collect()))
    });
    stacked.collect()
}

fn stack_values(pieces: &[Column]) -> Result<ArrayRef> {
    let mut types = pieces.iter().map(|piece| piece.values.data_type()).filter(|found| !found.is_null());
    let shared = types.next().unwrap_or(&DataType::Null);
    if types.any(|other| other != shared) {
        let values = pieces.iter().flat_map(|piece| {
            let cells = Cells::new(&piece.values);
            (0..piece.values.len()).map(move |row| cells.get(row))
        });
        return Ok(ColumnBuilder::collect(None, values));
    }
    let typed = |piece: &Column| match piece.values.data_type() {
        DataType::Null => new_null_array(shared, piece.values.len()),
        _ => piece.values.clone(),
    };
    let arrays: Vec<ArrayRef> = pieces.iter().map(typed).collect();
    Ok(concat(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
}

#[cfg(test)]
mod tests {
    use pipeline_data::Value;

    use super::*;

    fn part(name: &str, values: &[Value<'_>], positions: &[u64]) -> Batch {
        let column = Column::new(name, ColumnBuilder::collect(None, values.iter().cloned()));
        Batch::new(vec![column], Arc::default(), positions.to_vec())
    }

    #[test]
    fn merging_restores_order_and_keeps_absent_apart_from_null() {
        let parts = vec![
            part("a", &[1.into(), Value::Null], &[1, 4]),
            part("b", &["x".into()], &[2]),
            part("a", &["y".into()], &[3]),
        ];
        let merged = Batch::merge(parts).unwrap();
        let a = &merged.columns[0];
        assert_eq!(&merged.positions[..], [1, 2, 3, 4]);
        assert_eq!(
            [0, 1, 2, 3].map(|row| a.cells().get(row)),
            [1.into(), Value::Null, "y".into(), Value::Null]
        );
        assert_eq!([0, 1, 2, 3].map(|row| a.is_absent(row)), [false, true, false, false]);
    }

    #[test]
    fn only_a_lane_with_rows_lends_its_tag() {
        let tagged = |rows: &[u64]| {
            let mut batch = part("ssn", &vec!["1".into(); rows.len()], rows);
            batch.columns[0].tag = Some("ssn".into());
            Batch::merge(vec![batch, part("ssn", &["x".into()], &[9])]).unwrap().columns[0].tag.is_some()
        };
        assert_eq!([tagged(&[]), tagged(&[1])], [false, true]);
    }
}

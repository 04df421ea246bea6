//! Joins an unbounded side to a table that is held in memory. Each record keeps its source and its position.

use std::{collections::HashMap, sync::Arc};

use pipeline_api::{Batch, Output, Processor, Reason, Rejects, Result, RunError, Source, StreamJoin};
use pipeline_data::{Column, Fault, Value, repeat, same_name};

use super::{Join, JoinKind, LEFT, fields::FieldCombiner, key_type::KeyType, side::encode_key};

/// The table's rows by their key.
type Index = HashMap<Vec<u8>, Vec<usize>>;

impl StreamJoin for Join {
    fn can_stream(&self, side: usize) -> bool {
        [false, true].into_iter().all(|is_matched| !self.kind.keeps(1 - side, is_matched))
    }

    fn with_table(&self, side: usize, mut table: Batch) -> Result<Box<dyn Processor>> {
        if table.is_empty() && self.kind != JoinKind::Anti {
            return Err(RunError::new(
                "the table has no records, and those of a stream would pass it for good",
            )
            .advise("fill the table, and run again"));
        }
        table.is_sparse |= table.is_nothing();
        table.attributes.retain(|attribute| !attribute.name.starts_with('\0'));
        let blank = |column: &Column| Column { absent: None, ..column.with_values(repeat(&Value::Null, 1)) };
        let blank =
            Batch::new(table.columns.iter().map(blank).collect(), Arc::default(), vec![table.len() as u64]);
        let blank = if table.is_sparse { blank.sparse() } else { blank };
        let table = Batch::merge(vec![table, blank])?;
        let keys: Vec<Column> =
            self.keys.iter().map(|pair| table.field(&pair[1 - side])).collect::<Result<_>>()?;
        Ok(Box::new(Probe {
            join: self.clone(),
            side,
            key_types: (0..table.len()).find_map(|row| types_at(&keys, row)),
            sizes: table.row_sizes(),
            table,
            keys,
            indexes: Vec::new(),
            fields: FieldCombiner::new(self),
        }))
    }
}

/// `None` if the row's key has a null.
fn types_at(keys: &[Column], row: usize) -> Option<Vec<KeyType>> {
    keys.iter()
        .map(|key| Some(key.cells().get(row)).filter(|it| !it.is_null()).map(|it| KeyType::of(&it)))
        .collect()
}

struct Probe {
    join: Join,
    side: usize,
    /// Its last row is blank, and is the partner of a record that matches none.
    table: Batch,
    sizes: Vec<usize>,
    keys: Vec<Column>,
    /// `None` if no row has a key.
    key_types: Option<Vec<KeyType>>,
    /// A stream does not declare its keys' types, so there is an index for each way in which keys have been compared.
    indexes: Vec<(Vec<KeyType>, Index)>,
    fields: FieldCombiner,
}

impl Probe {
    /// The rows of the table that match a record.
    fn partners(&mut self, keys: &[Column], row: usize) -> Result<&[usize], Reason> {
        let Some((own, table)) = types_at(keys, row).zip(self.key_types.as_ref()) else { return Ok(&[]) };
        let common = |(field, (own, table)): (&Column, (KeyType, &KeyType))| {
            let cause = || {
                format!("the key is {}, and the table's is {}; convert it first", own.name(), table.name())
            };
            own.common_with(*table)
                .ok_or_else(|| Reason::new(Fault::new("join_key", cause()), Some(&field.name)))
        };
        let types: Vec<KeyType> =
            keys.iter().zip(own.into_iter().zip(table)).map(common).collect::<Result<_, _>>()?;
        let mut key = Vec::new();
        let place = self.indexes.iter().position(|(known, _)| *known == types).unwrap_or(self.indexes.len());
        if place == self.indexes.len() {
            let (cells, mut index) = (Vec::from_iter(self.keys.iter().map(Column::cells)), Index::new());
            // A row whose key has no such type can match no record that has.
            for row in 0..self.table.len() {
                if encode_key(&cells, &types, row, &mut key).is_ok() && !key.is_empty() {
                    index.entry(key.clone()).or_default().push(row);
                }
            }
            self.indexes.push((types.clone(), index));
        }
        encode_key(&Vec::from_iter(keys.iter().map(Column::cells)), &types, row, &mut key)
            .map_err(|(field, fault)| Reason::new(fault, Some(&keys[field].name)))?;
        Ok(self.indexes[place].1.get(&key).map_or(&[], Vec::as_slice))
    }

    /// The fields of sparse records that the table has too. To put the sides' names before them, as for fixed fields, would
    /// make the output's names depend on which records have come.
    fn clashes<'b>(&self, batch: &'b Batch) -> Vec<&'b Column> {
        let is_shared_key = |name: &str| {
            self.join
                .keys
                .iter()
                .any(|pair| pair.iter().all(|key| !key.is_nested() && same_name(key.name(), name)))
        };
        let clashes = |column: &&Column| {
            !is_shared_key(&column.name) && self.table.field_names().any(|name| same_name(name, &column.name))
        };
        batch
            .columns
            .iter()
            .filter(|_| batch.is_sparse && self.join.kind.makes_pairs())
            .filter(clashes)
            .collect()
    }

    fn combine(&mut self, input: &Batch, pairs: &[(usize, usize)]) -> Result<Batch> {
        let own = input.take(pairs.iter().map(|(row, _)| *row))?;
        if !self.join.kind.makes_pairs() {
            return Ok(own);
        }
        let mut sides = [own.clone(), self.table.take(pairs.iter().map(|(_, partner)| *partner))?];
        sides.rotate_left(self.side);
        let [left, right] = sides;
        let joined = self.fields.combine(left, right)?;
        let mut result = own.with_columns(joined.columns);
        (result.attributes, result.is_sparse) = (joined.attributes, joined.is_sparse);
        result.source = Arc::new(Source { layout: None, ..Source::clone(&own.source) });
        Ok(result)
    }
}

impl Processor for Probe {
    fn fork(&self) -> Option<Box<dyn Processor>> {
        None
    }

    fn process(&mut self, batch: Batch, output: &mut Output) -> Result<()> {
        if batch.source.is_changes {
            return Err(RunError::internal("changes cannot be joined"));
        }
        let keys = self.join.keys.iter().map(|pair| output.field(&batch, &pair[self.side]));
        let keys: Vec<Column> = keys.collect::<Result<_>>()?;
        let (kind, side, blank, sizes) = (self.join.kind, self.side, self.table.len() - 1, batch.row_sizes());
        let (mut pairs, mut rejects) = (Vec::new(), Rejects::default());
        let clashes = self.clashes(&batch);
        for row in 0..batch.len() {
            if let Some(clash) = clashes.iter().find(|column| !column.is_absent(row)) {
                let fault = Fault::new(
                    "join",
                    "the table has a field of this name too; rename or remove one before the join",
                );
                rejects.add(row, Reason::new(fault, Some(&clash.name)));
                continue;
            }
            let Ok(partners) = self.partners(&keys, row).map_err(|reason| rejects.add(row, reason)) else {
                continue;
            };
            let name = if side == LEFT { "left without a match" } else { "right without a match" };
            output.note(name, usize::from(partners.is_empty()));
            if kind.makes_pairs() && !partners.is_empty() {
                output.created(partners.len() - 1);
                pairs.extend(partners.iter().map(|partner| (row, *partner)));
            } else if kind.keeps(side, !partners.is_empty()) {
                pairs.push((row, blank));
            } else {
                output.filtered(1);
            }
        }
        output.reject(&batch, rejects);
        let kept =
            batch.columns.iter().filter(|column| !clashes.iter().any(|clash| clash.name == column.name));
        let batch = batch.with_columns(kept.cloned().collect());
        let sizes: Vec<usize> =
            pairs.iter().map(|(row, partner)| sizes[*row] + self.sizes[*partner]).collect();
        output.emit_in_pieces(sizes.into_iter(), |piece| self.combine(&batch, &pairs[piece]))
    }
}

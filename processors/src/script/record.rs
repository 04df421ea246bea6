//! `record` as a script sees it. It behaves like a map, but a field is converted to a rhai value only when it is read.

use std::{cell::RefCell, collections::BTreeSet, sync::Arc};

use parking_lot::{Mutex, MutexGuard};
use pipeline_api::{Batch, MAX_FIELDS};
use pipeline_data::{Tag, resolve};
use pipeline_expression::Records;
use rhai::{Array, Dynamic, Engine, EvalAltResult, ImmutableString, NativeCallContext};

use super::{
    analysis::Analysis,
    budget::{size_of_value, spend},
    error::script_error,
    values::{to_dynamic, to_text},
};

thread_local! {
    /// Set once the running script has called `emit` or `drop`.
    static EMITTED: RefCell<Option<Vec<Dynamic>>> = const { RefCell::new(None) };
}

pub(super) fn take_emitted() -> Option<Vec<Dynamic>> {
    EMITTED.take()
}

/// The batch that a script is running on, and what the script has read from it so far.
pub(super) struct ScriptBatch {
    batch: Batch,
    tag_read: Mutex<Option<Tag>>,
    /// The names that the script read, not as optional, and that the batch lacks.
    missing: Mutex<BTreeSet<String>>,
}

impl ScriptBatch {
    pub(super) fn new(batch: Batch) -> Self {
        Self { batch, tag_read: Mutex::default(), missing: Mutex::default() }
    }

    pub(super) fn missing(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.missing.lock()
    }

    pub(super) fn inherit(&self, tag: Option<&Tag>) {
        if let Some(tag) = tag {
            tag.add_to(&mut self.tag_read.lock());
        }
    }

    /// The tags of all the sensitive fields that the script has read.
    pub(super) fn tag_read(&self) -> Option<Tag> {
        self.tag_read.lock().clone()
    }
}

#[derive(Clone)]
pub(super) struct ScriptRecord {
    script_batch: Arc<ScriptBatch>,
    row: usize,
    /// The record is a change, and the script has read a field that the change does not include.
    has_read_omitted_field: bool,
    /// The names that were read with a final `?`. rhai writes a value back under the name by which it read it.
    marked_names: Vec<ImmutableString>,
    /// The fields that the script has set. `None` removes the field.
    pub edits: Vec<(ImmutableString, Option<Dynamic>)>,
    pub attributes: Vec<(ImmutableString, String)>,
}

impl ScriptRecord {
    pub(super) fn new(script_batch: &Arc<ScriptBatch>, row: usize) -> Self {
        Self {
            script_batch: script_batch.clone(),
            row,
            has_read_omitted_field: false,
            marked_names: Vec::new(),
            edits: Vec::new(),
            attributes: Vec::new(),
        }
    }

    /// The field's name as the batch spells it, and the index of its column if the batch has the field.
    fn find<'a>(&'a self, name: &'a str) -> (&'a str, Option<usize>) {
        let batch = &self.script_batch.batch;
        resolve(name, batch.field_names())
            .map_or((name, None), |index| (&batch.columns[index].name, Some(index)))
    }

    fn edit(&self, name: &str) -> Option<&Option<Dynamic>> {
        self.edits.iter().find(|(edited, _)| edited == name).map(|(_, value)| value)
    }

    fn get(&mut self, name: &str, is_optional: bool) -> Result<Dynamic, Box<EvalAltResult>> {
        let (name, index) = self.find(name);
        match (self.edit(name), index) {
            (Some(edited), _) => Ok(edited.clone().unwrap_or_default()),
            (None, None) => {
                if !is_optional {
                    self.script_batch.missing().insert(name.to_owned());
                }
                Ok(Dynamic::UNIT)
            }
            (None, Some(index)) => {
                let column = &self.script_batch.batch.columns[index];
                self.script_batch.inherit(column.tag.as_ref());
                self.has_read_omitted_field |=
                    self.script_batch.batch.source.is_changes && column.is_absent(self.row);
                to_dynamic(column.cells().get(self.row))
            }
        }
    }

    /// `record[name]`. A final `?` marks the field as optional, unless the record has a field of that very name.
    fn get_by_index(
        &mut self,
        name: ImmutableString,
        is_optional: bool,
    ) -> Result<Dynamic, Box<EvalAltResult>> {
        match name.strip_suffix('?').filter(|_| self.find(&name).1.is_none() && self.edit(&name).is_none()) {
            Some(plain) => {
                if !self.marked_names.contains(&name) {
                    self.marked_names.push(name.clone());
                }
                self.get(plain, true)
            }
            None => self.get(&name, is_optional),
        }
    }

    fn put_by_index(&mut self, name: ImmutableString, value: Dynamic) -> Result<(), Box<EvalAltResult>> {
        let plain = name.strip_suffix('?').filter(|_| self.marked_names.contains(&name));
        self.put(plain.map_or_else(|| name.clone(), Into::into), Some(value))
    }

    fn put(&mut self, name: ImmutableString, value: Option<Dynamic>) -> Result<(), Box<EvalAltResult>> {
        // A null may have been computed from a field that the change lacks, and would erase the table's value.
        // So the field is left out in its place.
        let value = value.filter(|value| !(self.has_read_omitted_field && value.is_unit()));
        let name = match self.find(&name) {
            (own, _) if own == name => name,
            (own, _) => own.into(),
        };
        let size = |value: &Option<Dynamic>| value.as_ref().map_or(0, size_of_value);
        let (more, is_full) = (size(&value), self.edits.len() >= 2 * MAX_FIELDS);
        match self.edits.iter_mut().find(|(edited, _)| *edited == name) {
            Some((_, earlier)) => spend(more, size(&std::mem::replace(earlier, value))),
            None if is_full => Err(script_error(format!("a record has at most {MAX_FIELDS} fields"))),
            None => {
                self.edits.push((name, value));
                spend(more, 0)
            }
        }
    }

    /// Roughly the memory of what the script has set.
    fn byte_size(&self) -> usize {
        let fields = self.edits.iter().flat_map(|(_, value)| value).map(size_of_value);
        fields.chain(self.attributes.iter().map(|(_, text)| text.len())).sum()
    }

    fn attribute(&mut self, name: &str) -> Result<Dynamic, Box<EvalAltResult>> {
        if let Some((_, text)) = self.attributes.iter().find(|(set, _)| set == name) {
            return Ok(text.into());
        }
        let (value, tag) = self.script_batch.batch.attribute(name, self.row);
        self.script_batch.inherit(tag);
        to_dynamic(value)
    }

    fn set_attribute(&mut self, name: ImmutableString, value: Dynamic) -> Result<(), Box<EvalAltResult>> {
        let replaced =
            self.attributes.extract_if(.., |(set, _)| *set == name).map(|(_, text)| text.len()).sum();
        let text = to_text(&value);
        spend(text.len(), replaced)?;
        self.attributes.push((name, text));
        Ok(())
    }

    fn has(&self, name: &str) -> bool {
        let (name, index) = self.find(name);
        let in_batch = index.is_some_and(|index| !self.script_batch.batch.columns[index].is_absent(self.row));
        self.edit(name).map_or(in_batch, Option::is_some)
    }

    fn keys(&self) -> Vec<ImmutableString> {
        let added =
            self.edits.iter().map(|(name, _)| name.as_str()).filter(|name| self.find(name).1.is_none());
        self.script_batch
            .batch
            .field_names()
            .chain(added)
            .filter(|name| self.has(name))
            .map(Into::into)
            .collect()
    }

    fn remove(
        &mut self,
        name: ImmutableString,
        result_is_used: bool,
        is_optional: bool,
    ) -> Result<Dynamic, Box<EvalAltResult>> {
        // Removing a sensitive field does not count as reading it, unless the script uses the removed value.
        let removed = if result_is_used { self.get(&name, is_optional)? } else { Dynamic::UNIT };
        self.put(name, None)?;
        Ok(removed)
    }

    fn as_map(&mut self) -> Result<rhai::Map, Box<EvalAltResult>> {
        self.keys().into_iter().map(|name| Ok((name.as_str().into(), self.get(&name, false)?))).collect()
    }
}

pub(super) fn register(engine: &mut Engine, analysis: &Analysis) {
    let optional_reads = Arc::new(analysis.optional_reads.clone());
    let is_optional = move |call: &NativeCallContext<'_>| optional_reads.contains(&call.call_position());
    // Without these, rhai would fall back on the indexers, which is slow, and fails for `tag`, a built-in property.
    for property in &analysis.properties {
        let (read, written) = (property.clone(), ImmutableString::from(property));
        let is_optional = is_optional.clone();
        engine.register_get(property, move |call: NativeCallContext<'_>, record: &mut ScriptRecord| {
            record.get(&read, is_optional(&call))
        });
        engine.register_set(property, move |record: &mut ScriptRecord, value: Dynamic| {
            record.put(written.clone(), Some(value))
        });
    }
    let (statements, is_optional_removal) = (analysis.calls_as_statements.clone(), is_optional.clone());
    engine
        .register_type_with_name::<ScriptRecord>("record")
        .register_indexer_get(
            move |call: NativeCallContext<'_>, record: &mut ScriptRecord, name: ImmutableString| {
                record.get_by_index(name, is_optional(&call))
            },
        )
        .register_indexer_set(ScriptRecord::put_by_index)
        .register_fn("contains", |record: &mut ScriptRecord, name: &str| record.has(name))
        .register_fn("keys", |record: &mut ScriptRecord| {
            record.keys().into_iter().map(Dynamic::from).collect::<Array>()
        })
        .register_fn("to_map", ScriptRecord::as_map)
        .register_fn("attribute", ScriptRecord::attribute)
        .register_fn("set_attribute", ScriptRecord::set_attribute)
        .register_fn("drop", || EMITTED.with_borrow_mut(|emitted| _ = emitted.get_or_insert_default()))
        .register_fn("emit", |record: Dynamic| {
            let record = record.flatten();
            let edits = record.read_lock::<ScriptRecord>().map_or(0, |record| record.byte_size());
            let size = edits + size_of_value(&record);
            EMITTED.with_borrow_mut(|emitted| emitted.get_or_insert_default().push(record));
            spend(size, 0)
        })
        .register_fn(
            "remove",
            move |call: NativeCallContext<'_>, record: &mut ScriptRecord, name: ImmutableString| {
                record.remove(name, !statements.contains(&call.call_position()), is_optional_removal(&call))
            },
        );
}

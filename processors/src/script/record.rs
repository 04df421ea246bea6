//! `record` as a script sees it: like a map, but a field is converted only when it is touched.

use std::{cell::RefCell, collections::BTreeSet, sync::Arc};

use parking_lot::{Mutex, MutexGuard};
use pipeline_api::Batch;
use pipeline_data::{Tag, resolve};
use pipeline_expression::Records;
use rhai::{Array, Dynamic, Engine, EvalAltResult, ImmutableString};

use super::{analysis::Analysis, values::to_dynamic};

thread_local! {
    /// Set once the running script has called `emit` or `drop`.
    static EMITTED: RefCell<Option<Vec<Dynamic>>> = const { RefCell::new(None) };
}

pub(super) fn take_emitted() -> Option<Vec<Dynamic>> {
    EMITTED.take()
}

/// What the records of one batch share.
pub(super) struct Shared {
    batch: Batch,
    tag_read: Mutex<Option<Tag>>,
    /// Names that were read and that the batch lacks.
    missing: Mutex<BTreeSet<String>>,
}

impl Shared {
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
pub(super) struct Record {
    shared: Arc<Shared>,
    row: usize,
    /// The script has read a field that this change doesn't give.
    has_read_unknown: bool,
    /// `None` removes the field.
    pub edits: Vec<(ImmutableString, Option<Dynamic>)>,
    pub attributes: Vec<(ImmutableString, String)>,
}

impl Record {
    pub(super) fn new(shared: &Arc<Shared>, row: usize) -> Self {
        Self {
            shared: shared.clone(),
            row,
            has_read_unknown: false,
            edits: Vec::new(),
            attributes: Vec::new(),
        }
    }

    /// The field's own spelling, and its column if it has one.
    fn find<'a>(&'a self, name: &'a str) -> (&'a str, Option<usize>) {
        let batch = &self.shared.batch;
        resolve(name, batch.field_names())
            .map_or((name, None), |index| (&batch.columns[index].name, Some(index)))
    }

    fn edit(&self, name: &str) -> Option<&Option<Dynamic>> {
        self.edits.iter().find(|(edited, _)| edited == name).map(|(_, value)| value)
    }

    fn get(&mut self, name: &str) -> Result<Dynamic, Box<EvalAltResult>> {
        let (name, index) = self.find(name);
        match (self.edit(name), index) {
            (Some(edited), _) => Ok(edited.clone().unwrap_or_default()),
            (None, None) => {
                self.shared.missing().insert(name.to_owned());
                Ok(Dynamic::UNIT)
            }
            (None, Some(index)) => {
                let column = &self.shared.batch.columns[index];
                self.shared.inherit(column.tag.as_ref());
                self.has_read_unknown |= self.shared.batch.source.is_changes && column.is_absent(self.row);
                to_dynamic(column.cells().get(self.row))
            }
        }
    }

    fn put(&mut self, name: ImmutableString, value: Option<Dynamic>) {
        // Such a null would erase the value that the table has.
        let value = value.filter(|value| !(self.has_read_unknown && value.is_unit()));
        let name = match self.find(&name) {
            (own, _) if own == name => name,
            (own, _) => own.into(),
        };
        match self.edits.iter_mut().find(|(edited, _)| *edited == name) {
            Some((_, earlier)) => *earlier = value,
            None => self.edits.push((name, value)),
        }
    }

    fn attribute(&mut self, name: &str) -> Result<Dynamic, Box<EvalAltResult>> {
        if let Some((_, text)) = self.attributes.iter().find(|(set, _)| set == name) {
            return Ok(text.into());
        }
        let (value, tag) = self.shared.batch.attribute(name, self.row);
        self.shared.inherit(tag);
        to_dynamic(value)
    }

    fn set_attribute(&mut self, name: ImmutableString, value: Dynamic) {
        self.attributes.retain(|(set, _)| *set != name);
        self.attributes.push((name, value.to_string()));
    }

    fn has(&self, name: &str) -> bool {
        let (name, index) = self.find(name);
        let in_batch = index.is_some_and(|index| !self.shared.batch.columns[index].is_absent(self.row));
        self.edit(name).map_or(in_batch, Option::is_some)
    }

    fn keys(&self) -> Vec<ImmutableString> {
        let added =
            self.edits.iter().map(|(name, _)| name.as_str()).filter(|name| self.find(name).1.is_none());
        self.shared.batch.field_names().chain(added).filter(|name| self.has(name)).map(Into::into).collect()
    }

    fn remove(&mut self, name: ImmutableString, result_is_used: bool) -> Result<Dynamic, Box<EvalAltResult>> {
        // Dropping a sensitive field is not reading it.
        let removed = if result_is_used { self.get(&name)? } else { Dynamic::UNIT };
        self.put(name, None);
        Ok(removed)
    }

    fn as_map(&mut self) -> Result<rhai::Map, Box<EvalAltResult>> {
        self.keys().into_iter().map(|name| Ok((name.as_str().into(), self.get(&name)?))).collect()
    }
}

pub(super) fn register(engine: &mut Engine, analysis: &Analysis) {
    // rhai would fall back on the indexers, but slowly, and not for `tag`, which is a property of its own.
    for property in &analysis.properties {
        let (read, written) = (property.clone(), ImmutableString::from(property));
        engine.register_get(property, move |record: &mut Record| record.get(&read));
        engine.register_set(property, move |record: &mut Record, value: Dynamic| {
            record.put(written.clone(), Some(value))
        });
    }
    let statements = analysis.calls_as_statements.clone();
    engine
        .register_type_with_name::<Record>("record")
        .register_indexer_get(|record: &mut Record, name: ImmutableString| record.get(&name))
        .register_indexer_set(|record: &mut Record, name: ImmutableString, value: Dynamic| {
            record.put(name, Some(value))
        })
        .register_fn("contains", |record: &mut Record, name: &str| record.has(name))
        .register_fn("keys", |record: &mut Record| {
            record.keys().into_iter().map(Dynamic::from).collect::<Array>()
        })
        .register_fn("to_map", Record::as_map)
        .register_fn("attribute", Record::attribute)
        .register_fn("set_attribute", Record::set_attribute)
        .register_fn("drop", || EMITTED.with_borrow_mut(|emitted| _ = emitted.get_or_insert_default()))
        .register_fn("emit", |record: Dynamic| {
            EMITTED.with_borrow_mut(|emitted| emitted.get_or_insert_default().push(record.flatten()))
        })
        .register_fn(
            "remove",
            move |call: rhai::NativeCallContext<'_>, record: &mut Record, name: ImmutableString| {
                record.remove(name, !statements.contains(&call.call_position()))
            },
        );
}

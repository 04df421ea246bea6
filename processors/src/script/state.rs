//! `state`: what a script keeps from record to record.

use std::{collections::BTreeMap, sync::Arc};

use base64::{Engine as _, engine::general_purpose::STANDARD};
use parking_lot::{Mutex, MutexGuard};
use pipeline_api::{OpenContext, Result, RunError, StateEntry};
use pipeline_data::{Tag, Value};
use rhai::{Array, Dynamic, Engine, EvalAltResult};

use super::{
    error::script_error,
    values::{from_dynamic, to_dynamic},
};

const MAX_KEYS: usize = 1_000_000;
const MAX_BYTES: usize = 256 << 20;
const STATE_ENTRY: &str = "state";
/// Saved in place of a state that may hold sensitive values.
const WITHHELD: &str = "withheld";

/// A map with an undo log, so that a failed script's changes can be rolled back without copying the map for each
/// record.
#[derive(Clone, Default)]
pub(super) struct ScriptState(Arc<Mutex<StateData>>);

#[derive(Default)]
struct StateData {
    values: BTreeMap<String, Value<'static>>,
    bytes: usize,
    /// For each key that the script has set while running on the current record, the value that it had before.
    undo: BTreeMap<String, Option<Value<'static>>>,
    is_unsaved: bool,
    tag: Option<Tag>,
}

impl StateData {
    /// Sets or removes a key, and returns its earlier value.
    fn replace(&mut self, key: &str, value: Option<Value<'static>>) -> Option<Value<'static>> {
        let size =
            |value: &Option<Value<'_>>| value.as_ref().map_or(0, |value| key.len() + value.byte_size());
        self.bytes += size(&value);
        let old = match value {
            Some(value) => self.values.insert(key.to_owned(), value),
            None => self.values.remove(key),
        };
        self.bytes -= size(&old);
        old
    }
}

impl ScriptState {
    fn lock(&self) -> MutexGuard<'_, StateData> {
        self.0.lock()
    }

    fn put(&self, key: String, value: Option<Value<'static>>) -> Result<(), Box<EvalAltResult>> {
        let mut inner = self.lock();
        let old = inner.replace(&key, value);
        inner.undo.entry(key).or_insert(old);
        if inner.values.len() > MAX_KEYS {
            Err(script_error(format!("`state` has more than {MAX_KEYS} keys")))
        } else if inner.bytes > MAX_BYTES {
            Err(script_error(format!("`state` has more than {} MiB", MAX_BYTES >> 20)))
        } else {
            Ok(())
        }
    }

    /// Keeps the changes that the script made for the current record.
    pub(super) fn keep_changes(&self) {
        let mut inner = self.lock();
        inner.is_unsaved |= !inner.undo.is_empty();
        inner.undo.clear();
    }

    /// Undoes the changes that the script made for the current record.
    pub(super) fn roll_back(&self) {
        let mut inner = self.lock();
        for (key, old) in std::mem::take(&mut inner.undo) {
            inner.replace(&key, old);
        }
    }

    /// The state may hold anything that the script has read, so it keeps the tags of those fields for the rest of the
    /// run.
    pub(super) fn inherit(&self, tag: &Tag) {
        tag.add_to(&mut self.lock().tag);
    }

    pub(super) fn tag(&self) -> Option<Tag> {
        self.lock().tag.clone()
    }

    pub(super) fn restore(&self, context: &OpenContext<'_>) -> Result<()> {
        let Some(saved) = context.restored_state().get(STATE_ENTRY).copied() else { return Ok(()) };
        if saved == WITHHELD && context.state.this_run.contains_key(STATE_ENTRY) {
            return Err(RunError::new("the script reads sensitive fields, so its `state` was not saved, and the interrupted run cannot resume")
                .advise("give that run up with --restart"));
        }
        match STANDARD.decode(saved).ok().as_deref().and_then(Value::decode) {
            Some(Value::Map(entries)) if saved != WITHHELD => entries
                .into_iter()
                .for_each(|(key, value)| _ = self.lock().replace(&key, Some(value.into_owned()))),
            _ => tracing::warn!(
                "stage `{}`: the script reads sensitive fields, so its `state` starts empty",
                context.stage
            ),
        }
        Ok(())
    }

    pub(super) fn checkpoint(&self) -> Option<StateEntry> {
        let mut inner = self.lock();
        std::mem::take(&mut inner.is_unsaved).then(|| {
            let mut bytes = Vec::new();
            Value::Map(inner.values.iter().map(|(key, value)| (key.clone(), value.borrowed())).collect())
                .encode(&mut bytes);
            StateEntry {
                key: STATE_ENTRY.into(),
                value: if inner.tag.is_some() { WITHHELD.into() } else { STANDARD.encode(bytes) },
            }
        })
    }
}

pub(super) fn register(engine: &mut Engine) {
    let get = |state: &mut ScriptState, key: String| {
        state.lock().values.get(&key).map_or(Ok(Dynamic::UNIT), |value| to_dynamic(value.borrowed()))
    };
    let set =
        |state: &mut ScriptState, key: String, value: Dynamic| state.put(key, Some(from_dynamic(value)?));
    engine
        .register_type_with_name::<ScriptState>("state")
        // rhai gives every value a built-in `tag` property, which would hide a key of that name.
        .register_get("tag", move |state: &mut ScriptState| get(state, "tag".into()))
        .register_set("tag", move |state: &mut ScriptState, value: Dynamic| set(state, "tag".into(), value))
        .register_indexer_get(get)
        .register_indexer_set(set)
        .register_indexer_get(move |state: &mut ScriptState, key: i64| get(state, key.to_string()))
        .register_indexer_set(move |state: &mut ScriptState, key: i64, value: Dynamic| {
            set(state, key.to_string(), value)
        })
        .register_fn("contains", |state: &mut ScriptState, key: Dynamic| {
            state.lock().values.contains_key(&key.to_string())
        })
        .register_fn("remove", |state: &mut ScriptState, key: Dynamic| state.put(key.to_string(), None))
        .register_fn("keys", |state: &mut ScriptState| {
            state.lock().values.keys().cloned().map(Dynamic::from).collect::<Array>()
        });
}

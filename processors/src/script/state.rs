//! `state`: what a script keeps from record to record.

use std::{collections::BTreeMap, sync::Arc};

use base64::{Engine as _, engine::general_purpose::STANDARD};
use parking_lot::{Mutex, MutexGuard};
use pipeline_api::{OpenContext, Result, RunError, StateEntry};
use pipeline_data::{Tag, Value};
use rhai::{Array, Dynamic, Engine, EvalAltResult};

use super::{
    failure,
    values::{from_dynamic, to_dynamic},
};

const MOST_KEYS: usize = 1_000_000;
const MARK: &str = "state";
const WITHHELD: &str = "withheld";

/// Unlike a rhai map, it can undo what a failed script did without being copied for each record.
#[derive(Clone, Default)]
pub(super) struct State(Arc<Mutex<Inner>>);

#[derive(Default)]
struct Inner {
    values: BTreeMap<String, Value<'static>>,
    /// What the current record's run has overwritten.
    undo: Vec<(String, Option<Value<'static>>)>,
    is_unsaved: bool,
    tag: Option<Tag>,
}

impl State {
    fn lock(&self) -> MutexGuard<'_, Inner> {
        self.0.lock()
    }

    fn put(&self, key: String, value: Option<Value<'static>>) -> Result<(), Box<EvalAltResult>> {
        let mut inner = self.lock();
        let old = match value {
            Some(value) => inner.values.insert(key.clone(), value),
            None => inner.values.remove(&key),
        };
        inner.undo.push((key, old));
        if inner.values.len() > MOST_KEYS {
            Err(failure(format!("`state` has more than {MOST_KEYS} keys")))
        } else {
            Ok(())
        }
    }

    /// Ends one record's run, keeping or undoing its changes.
    pub(super) fn settle(&self, keep: bool) {
        let mut inner = self.lock();
        inner.is_unsaved |= keep && !inner.undo.is_empty();
        for (key, old) in std::mem::take(&mut inner.undo).into_iter().rev().filter(|_| !keep) {
            match old {
                Some(old) => inner.values.insert(key, old),
                None => inner.values.remove(&key),
            };
        }
    }

    /// The state may hold whatever the script has read, so a tag stays on it.
    pub(super) fn inherit(&self, tag: Option<&Tag>) -> Option<Tag> {
        let mut inner = self.lock();
        tag.iter().for_each(|tag| tag.add_to(&mut inner.tag));
        inner.tag.clone()
    }

    pub(super) fn restore(&self, context: &OpenContext<'_>) -> Result<()> {
        let Some(saved) = context.restored_state().get(MARK).copied() else { return Ok(()) };
        if saved == WITHHELD && context.state.this_run.contains_key(MARK) {
            return Err(RunError::new("the script reads sensitive fields, so its `state` was not saved, and the interrupted run cannot resume")
                .advise("give that run up with --restart"));
        }
        match STANDARD.decode(saved).ok().as_deref().and_then(Value::decode) {
            Some(Value::Map(entries)) if saved != WITHHELD => {
                self.lock().values.extend(entries.into_iter().map(|(key, value)| (key, value.into_owned())))
            }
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
                key: MARK.into(),
                value: if inner.tag.is_some() { WITHHELD.into() } else { STANDARD.encode(bytes) },
            }
        })
    }
}

pub(super) fn register(engine: &mut Engine) {
    let get = |state: &mut State, key: String| {
        state.lock().values.get(&key).map_or(Ok(Dynamic::UNIT), |value| to_dynamic(value.borrowed()))
    };
    let set = |state: &mut State, key: String, value: Dynamic| state.put(key, Some(from_dynamic(value)?));
    engine
        .register_type_with_name::<State>("state")
        // Every value has a `tag` of rhai's own, which would hide this key.
        .register_get("tag", move |state: &mut State| get(state, "tag".into()))
        .register_set("tag", move |state: &mut State, value: Dynamic| set(state, "tag".into(), value))
        .register_indexer_get(get)
        .register_indexer_set(set)
        .register_indexer_get(move |state: &mut State, key: i64| get(state, key.to_string()))
        .register_indexer_set(move |state: &mut State, key: i64, value: Dynamic| {
            set(state, key.to_string(), value)
        })
        .register_fn("contains", |state: &mut State, key: Dynamic| {
            state.lock().values.contains_key(&key.to_string())
        })
        .register_fn("remove", |state: &mut State, key: Dynamic| state.put(key.to_string(), None))
        .register_fn("keys", |state: &mut State| {
            state.lock().values.keys().cloned().map(Dynamic::from).collect::<Array>()
        });
}

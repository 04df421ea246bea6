//! Tags the records of an unbounded origin, whose fields may differ from one message to the next.
//!
//! A record may lack a sensitive field. But if the sender has renamed that field, or `sensitive` misspells it, its values
//! would pass untagged. So a field is taken only once it has been seen in a record that has every declared one.

use std::{collections::BTreeSet, sync::Arc};

use pipeline_api::{Batch, OpenContext, Result, RunError, StateEntry, digest};
use pipeline_data::{Column, wildcard_match};

use super::sensitive::Sensitive;

const KEY: &str = "\nfields";
/// Fields beyond so many count as new each time.
const MAX_KNOWN: usize = 10_000;

pub(crate) struct StreamTagger {
    sensitive: Sensitive,
    /// Short digests, since a name may be data. Each also stands for the table and for what was declared.
    known: BTreeSet<String>,
    has_news: bool,
}

impl StreamTagger {
    pub(crate) fn new(sensitive: Sensitive) -> Self {
        Self { sensitive, known: BTreeSet::new(), has_news: false }
    }

    pub(crate) fn restore(&mut self, context: &OpenContext<'_>) {
        let saved = context.restored_state().get(KEY).copied().unwrap_or_default();
        self.known = saved.split_whitespace().map(str::to_owned).collect();
    }

    pub(crate) fn checkpoint(&mut self) -> Option<StateEntry> {
        let value = || Vec::from_iter(self.known.iter().map(String::as_str)).join(" ");
        std::mem::take(&mut self.has_news).then(|| StateEntry { key: KEY.into(), value: value() })
    }

    /// The tag for what comes with a record and is no field of it, since that may hold a sensitive field's value.
    #[cfg(feature = "kafka")]
    pub(crate) fn tag_for(&self, what: &str) -> Option<pipeline_data::Tag> {
        (!self.sensitive.is_empty()).then(|| what.into())
    }

    /// `tables` are all those that the origin is known to read. A batch with `has_only_keys` proves nothing.
    pub(crate) fn tag(&mut self, batch: &mut Batch, tables: &[&str], has_only_keys: bool) -> Result<()> {
        let excused = self.sensitive.names().chain(has_only_keys.then_some("*"));
        Arc::make_mut(&mut batch.source).excused_fields = excused.map(str::to_owned).collect();
        if self.sensitive.is_empty() {
            return Ok(());
        }
        let source = batch.source.clone();
        let [topic, schema, table] = ["topic", "schema", "table"].map(|name| source.attribute(name));
        let own = table.or_else(|| topic?.rsplit('.').next());
        let is_elsewhere = |name: &str| {
            name.rsplit('.').nth(1).is_some_and(|prefix| {
                !own.is_some_and(|own| wildcard_match(prefix, own))
                    && tables.iter().any(|it| wildcard_match(prefix, it))
            })
        };
        let declared_here = self.sensitive.excusing(is_elsewhere);
        let tagged = declared_here.tag(&mut batch.columns, &source.name, own);
        // A table that is renamed or rebuilt, as to `clients_v2`, comes as another table.
        for former in self.sensitive.names().filter_map(|name| name.rsplit('.').nth(1)) {
            if own.is_some_and(|own| own != former && own.contains(former)) {
                _ = self.sensitive.tag(&mut batch.columns, "", Some(former));
            }
        }
        let mut subject = self.sensitive.policy.policy_subject(None);
        let qualified = schema.zip(table).map(|(schema, table)| format!("{schema}.{table}"));
        subject
            .names
            .splice(..0, table.into_iter().chain(qualified.as_deref()).chain(topic).map(str::to_owned));
        let classified = self.sensitive.policy.tag_and_check_as(&subject, false, &mut batch.columns);

        let policy = self.sensitive.policy.policy().map(|policy| policy.fingerprint());
        let declared = format!("{own:?} {:?} {policy:?}", Vec::from_iter(self.sensitive.names()));
        let short = |name: &str| digest(&format!("{declared} {name}"))[..8].to_owned();
        let named = batch.columns.iter().map(|column| (short(&column.name), column));
        let new: Vec<(String, &Column)> = named.filter(|(short, _)| !self.known.contains(short)).collect();
        if new.is_empty() || has_only_keys {
            return Ok(());
        }
        tagged.and(classified)?;
        let complete = declared_here.rows_with_all(batch, own);
        if new.iter().any(|(_, column)| complete.set_indices().all(|row| column.is_absent(row))) {
            let message = format!(
                "a message of {} has a new field and lacks one of `sensitive`, which may have been renamed",
                source.name
            );
            return Err(RunError::new(message).advise(
                "if so, declare and mask both names, each ending in `?`; if that field is just missing at times, end its name in `?`",
            ));
        }
        self.has_news |= self.known.len() < MAX_KNOWN;
        self.known
            .extend(new.into_iter().map(|(short, _)| short).take(MAX_KNOWN.saturating_sub(self.known.len())));
        Ok(())
    }
}

//! The policy masker's `proof`: no value that it masks may pass unmasked somewhere else.

use std::sync::Arc;

use pipeline_api::{Batch, Policy, Result, RunError};
use pipeline_data::Column;
use pipeline_masking::{FakeKind, LeakSearch, Sensitivity};

use super::method::{MaskAction, MaskMethod};

#[derive(Clone)]
pub(super) struct Proof {
    pub search: Arc<LeakSearch>,
    pub policy: Arc<Policy>,
}

fn table_of(batch: &Batch) -> String {
    let parts: Vec<&str> =
        ["schema", "table"].iter().filter_map(|name| batch.source.attribute(name)).collect();
    if parts.is_empty() { batch.source.name.clone() } else { parts.join(".") }
}

impl Proof {
    /// Takes a batch before and after its masks. `methods` has those of each column.
    pub(super) fn add(&self, real: &Batch, masked: &Batch, methods: &[Vec<&MaskMethod>]) {
        let table = table_of(real);
        for ((real, masked), methods) in real.columns.iter().zip(&masked.columns).zip(methods) {
            let (mut values, before, after) =
                (self.search.column(&table, &real.name), real.cells(), masked.cells());
            let rows = 0..real.values.len();
            let Some(first) = methods.first() else {
                rows.for_each(|row| values.written(&before.get(row)));
                continue;
            };
            let is_scrubbed = methods.iter().any(|method| matches!(method.action, MaskAction::Scrub(_)));
            rows.for_each(|row| {
                values.masked(&before.get(row), &after.get(row), first.sensitivity, is_scrubbed)
            });
        }
        // Neither half of a name proves much, but the two together do.
        let faked = |kind| -> Option<&Column> {
            let has_kind =
                |methods: &Vec<&MaskMethod>| methods.iter().any(|method| method.fake_kind == Some(kind));
            real.columns.get(methods.iter().position(has_kind)?)
        };
        if let Some((first, last)) = faked(FakeKind::FirstName).zip(faked(FakeKind::LastName))
            && let Some((firsts, lasts)) = first.cells().as_text().zip(last.cells().as_text())
        {
            let (mut values, mut name) = (self.search.column(&table, &last.name), String::new());
            for (first, last) in firsts.iter().zip(lasts).filter_map(|(first, last)| first.zip(last)) {
                name.clear();
                name.extend([first, " ", last]);
                values.sensitive(&name.as_str().into(), Sensitivity::Personal);
            }
        }
    }

    pub(super) fn conclude(&self) -> Result<()> {
        let mut leaks = self.search.finish().map_err(|error| {
            RunError::new(format!("cannot look for leaks: {error}"))
                .advise("set PIPELINE_SPILL_DIR to a folder with room")
        })?;
        leaks.retain(|leak| !self.policy.may_repeat(&leak.place));
        if leaks.is_empty() {
            tracing::info!("no masked value was found anywhere else in what is written");
            return Ok(());
        }
        let line = |leak: &pipeline_masking::Leak| {
            format!(
                "\n    {} has values of {}",
                leak.place,
                Vec::from_iter(leak.sources.iter().map(String::as_str)).join(", ")
            )
        };
        Err(RunError::new(format!("personal values would reach the target unmasked:{}", leaks.iter().map(line).collect::<String>()))
            .advise("give each of those columns a rule in the policy, and take the value out of any definition in the source. If a place gives nobody away, list it under the policy's `may_repeat`"))
    }
}

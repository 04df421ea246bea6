//! Decides what stays sensitive in a field once some of it has been masked or removed.

use std::sync::Arc;

use pipeline_data::{Column, Declared, FieldPath, Step, same_name};

/// A rule that masked its path in every record, or that says `"otherwise": "keep"`.
pub(super) struct Applied {
    pub path: FieldPath,
    pub keeps_the_rest: bool,
}

impl Applied {
    /// `keep` vouches for what surrounds the rule's own path, and never for a declared part beside it.
    fn accounts_for(&self, part: &FieldPath) -> bool {
        self.path.covers(part) || (self.keeps_the_rest && part.covers(&self.path))
    }
}

/// Takes from the column's tag the sources that one stage's rules account for.
pub(super) fn clear(column: &mut Column, rules: &[Applied]) {
    let Some(tag) = &column.tag else { return };
    let is_accounted_for = |part: &FieldPath| rules.iter().any(|rule| rule.accounts_for(part));
    if let Some(Declared::Parts(parts)) = column.declared.as_deref() {
        let (done, left): (Vec<FieldPath>, Vec<FieldPath>) =
            parts.iter().cloned().partition(is_accounted_for);
        column.tag = tag.retain(|source| done.iter().all(|part| part.to_string() != source));
        column.declared = (!left.is_empty()).then(|| Arc::new(Declared::Parts(left)));
    } else if rules.iter().any(|rule| rule.keeps_the_rest) {
        // The sensitive values may be anywhere in the field, so only `keep` can let any of it through.
        let as_own =
            |source: &str| FieldPath::parse(source).ok().filter(|path| same_name(path.name(), &column.name));
        let own: Vec<FieldPath> = tag.sources().filter_map(as_own).collect();
        let covers_others = has_rules_for_others(rules, &own, tag.sources().count() - own.len());
        column.tag =
            tag.retain(|source| !as_own(source).map_or(covers_others, |part| is_accounted_for(&part)));
    }
    column.declared.take_if(|_| column.tag.is_none());
}

/// For a column from whose every value the key at `path` has been removed. `declared` is what was known of it before.
pub(crate) fn clear_removed(column: &mut Column, declared: Option<Arc<Declared>>, path: &FieldPath) {
    // Removing an item of a list moves the others, so the declared parts may no longer be where they were.
    if !matches!((declared.as_deref(), path.steps().last()), (Some(Declared::Parts(_)), Some(Step::Key(_)))) {
        return;
    }
    // Removal reaches less than a mask does: it goes into no JSON text, and takes only one spelling of a key.
    let is_gone = |row| {
        let mut is_found = false;
        let searched = path.change_all(&mut column.cells().get(row), &mut |_| {
            is_found = true;
            Ok(())
        });
        searched.is_ok() && !is_found
    };
    if (0..column.values.len()).all(is_gone) {
        column.declared = declared;
        clear(column, &[Applied { path: path.clone(), keeps_the_rest: false }]);
    }
}

/// Whether the rules can be meant for the `others`: the sensitive fields that were computed into this one, to places
/// that are not known. A rule for the whole is meant for them unless the field has sensitive values of its `own`.
/// Otherwise each needs a rule for a part, besides those that the field's own values take.
fn has_rules_for_others(rules: &[Applied], own: &[FieldPath], others: usize) -> bool {
    if own.is_empty() && rules.iter().any(|rule| !rule.path.is_nested()) {
        return true;
    }
    let is_for_own_part = |rule: &Applied| own.iter().any(|part| part.is_nested() && rule.accounts_for(part));
    let is_first_for_its_path =
        |index: usize| rules[..index].iter().all(|rule| rule.path != rules[index].path);
    let spare = rules.iter().enumerate().filter(|(index, rule)| {
        rule.path.is_nested() && !is_for_own_part(rule) && is_first_for_its_path(*index)
    });
    spare.count() >= others + usize::from(own.iter().any(|part| !part.is_nested()))
}

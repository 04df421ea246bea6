//! Decides which sources stay in a column's sensitive tag once parts of the column have been masked or removed.

use std::sync::Arc;

use pipeline_data::{Classification, Column, FieldPath, PathStep, same_name};

/// A rule that masked its path in every record, or that says `"otherwise": "keep"`.
pub(super) struct AppliedRule {
    pub path: FieldPath,
    /// The rule says `"otherwise": "keep"`.
    pub keeps_the_rest: bool,
}

impl AppliedRule {
    /// Whether the rule makes this sensitive part safe. `keep` covers the rest of a part that contains the rule's path,
    /// but never another declared part beside that one.
    fn makes_safe(&self, part: &FieldPath) -> bool {
        self.path.covers(part) || (self.keeps_the_rest && part.covers(&self.path))
    }
}

/// Removes from the column's tag each source that one stage's rules have made safe.
pub(super) fn untag(column: &mut Column, rules: &[AppliedRule]) {
    let Some(tag) = &column.tag else { return };
    let is_made_safe = |part: &FieldPath| rules.iter().any(|rule| rule.makes_safe(part));
    if let Some(Classification::Parts(parts)) = column.declared.as_deref() {
        let (done, left): (Vec<FieldPath>, Vec<FieldPath>) = parts.iter().cloned().partition(is_made_safe);
        column.tag = tag.retain(|source| done.iter().all(|part| part.to_string() != source));
        column.declared = (!left.is_empty()).then(|| Arc::new(Classification::Parts(left)));
    } else if rules.iter().any(|rule| rule.keeps_the_rest) {
        // The sensitive values may be anywhere in the field, so only `keep` can make any source safe.
        let as_own =
            |source: &str| FieldPath::parse(source).ok().filter(|path| same_name(path.name(), &column.name));
        let own: Vec<FieldPath> = tag.sources().filter_map(as_own).collect();
        let covers_others = has_rules_for_others(rules, &own, tag.sources().count() - own.len());
        column.tag = tag.retain(|source| !as_own(source).map_or(covers_others, |part| is_made_safe(&part)));
    }
    if column.tag.is_none() {
        column.declared = None;
    }
}

/// Updates the tag after the key at `path` has been removed from every value of the column. `declared` is the column's
/// classification from before the removal.
pub(crate) fn untag_removed(column: &mut Column, declared: Option<Arc<Classification>>, path: &FieldPath) {
    // Removing an item of a list shifts the other items, so the declared paths may then point at other values.
    if !matches!(
        (declared.as_deref(), path.steps().last()),
        (Some(Classification::Parts(_)), Some(PathStep::Key(_)))
    ) {
        return;
    }
    // Removal reaches less than a mask does: it does not enter JSON text, and it removes a key in only one letter case.
    // So the part counts as gone only if a mask would not find it either.
    let is_gone = |row| {
        let mut is_found = false;
        let searched = path.for_each_match_mut(&mut column.cells().get(row), &mut |_| {
            is_found = true;
            Ok(())
        });
        searched.is_ok() && !is_found
    };
    if (0..column.values.len()).all(is_gone) {
        column.declared = declared;
        untag(column, &[AppliedRule { path: path.clone(), keeps_the_rest: false }]);
    }
}

/// Whether there are enough rules to cover the `others`: the sensitive fields that were computed into this field, at
/// unknown positions. A rule for the whole field covers them all, unless the field has sensitive parts of its `own`.
/// Otherwise each of them needs a rule for a nested path, beyond the rules that the field's own parts use up.
fn has_rules_for_others(rules: &[AppliedRule], own: &[FieldPath], others: usize) -> bool {
    if own.is_empty() && rules.iter().any(|rule| !rule.path.is_nested()) {
        return true;
    }
    let is_for_own_part =
        |rule: &AppliedRule| own.iter().any(|part| part.is_nested() && rule.makes_safe(part));
    let is_first_for_its_path =
        |index: usize| rules[..index].iter().all(|rule| rule.path != rules[index].path);
    let spare = rules.iter().enumerate().filter(|(index, rule)| {
        rule.path.is_nested() && !is_for_own_part(rule) && is_first_for_its_path(*index)
    });
    spare.count() >= others + usize::from(own.iter().any(|part| !part.is_nested()))
}

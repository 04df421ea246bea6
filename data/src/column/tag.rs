//! The tag on a column that holds sensitive values.

use std::{collections::BTreeSet, fmt, sync::Arc};

/// Marks a column as sensitive, and names every declared field or nested part that its values came from.
#[derive(Clone, Debug, PartialEq)]
pub struct Tag {
    /// Never empty.
    sources: Arc<BTreeSet<String>>,
    has_computed_keys: bool,
    is_unpivoted: bool,
}

impl Tag {
    /// `None` if there are no sources.
    pub fn of(sources: impl IntoIterator<Item = impl Into<String>>) -> Option<Self> {
        let sources: BTreeSet<String> = sources.into_iter().map(Into::into).collect();
        (!sources.is_empty()).then(|| Self {
            sources: Arc::new(sources),
            has_computed_keys: false,
            is_unpivoted: false,
        })
    }

    /// The tag of a value that is derived from values with these tags. `None` if there are no tags.
    pub fn union<'a>(tags: impl IntoIterator<Item = &'a Self>) -> Option<Self> {
        let mut all = None;
        tags.into_iter().for_each(|tag| tag.add_to(&mut all));
        all
    }

    /// Adds this tag's sources to `known`. Nothing is allocated if `known` has them all already.
    pub fn add_to(&self, known: &mut Option<Self>) {
        let known = known.get_or_insert_with(|| self.clone());
        known.has_computed_keys |= self.has_computed_keys;
        known.is_unpivoted |= self.is_unpivoted;
        if !Arc::ptr_eq(&self.sources, &known.sources) && !self.sources.is_subset(&known.sources) {
            Arc::make_mut(&mut known.sources).extend(self.sources.iter().cloned());
        }
    }

    /// Each source is a field's name, or a path such as `/user/ssn`.
    pub fn sources(&self) -> impl Iterator<Item = &str> {
        self.sources.iter().map(String::as_str)
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        !self.sources.is_disjoint(&other.sources)
    }

    /// A tag with only the sources for which `stays` is true. `None` if no source is left.
    pub fn retain(&self, stays: impl Fn(&str) -> bool) -> Option<Self> {
        let kept = Self::of(self.sources().filter(|source| stays(source)))?;
        Some(Self { sources: kept.sources, ..*self })
    }

    /// Whether the keys of the column's maps were made from sensitive text, and so are as sensitive as its values.
    pub fn has_computed_keys(&self) -> bool {
        self.has_computed_keys
    }

    /// Whether only another field tells which of the column's values are sensitive, by a name that the input spells.
    pub fn is_unpivoted(&self) -> bool {
        self.is_unpivoted
    }

    pub fn unpivoted(self) -> Self {
        Self { is_unpivoted: true, ..self }
    }

    /// Sets [`Self::has_computed_keys`] if `are_computed` is true, and never clears it.
    pub fn with_computed_keys(self, are_computed: bool) -> Self {
        Self { has_computed_keys: self.has_computed_keys || are_computed, ..self }
    }
}

impl From<&str> for Tag {
    fn from(source: &str) -> Self {
        Self { sources: Arc::new([source.to_owned()].into()), has_computed_keys: false, is_unpivoted: false }
    }
}

/// The sources as a message names them: each in backticks, with commas between.
impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", self.sources().collect::<Vec<_>>().join("`, `"))
    }
}

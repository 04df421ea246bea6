//! Field paths: `ssn`, `/ssn`, `/'a/b'` and `/orders[0]/total`.

use std::fmt;

use crate::{Fault, Value, resolve, same_name, wildcard_match};

/// A top-level field, and the steps from it into a nested value.
#[derive(Clone, Debug, PartialEq)]
pub struct FieldPath {
    name: String,
    steps: Vec<PathStep>,
    is_optional: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum PathStep {
    /// A key of a map, in which `*` stands for any text.
    Key(String),
    Index(usize),
    AnyIndex,
}

impl PathStep {
    /// Whether it names the text of an element of XML.
    pub fn is_own_text(&self) -> bool {
        matches!(self, Self::Key(key) if key == "#text")
    }
}

impl FieldPath {
    /// Text that starts with `/` is parsed as a path. Any other text is the literal name of a top-level field.
    pub fn parse(text: &str) -> Result<Self, String> {
        let Some(mut rest) = text.strip_prefix('/') else {
            return Ok(Self::named(text));
        };
        let malformed = || "a field path looks like /name, /name/inner, /list[0] or /'odd/name'".to_owned();
        let name = take_name(&mut rest).ok_or_else(malformed)?;
        let mut steps = Vec::new();
        while !rest.is_empty() {
            if let Some(after) = rest.strip_prefix('/') {
                rest = after;
                steps.push(PathStep::Key(take_name(&mut rest).ok_or_else(malformed)?));
            } else {
                let (index, after) =
                    rest.strip_prefix('[').and_then(|inner| inner.split_once(']')).ok_or_else(malformed)?;
                rest = after;
                steps.push(if index == "*" {
                    PathStep::AnyIndex
                } else {
                    PathStep::Index(index.parse().map_err(|_| malformed())?)
                });
            }
        }
        Ok(Self { name, steps, is_optional: false })
    }

    /// Like [`Self::parse`], for a field that is read. A final `?` says that the field may be missing. Where the records
    /// have a field whose own name ends in that `?`, the path finds that one.
    pub fn parse_input(text: &str) -> Result<Self, String> {
        match text.strip_suffix('?').filter(|rest| !matches!(*rest, "" | "/")) {
            Some(rest) => Self::parse(rest).map(Self::optional),
            None => Self::parse(text),
        }
    }

    pub fn optional(self) -> Self {
        Self { is_optional: true, ..self }
    }

    pub fn is_optional(&self) -> bool {
        self.is_optional
    }

    /// The path of the top-level field, which is optional if this path is.
    pub fn top(&self) -> Self {
        Self { is_optional: self.is_optional, ..Self::named(&self.name) }
    }

    /// The position of the name that is the last name of this optional path together with its `?`.
    pub(crate) fn position_with_mark<'a>(&self, mut names: impl Iterator<Item = &'a str>) -> Option<usize> {
        let is_own = |name: &str| {
            name.trim_end().strip_suffix('?').is_some_and(|name| same_name(name, self.last_name()))
        };
        if self.is_optional { names.position(is_own) } else { None }
    }

    pub fn named(name: &str) -> Self {
        Self { name: name.to_owned(), steps: Vec::new(), is_optional: false }
    }

    /// The top-level field.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn steps(&self) -> &[PathStep] {
        &self.steps
    }

    pub fn is_nested(&self) -> bool {
        !self.steps.is_empty()
    }

    pub fn has_wildcards(&self) -> bool {
        self.name.contains('*')
            || self.steps.iter().any(|step| {
                matches!(step, PathStep::Key(key) if key.contains('*')) || *step == PathStep::AnyIndex
            })
    }

    /// This path with its top-level field replaced by `name`.
    pub fn under(&self, name: &str) -> Self {
        Self { name: name.to_owned(), steps: self.steps.clone(), is_optional: false }
    }

    fn with(&self, step: PathStep) -> Self {
        Self { name: self.name.clone(), steps: [&self.steps[..], &[step]].concat(), is_optional: false }
    }

    pub fn with_key(&self, key: &str) -> Self {
        self.with(PathStep::Key(key.to_owned()))
    }

    fn with_index(&self, index: usize) -> Self {
        self.with(PathStep::Index(index))
    }

    /// `None` for a top-level field.
    pub fn parent(&self) -> Option<Self> {
        Some(Self { name: self.name.clone(), steps: self.steps.split_last()?.1.to_vec(), is_optional: false })
    }

    pub fn last_name(&self) -> &str {
        self.steps
            .iter()
            .rev()
            .find_map(|step| if let PathStep::Key(key) = step { Some(key) } else { None })
            .unwrap_or(&self.name)
    }

    pub fn last_index(&self) -> Option<usize> {
        if let Some(PathStep::Index(index)) = self.steps.last() { Some(*index) } else { None }
    }

    /// The path as text with its leading `/`, which `Display` leaves out for a top-level field.
    pub fn to_absolute(&self) -> String {
        format!("{}{self}", if self.is_nested() { "" } else { "/" })
    }

    /// Every part of `top`, the top-level field's value, that the path matches, in order. Each comes with its own exact
    /// path.
    pub fn matches_in<'v, 'a>(&self, top: &'v Value<'a>) -> Vec<(Self, &'v Value<'a>)> {
        self.steps.iter().fold(vec![(Self::named(&self.name), top)], |found, step| {
            let inside = |(path, value): (Self, &'v Value<'a>)| -> Vec<(Self, &'v Value<'a>)> {
                match (value, step) {
                    (Value::Map(entries), PathStep::Key(key)) => {
                        let exact = resolve(key, entries.iter().map(|(name, _)| name.as_str()));
                        let wanted = |index, name| {
                            exact.map_or_else(
                                || key.contains('*') && wildcard_match(key, name),
                                |exact| exact == index,
                            )
                        };
                        let entries =
                            entries.iter().enumerate().filter(|(index, (name, _))| wanted(*index, name));
                        entries.map(|(_, (name, value))| (path.with_key(name), value)).collect()
                    }
                    (Value::List(items), PathStep::Index(index)) => {
                        Vec::from_iter(items.get(*index).map(|item| (path.with_index(*index), item)))
                    }
                    (Value::List(items), PathStep::AnyIndex) => {
                        items.iter().enumerate().map(|(index, item)| (path.with_index(index), item)).collect()
                    }
                    _ => Vec::new(),
                }
            };
            found.into_iter().flat_map(inside).collect()
        })
    }

    /// Calls `change` on every part that the path could mean. This serves masks, for which matching too much is safer
    /// than too little: keys match in any letter case, a key is looked for in each item of a list, and JSON held as
    /// text is entered.
    pub fn for_each_match_mut(
        &self,
        top: &mut Value<'_>,
        change: &mut dyn FnMut(&mut Value<'_>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        for_each_match_mut(&self.steps, top, change)
    }

    /// Whether [`Self::for_each_match_mut`] reaches every part that `other` reaches. The top-level names are not
    /// compared.
    pub fn covers(&self, other: &Self) -> bool {
        covers(&self.steps, &other.steps)
    }

    /// Removes the part at a nested path from its map or list. `None` if there is no such part.
    pub fn remove(&self, top: &mut Value<'_>) -> Option<()> {
        let (last, parents) = self.steps.split_last()?;
        match (walk(parents, top)?, last) {
            (Value::Map(entries), PathStep::Key(key)) => {
                _ = entries.remove(resolve(key, entries.iter().map(|(name, _)| name.as_str()))?)
            }
            (Value::List(items), PathStep::Index(index)) if *index < items.len() => _ = items.remove(*index),
            _ => return None,
        }
        Some(())
    }

    /// The part of the top-level field's value that the path names, if there is one.
    pub fn descend<'a>(&self, mut value: Value<'a>) -> Option<Value<'a>> {
        self.locate(&mut value).map(std::mem::take)
    }

    pub fn locate<'v, 'a>(&self, value: &'v mut Value<'a>) -> Option<&'v mut Value<'a>> {
        let (true, Some((PathStep::Key(key), parents))) = (self.is_optional, self.steps.split_last()) else {
            return walk(&self.steps, value);
        };
        let Value::Map(entries) = walk(parents, value)? else { return None };
        let names = entries.iter().map(|(name, _)| name.as_str());
        let index = self.position_with_mark(names.clone()).or_else(|| resolve(key, names))?;
        Some(&mut entries[index].1)
    }

    /// Puts `new` at the path. `None` if the parent does not exist, or if a list would grow by more than one item.
    pub fn assign<'a>(&self, top: &mut Value<'a>, new: Value<'a>) -> Option<()> {
        if let Some(slot) = self.locate(top) {
            *slot = new;
            return Some(());
        }
        let (last, parents) = self.steps.split_last()?;
        match (walk(parents, top)?, last) {
            (Value::Map(entries), PathStep::Key(key)) => entries.push((key.clone(), new)),
            (Value::List(items), PathStep::Index(index)) if *index == items.len() => items.push(new),
            _ => return None,
        }
        Some(())
    }
}

fn covers(own: &[PathStep], other: &[PathStep]) -> bool {
    match (own, other) {
        ([], _) => true,
        ([PathStep::Key(pattern), own @ ..], [PathStep::Key(key), other @ ..]) => {
            wildcard_match(pattern, key) && covers(own, other)
        }
        // A key is looked for in each item of a list.
        ([PathStep::Key(_), ..], [_, other @ ..]) => covers(own, other),
        ([PathStep::AnyIndex, own @ ..], [PathStep::AnyIndex | PathStep::Index(_), other @ ..]) => {
            covers(own, other)
        }
        ([step, own @ ..], [same, other @ ..]) => step == same && covers(own, other),
        (_, []) => false,
    }
}

fn walk<'v, 'a>(steps: &[PathStep], value: &'v mut Value<'a>) -> Option<&'v mut Value<'a>> {
    steps.iter().try_fold(value, |value, step| match (value, step) {
        (Value::Map(entries), PathStep::Key(key)) => {
            let index = resolve(key, entries.iter().map(|(name, _)| name.as_str()))?;
            Some(&mut entries[index].1)
        }
        (Value::List(items), PathStep::Index(index)) => items.get_mut(*index),
        _ => None,
    })
}

fn for_each_match_mut(
    steps: &[PathStep],
    value: &mut Value<'_>,
    change: &mut dyn FnMut(&mut Value<'_>) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let Some((step, rest)) = steps.split_first() else { return change(value) };
    match (value, step) {
        (Value::Map(entries), PathStep::Key(key)) => {
            let mut meant = entries.iter_mut().filter(|(name, _)| wildcard_match(key, name));
            meant.try_for_each(|(_, inner)| for_each_match_mut(rest, inner, change))
        }
        (Value::List(items), PathStep::Key(_)) => {
            items.iter_mut().try_for_each(|item| for_each_match_mut(steps, item, change))
        }
        (Value::List(items), PathStep::AnyIndex) => {
            items.iter_mut().try_for_each(|item| for_each_match_mut(rest, item, change))
        }
        (Value::List(items), PathStep::Index(index)) => {
            items.get_mut(*index).map_or(Ok(()), |item| for_each_match_mut(rest, item, change))
        }
        (Value::String(text), _) if text.trim_start().starts_with(['{', '[']) && !step.is_own_text() => {
            let (mut inner, mut written) = (Value::parse_json(text.as_bytes())?, Vec::new());
            for_each_match_mut(steps, &mut inner, change)?;
            inner.write_json(&mut written);
            *text = String::from_utf8_lossy(&written).into_owned().into();
            Ok(())
        }
        (Value::Bytes(_), _) => {
            Err(Fault::new("mask", "a path cannot be followed into bytes; convert them to string first"))
        }
        // An element of XML that has no attributes is its own text.
        (text @ Value::String(_), _) if step.is_own_text() => for_each_match_mut(rest, text, change),
        // A single value counts as a list of one.
        (single, PathStep::AnyIndex) => for_each_match_mut(rest, single, change),
        _ => Ok(()),
    }
}

/// Takes one name, quoted or not, from the start of `rest`.
fn take_name(rest: &mut &str) -> Option<String> {
    let Some(quote @ ('\'' | '"')) = rest.chars().next() else {
        let (name, after) = rest.split_at(rest.find(['/', '[']).unwrap_or(rest.len()));
        *rest = after;
        return (!name.is_empty()).then(|| name.to_owned());
    };
    let mut name = String::new();
    let mut characters = rest[1..].chars();
    loop {
        match characters.next()? {
            '\\' => name.push(characters.next()?),
            character if character == quote => break,
            character => name.push(character),
        }
    }
    *rest = characters.as_str();
    Some(name)
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.is_nested() { "/" } else { "" }, self.name)?;
        self.steps.iter().try_for_each(|step| match step {
            PathStep::Key(key) => write!(f, "/{key}"),
            PathStep::Index(index) => write!(f, "[{index}]"),
            PathStep::AnyIndex => f.write_str("[*]"),
        })
    }
}

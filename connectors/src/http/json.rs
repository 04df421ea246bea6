//! Reads and writes JSON bodies, and finds values in them.

use pipeline_api::{Builder, DuplicateKeys};
use pipeline_data::{Column, Fault, FieldPath, Value, write_json_text};

pub(crate) fn parse(body: &[u8]) -> Result<Value<'static>, Fault> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let value = Value::parse_json(body)?;
    let repeated = |_| Fault::new("json", "an object has the same key twice");
    DuplicateKeys::Error.check(body, &value).map(|()| value).map_err(repeated)
}

/// One row as an object. A field that the row lacks is left out.
pub(crate) fn of_record(columns: &[Column], row: usize) -> Vec<u8> {
    let mut json = vec![b'{'];
    for column in columns.iter().filter(|column| !column.is_absent(row)) {
        json.extend((json.len() > 1).then_some(b','));
        write_json_text(&column.name, &mut json);
        json.push(b':');
        column.notation.write_json(&column.cells().get(row), &mut json);
    }
    json.push(b'}');
    json
}

/// A path in a response. `None` is the whole response, which a setting names as `/`.
#[derive(Clone)]
pub(super) struct ResponsePath(Option<FieldPath>);

impl ResponsePath {
    pub(super) const WHOLE: Self = Self(None);

    pub(super) fn build(at: &[&str], path: &str, builder: &mut Builder<'_>) -> Option<Self> {
        if path == "/" {
            return Some(Self::WHOLE);
        }
        match builder.field(at, path)? {
            path if path.has_wildcards() => {
                builder.error(at, "a path in a response names one value, so it cannot hold `*`")
            }
            path => Some(Self(Some(path))),
        }
    }

    pub(super) fn is_whole(&self) -> bool {
        self.0.is_none()
    }

    /// The top-level key that the path starts with.
    pub(super) fn top(&self) -> Option<&str> {
        self.0.as_ref().map(FieldPath::name)
    }

    /// Whether one of the two values is, or is a part of, the other.
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        let [own, other] = [self, other].map(|place| place.to_string().to_lowercase());
        let steps = |path| str::split(path, ['/', '[', ']', '?']).filter(|step| !step.is_empty());
        steps(&own).zip(steps(&other)).all(|(own, other)| own == other)
    }

    pub(super) fn is_optional(&self) -> bool {
        self.0.as_ref().is_some_and(FieldPath::is_optional)
    }

    pub(super) fn find<'v>(&self, response: &'v Value<'static>) -> Option<&'v Value<'static>> {
        let Some(path) = &self.0 else { return Some(response) };
        let Value::Map(entries) = response else { return None };
        let index = pipeline_data::resolve(path.name(), entries.iter().map(|(name, _)| name.as_str()))?;
        path.matches_in(&entries[index].1).pop().map(|(_, value)| value)
    }
}

impl std::fmt::Display for ResponsePath {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0.as_ref().map_or("/".into(), FieldPath::to_string))
    }
}

//! The settings that give a layout.

use indexmap::IndexMap;
use pipeline_api::{MAX_FIELDS, format::SettingFaults};
use pipeline_data::{did_you_mean, folded, resolve};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    copybook::Copybook,
    layout::{Align, Field, Framing, Layout, MAX_WIDTH, RecordType, Storage, TYPE_FIELD},
    numbers::{Number, Usage},
};

#[derive(Deserialize, JsonSchema)]
pub(super) struct LayoutSettings {
    /// For fixed width, the fields of a record, in order.
    fields: Option<Vec<FieldSettings>>,
    /// For fixed width, the file of a COBOL copybook, relative to the pipeline.
    copybook: Option<String>,
    /// For fixed width, the kinds of record in a file, by name. With a copybook the name is that of a group.
    record_types: Option<IndexMap<String, TypeSettings>>,
    /// For fixed width, what marks off a record. The default is `lines`, or `fixed` for EBCDIC, packed or binary data.
    framing: Option<Framing>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct TypeSettings {
    /// Fields, and the text that each has in a record of this kind. The first kind that fits a record is taken.
    #[serde(default)]
    when: IndexMap<String, String>,
    /// The fields of this kind, unless there is a copybook.
    fields: Option<Vec<FieldSettings>>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum FieldType {
    #[default]
    Text,
    Zoned,
    Packed,
    Binary,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct FieldSettings {
    /// A field without a name is filler.
    name: Option<String>,
    /// In characters, or in bytes if records are not lines.
    #[schemars(range(min = 1, max = 1_048_576))]
    width: usize,
    /// Its first position, from 1. The default follows the field before.
    #[schemars(range(min = 1, max = 1_048_576))]
    start: Option<usize>,
    /// How it is stored. The default is `text`.
    #[serde(default, rename = "type")]
    kind: FieldType,
    /// For a number, how many digits follow its implied point.
    #[serde(default)]
    scale: u8,
    /// Whether a number has a sign. The default is true, but for `zoned`, whose sign is read in any case.
    signed: Option<bool>,
    /// For text, the side without padding. By default both sides are trimmed, and only numbers are written to the right.
    align: Option<Align>,
}

fn from_list(list: Vec<FieldSettings>) -> Result<RecordType, String> {
    let mut own = RecordType::default();
    for FieldSettings { name, width, start, kind, scale, signed, align } in list {
        let start = start.map_or(own.width, |start| start.saturating_sub(1));
        let blame = |cause: String| format!("the field at position {}: {cause}", start + 1);
        if start < own.width {
            return Err(blame("it overlaps the field before it".into()));
        }
        own.width = start.saturating_add(width);
        let number = |usage| {
            Number::new(usage, width, scale, signed.unwrap_or(kind != FieldType::Zoned)).map(Storage::Number)
        };
        let storage = match kind {
            FieldType::Text if scale > 0 => Err("`scale` needs a `type` of number, such as `zoned`".into()),
            FieldType::Text => Ok(Storage::Text(align)),
            FieldType::Zoned => number(Usage::Zoned { is_leading: false, is_separate: false }),
            FieldType::Packed => number(Usage::Packed),
            FieldType::Binary => number(Usage::Binary),
        };
        let storage = storage.map_err(blame)?;
        own.fields.extend(name.map(|name| Field { name, start, width, storage }));
    }
    Ok(own)
}

fn check(own: &RecordType) -> Result<(), String> {
    if own.fields.is_empty() || own.fields.len() > MAX_FIELDS || own.width > MAX_WIDTH {
        return Err(format!("a record has 1 to {MAX_FIELDS} named fields, in up to {MAX_WIDTH} bytes"));
    }
    let mut names: std::collections::HashSet<String> = own.name.iter().map(|_| TYPE_FIELD.into()).collect();
    match own.fields.iter().find(|field| !names.insert(folded(&field.name))) {
        Some(field) => Err(format!("two fields are named `{}`", field.name)),
        None => Ok(()),
    }
}

fn named_type(
    name: String,
    settings: TypeSettings,
    copybook: Option<&Copybook>,
) -> Result<RecordType, String> {
    let mut own = match (settings.fields, copybook) {
        (Some(list), _) => from_list(list)?,
        (None, Some(copybook)) => copybook.record_type(Some(&name))?,
        (None, None) => return Err(format!("`{name}` needs `fields`, since there is no `copybook`")),
    };
    for (field, text) in settings.when {
        let names = || own.fields.iter().map(|field| field.name.as_str());
        let place = resolve(&field, names()).or_else(|| resolve(&field.replace('-', "_"), names()));
        let place = place
            .ok_or_else(|| format!("`{name}` has no field `{field}`{}", did_you_mean(&field, names())))?;
        own.when.push((place, text));
    }
    Ok(RecordType { name: Some(name), ..own })
}

impl LayoutSettings {
    pub(super) fn build(self, faults: &mut SettingFaults) -> Result<Layout, String> {
        let copybook = self.copybook.as_deref().map(Copybook::parse).transpose();
        let copybook = copybook.inspect_err(|cause| faults.add("copybook", cause))?;
        let (key, types) = match (self.fields, &copybook, self.record_types.filter(|types| !types.is_empty()))
        {
            (Some(list), None, None) => ("fields", from_list(list).map(|only| vec![only])),
            (None, Some(copybook), None) => ("copybook", copybook.record_type(None).map(|only| vec![only])),
            (None, _, Some(types)) => (
                "record_types",
                types.into_iter().map(|(name, own)| named_type(name, own, copybook.as_ref())).collect(),
            ),
            _ => {
                return Err(
                    "the format `fixed` needs either `fields`, or a `copybook`, or `record_types`".into()
                );
            }
        };
        let types = types.and_then(|types: Vec<_>| {
            types.iter().try_for_each(check)?;
            match types.iter().rev().skip(1).any(|own| own.when.is_empty()) {
                true => Err("only the last kind of record can do without `when`".into()),
                false => Ok(types),
            }
        });
        Ok(Layout { types: types.inspect_err(|cause| faults.add(key, cause))?, framing: self.framing })
    }
}

//! `record:` functions, and `coalesce`.

use pipeline_data::{Column, Fault, FieldPath, Value};

use super::{Body, Call, Function, Kind, Needs, any};

const PATH: (&str, Kind) = ("path", Kind::Path);

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new("record:value", &[PATH], "The field's value; null if the record lacks it.", |call| {
        Ok(read(call)?.unwrap_or_default())
    })
    .needs(Needs::Record),
    Function::new(
        "record:valueOrDefault",
        &[PATH, any("default")],
        "The field's value, or `default` if it is missing or null.",
        |call| Ok(read(call)?.filter(|value| !value.is_null()).unwrap_or_else(|| call.value(1).clone())),
    )
    .needs(Needs::Record),
    Function::new("record:exists", &[PATH], "Whether the record has the field, even as a null.", |call| {
        Ok(find(call, call.path(0)?.as_ref(), false).is_some().into())
    })
    .needs(Needs::Record),
    Function::new(
        "record:type",
        &[PATH],
        "The field's type, such as `STRING`; null if it is missing.",
        |call| Ok(find(call, call.path(0)?.as_ref(), false).map(|value| type_constant(&value)).into()),
    )
    .needs(Needs::Record),
    Function::new(
        "record:attribute",
        &[any("name")],
        "A header attribute, such as `file`; or null.",
        |call| Ok(attribute(call, &call.text(0))),
    )
    .needs(Needs::Record),
    Function::new(
        "record:attributeOrDefault",
        &[any("name"), any("default")],
        "A header attribute, or `default` as text.",
        |call| {
            Ok(Some(attribute(call, &call.text(0)))
                .filter(|value| !value.is_null())
                .unwrap_or_else(|| call.text(1).into()))
        },
    )
    .needs(Needs::Record),
    Function::new("record:id", &[], "Where the record came from, as `file::line`.", |call| {
        Ok(call.context.records.map(|records| records.id(call.row)).into())
    })
    .needs(Needs::Record),
    Function::new("record:eventType", &[], "The attribute `sdc.event.type`.", |call| {
        Ok(attribute(call, "sdc.event.type"))
    })
    .needs(Needs::Record),
    Function::new("record:eventVersion", &[], "The attribute `sdc.event.version`.", |call| {
        Ok(attribute(call, "sdc.event.version"))
    })
    .needs(Needs::Record),
    Function::new("record:eventCreation", &[], "The attribute `sdc.event.creation_timestamp`.", |call| {
        Ok(attribute(call, "sdc.event.creation_timestamp"))
    })
    .needs(Needs::Record),
    Function {
        name: "coalesce",
        summary: "The first argument that isn't null.",
        parameters: &[any("value"), any("...")],
        needs: Needs::Nothing,
        body: Body::Coalesce,
    },
];

fn read<'a>(call: &Call<'_, 'a>) -> Result<Option<Value<'a>>, Fault> {
    Ok(find(call, call.path(0)?.as_ref(), true))
}

/// No path means the whole record. `reveals` says whether the caller's result tells anything of the value.
pub(super) fn find<'a>(call: &Call<'_, 'a>, path: Option<&FieldPath>, reveals: bool) -> Option<Value<'a>> {
    let columns = call.context.records.map_or(&[][..], |records| records.columns());
    let value = |column: &'a Column| {
        call.context.inherit(column.tag.as_ref().filter(|_| reveals));
        (!column.is_absent(call.row)).then(|| column.cells().get(call.row))
    };
    match path {
        Some(path) => path.descend(value(path.column(columns)?)?),
        None => Some(Value::Map(
            columns.iter().filter_map(|column| Some((column.name.to_string(), value(column)?))).collect(),
        )),
    }
}

fn attribute<'a>(call: &Call<'_, 'a>, name: &str) -> Value<'a> {
    let Some(records) = call.context.records else { return Value::Null };
    let (value, tag) = records.attribute(name, call.row);
    call.context.inherit(tag);
    value
}

/// A null counts as text, whatever its neighbours in the batch are.
pub(super) fn type_constant(value: &Value<'_>) -> String {
    match value.kind() {
        "null" => "STRING".into(),
        "bytes" => "BYTE_ARRAY".into(),
        kind => kind.to_uppercase(),
    }
}

//! `record:` functions, and `coalesce`.

use pipeline_data::{Column, Fault, FieldPath, Value};

use super::{Call, Dependency, Function, FunctionBody, ParameterKind, any};

const PATH: (&str, ParameterKind) = ("path", ParameterKind::Path);

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new("record:value", &[PATH], "The field's value. A column that a CSV file or a table lacks stops the run, unless the path ends in `?`. Any other missing field is null.", |call| {
        // A constant path is compiled to a `Node::Field`, so the path here is computed, or is the whole record.
        let value = read(call)?;
        if let (None, Some(path)) = (&value, call.path(0)?) {
            call.context.note_if_missing(path, true);
        }
        Ok(value.unwrap_or_default())
    })
    .needs(Dependency::Record),
    Function::new(
        "record:valueOrDefault",
        &[PATH, any("default")],
        "The field's value, or `default` if it is missing or null.",
        |call| Ok(read(call)?.filter(|value| !value.is_null()).unwrap_or_else(|| call.value(1).clone())),
    )
    .needs(Dependency::Record),
    Function::new("record:exists", &[PATH], "Whether the record has the field, even as a null.", |call| {
        Ok(find(call, call.path(0)?.as_ref(), Access::Metadata).is_some().into())
    })
    .needs(Dependency::Record),
    Function::new(
        "record:type",
        &[PATH],
        "The field's type, such as `STRING`; null if it is missing.",
        |call| {
            Ok(find(call, call.path(0)?.as_ref(), Access::Metadata).map(|value| type_constant(&value)).into())
        },
    )
    .needs(Dependency::Record),
    Function::new(
        "record:attribute",
        &[any("name")],
        "A header attribute, such as `file`; or null.",
        |call| Ok(attribute(call, &call.text(0))),
    )
    .needs(Dependency::Record),
    Function::new(
        "record:attributeOrDefault",
        &[any("name"), any("default")],
        "A header attribute, or `default` as text.",
        |call| match attribute(call, &call.text(0)) {
            Value::Null => Ok(call.text(1).into()),
            value => Ok(value),
        },
    )
    .needs(Dependency::Record),
    Function::new("record:id", &[], "Where the record came from, as `file::line`.", |call| {
        Ok(call.context.records.map(|records| records.id(call.row)).into())
    })
    .needs(Dependency::Record),
    Function::new("record:eventType", &[], "The attribute `sdc.event.type`.", |call| {
        Ok(attribute(call, "sdc.event.type"))
    })
    .needs(Dependency::Record),
    Function::new("record:eventVersion", &[], "The attribute `sdc.event.version`.", |call| {
        Ok(attribute(call, "sdc.event.version"))
    })
    .needs(Dependency::Record),
    Function::new("record:eventCreation", &[], "The attribute `sdc.event.creation_timestamp`.", |call| {
        Ok(attribute(call, "sdc.event.creation_timestamp"))
    })
    .needs(Dependency::Record),
    Function {
        name: "coalesce",
        summary: "The first argument that isn't null.",
        parameters: &[any("value"), any("...")],
        needs: Dependency::Nothing,
        body: FunctionBody::Coalesce,
    },
];

fn read<'a>(call: &Call<'_, 'a>) -> Result<Option<Value<'a>>, Fault> {
    Ok(find(call, call.path(0)?.as_ref(), Access::Value))
}

/// How much a function's result reveals about a field that it looks up.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    /// The result depends on the value, and so inherits the field's sensitive tag.
    Value,
    /// The result tells only whether the field exists, or its type.
    Metadata,
}

/// The value at `path`, or the whole record as a map if there is no path. `None` if the record lacks the field.
pub(super) fn find<'a>(call: &Call<'_, 'a>, path: Option<&FieldPath>, access: Access) -> Option<Value<'a>> {
    let columns = call.context.records.map_or(&[][..], |records| records.columns());
    let value = |column: &'a Column| {
        if access == Access::Value {
            call.context.inherit(column.tag.as_ref());
        }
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

/// The type's name in the language. A null is always `STRING`, so that the result does not depend on the batch's other
/// rows.
pub(super) fn type_constant(value: &Value<'_>) -> String {
    match value.kind() {
        "null" => "STRING".into(),
        "bytes" => "BYTE_ARRAY".into(),
        kind => kind.to_uppercase(),
    }
}

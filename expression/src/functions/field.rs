//! `f:` functions, which describe the current field where a stage applies one expression to many fields.

use pipeline_data::{Column, Fault, FieldPath, Value};

use super::{
    Call, CallResult, Dependency, Function, any,
    record::{Access, find, type_constant},
};

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new("f:value", &[], "The visited field's value.", |call| {
        let (column, _) = visited(call)?;
        call.context.inherit(column.tag.as_ref());
        Ok(column.cells().get(call.row))
    })
    .needs(Dependency::Record),
    Function::new("f:type", &[], "Its type, such as `STRING`.", |call| {
        Ok(type_constant(&visited(call)?.0.cells().get(call.row)).into())
    })
    .needs(Dependency::Record),
    Function::new("f:name", &[], "Its name, or that of the list that holds it.", |call| {
        Ok(visited(call)?.1.last_name().to_owned().into())
    })
    .needs(Dependency::Record),
    Function::new("f:path", &[], "Its path, such as `/items[0]/price`.", |call| {
        Ok(visited(call)?.1.to_absolute().into())
    })
    .needs(Dependency::Record),
    Function::new("f:index", &[], "Its position in a list, or -1.", |call| {
        Ok(Value::Integer(visited(call)?.1.last_index().map_or(-1, |index| index as i32)))
    })
    .needs(Dependency::Record),
    Function::new("f:parentPath", &[], "The path of what holds it.", |call| {
        Ok(visited(call)?.1.parent().map_or_else(|| "/".to_owned(), |parent| parent.to_absolute()).into())
    })
    .needs(Dependency::Record),
    Function::new("f:parent", &[], "The record, map or list that holds it.", |call| {
        Ok(find(call, visited(call)?.1.parent().as_ref(), Access::Value).unwrap_or_default())
    })
    .needs(Dependency::Record),
    Function::new(
        "f:hasSiblingWithName",
        &[any("name")],
        "Whether that also holds a field of this name.",
        |call| Ok(sibling(call, Access::Metadata)?.is_some().into()),
    )
    .needs(Dependency::Record),
    Function::new("f:getSiblingWithName", &[any("name")], "That field's value, or null.", sibling_value)
        .needs(Dependency::Record),
    Function::new(
        "f:hasSiblingWithValue",
        &[any("name"), any("value")],
        "Whether that field has this value and type.",
        |call| Ok((sibling(call, Access::Value)?.as_ref() == Some(call.value(1))).into()),
    )
    .needs(Dependency::Record),
];

fn visited<'a>(call: &Call<'_, 'a>) -> Result<(&'a Column, &'a FieldPath), Fault> {
    let visited = call.context.records.and_then(|records| records.visited(call.row));
    visited.ok_or_else(|| {
        Fault::expression("`f:` functions work only where an expression is applied to a list of fields")
    })
}

fn sibling<'a>(call: &Call<'_, 'a>, access: Access) -> Result<Option<Value<'a>>, Fault> {
    let name = call.text(0);
    let path =
        visited(call)?.1.parent().map_or_else(|| FieldPath::named(&name), |parent| parent.with_key(&name));
    Ok(find(call, Some(&path), access))
}

fn sibling_value<'a>(call: &Call<'_, 'a>) -> CallResult<'a> {
    Ok(sibling(call, Access::Value)?.unwrap_or_default())
}

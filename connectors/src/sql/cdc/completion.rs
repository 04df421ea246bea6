//! Fetches from the table what a change lacks in the log: generated columns, and large values that have not changed.
//!
//! The table may be ahead of the log. That does no harm to a replica, since the change that is yet to come is completed
//! in its turn.

use pipeline_data::Value;

use crate::sql::{
    core::{Database, SqlResult, owned},
    read::Projection,
};

/// How many rows one query fetches.
pub(super) const MAX_ROWS: usize = 100;

/// For each row, which has the projection's columns and a whole key, the table's present row with that key.
pub(super) fn fetch(
    database: &mut dyn Database,
    projection: &Projection,
    key: &[usize],
    rows: &[&[Option<Value<'static>>]],
) -> SqlResult<Vec<Option<Vec<Value<'static>>>>> {
    let (mut parameters, mut branches) = (Vec::new(), Vec::new());
    for (number, row) in rows.iter().enumerate() {
        let equal = |index: &usize| {
            let column = &projection.columns[*index];
            parameters.push(column.to_bind(row[*index].clone().unwrap_or_default()));
            let value = database.dialect().comparand_for(database.placeholder(parameters.len()), column);
            format!("{} = {value}", database.quote(&column.name))
        };
        let condition = key.iter().map(equal).collect::<Vec<_>>().join(" AND ");
        branches
            .push(format!("SELECT {}, {number} FROM {} WHERE {condition}", projection.list, projection.from));
    }
    let mut found = vec![None; rows.len()];
    database.query(&branches.join(" UNION ALL "), &parameters, &mut |row| {
        if let Some((number, values)) = row.split_last()
            && let Ok(number) = number.borrowed().into_text().parse::<usize>()
        {
            found[number] = Some(owned(values));
        }
        true
    })?;
    Ok(found)
}

/// Whether the table's row has all the values that the log gives, so that no later change is evident.
pub(super) fn is_same_version(logged: &[Option<Value<'static>>], present: &[Value<'static>]) -> bool {
    let encoded = |value: &Value<'_>| value.borrowed().into_text().into_owned();
    logged
        .iter()
        .zip(present)
        .all(|(logged, present)| logged.as_ref().is_none_or(|it| encoded(it) == encoded(present)))
}

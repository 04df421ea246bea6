//! Turns `pg_dump`'s entries into the objects of a copy.

use std::collections::HashMap;

use pipeline_table::schema::TableName;

use super::{KEY, archive::Entry, pg_dump};
use crate::sql::core::{
    Database, NativeSchema, ObjectKind, SchemaObject, Server, SqlResult, calls_out, double_quoted,
    plain_literal,
};

/// For each of the users' objects: its address, its key, and the table that it is or belongs to.
const ADDRESSES: &str = "
    SELECT o.classid::text, o.objid::text, {key}, n.nspname, t.relname FROM {objects} o
    CROSS JOIN pg_identify_object_as_address(o.classid, o.objid, 0) a
    CROSS JOIN LATERAL (SELECT CASE o.classid
        WHEN 'pg_class'::regclass THEN coalesce((SELECT indrelid FROM pg_index WHERE indexrelid = o.objid),
            (SELECT refobjid FROM pg_depend d JOIN pg_sequence ON seqrelid = d.objid WHERE d.classid = o.classid
                AND d.objid = o.objid AND refclassid = o.classid AND deptype IN ('a', 'i') LIMIT 1), o.objid)
        WHEN 'pg_constraint'::regclass THEN (SELECT conrelid FROM pg_constraint WHERE oid = o.objid)
        WHEN 'pg_trigger'::regclass THEN (SELECT tgrelid FROM pg_trigger WHERE oid = o.objid)
        WHEN 'pg_rewrite'::regclass THEN (SELECT ev_class FROM pg_rewrite WHERE oid = o.objid)
        WHEN 'pg_attrdef'::regclass THEN (SELECT adrelid FROM pg_attrdef WHERE oid = o.objid)
        WHEN 'pg_policy'::regclass THEN (SELECT polrelid FROM pg_policy WHERE oid = o.objid)
        WHEN 'pg_statistic_ext'::regclass THEN (SELECT stxrelid FROM pg_statistic_ext WHERE oid = o.objid) END) r (id)
    LEFT JOIN pg_class t ON t.oid = coalesce(pg_partition_root(r.id), r.id) AND t.relkind IN ('r', 'p')
    LEFT JOIN pg_namespace n ON n.oid = t.relnamespace";

/// Every object that was made after the cluster was, and the schemas.
pub(super) const OBJECTS: &str = "(SELECT classid, objid FROM pg_depend WHERE objid >= 16384
    UNION SELECT 'pg_namespace'::regclass::oid, oid FROM pg_namespace
    UNION SELECT 'pg_extension'::regclass::oid, oid FROM pg_extension)";

const UNREADABLE: &str = "
    SELECT nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p') AND c.oid >= 16384 AND relpersistence <> 't'
        AND NOT (has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT'))";

/// By address, the statement that gives a sequence its position, or a materialized view its rows.
const CONTENTS: &str = "
    SELECT c.oid::text, nspname, relname, CASE WHEN relkind = 'S' THEN pg_sequence_last_value(c.oid)::text END
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE relpersistence <> 't'
        AND CASE relkind WHEN 'm' THEN relispopulated WHEN 'S' THEN has_sequence_privilege(c.oid, 'SELECT, USAGE') END";

/// The tables in which extensions keep their users' rows, each with the condition that picks those rows.
const EXTENSION_TABLES: &str = "
    SELECT c.oid::regclass::text, condition FROM pg_extension, unnest(extconfig, extcondition) own (id, condition), pg_class c
    WHERE c.oid = id AND relkind = 'r' AND has_schema_privilege(relnamespace, 'USAGE') AND has_table_privilege(id, 'SELECT')";

const RELATIONS: &str = "1259";

/// `None` for an entry that is about the dump or the whole database.
fn kind_of(entry: &Entry) -> Option<ObjectKind> {
    Some(match entry.kind.as_str() {
        "ENCODING" | "STDSTRINGS" | "SEARCHPATH" | "DATABASE" | "DATABASE PROPERTIES" => return None,
        "COMMENT" | "SECURITY LABEL" | "ACL" if entry.name.starts_with("DATABASE ") => return None,
        "ACL" | "DEFAULT ACL" => return None,
        "TABLE" => ObjectKind::Table,
        "INDEX" | "CONSTRAINT" => ObjectKind::Index,
        "FK CONSTRAINT" => ObjectKind::ForeignKey,
        "TRIGGER" => ObjectKind::Trigger,
        "RULE" if entry.create.starts_with("CREATE RULE") => ObjectKind::Trigger,
        "VIEW" | "MATERIALIZED VIEW" => ObjectKind::View,
        "FUNCTION" | "PROCEDURE" | "AGGREGATE" => ObjectKind::Routine,
        "COMMENT" => ObjectKind::Comment,
        _ => ObjectKind::Other,
    })
}

fn reason_to_leave_out(entry: &Entry) -> Option<&'static str> {
    match entry.kind.as_str() {
        "USER MAPPING" | "SUBSCRIPTION" => Some("it holds a credential"),
        "SERVER" | "FOREIGN TABLE" => Some("it would call another system"),
        "EVENT TRIGGER" => Some("it would fire on the copy's own statements"),
        "SECURITY LABEL" => Some("it belongs to the source's server"),
        kind if kind.starts_with("PUBLICATION") => Some("it belongs to the source's replication"),
        "TABLE" | "EXTENSION" => None,
        _ => calls_out(&entry.create),
    }
}

fn object_of(entry: &Entry, kind: ObjectKind, known: Option<&(String, Option<TableName>)>) -> SchemaObject {
    // The query of a view that is made in two steps is not an object of its own.
    let is_second_step = entry.kind == "RULE" && kind == ObjectKind::Other;
    let (key, table) =
        known.filter(|_| !is_second_step && entry.kind != "SHELL TYPE").cloned().unwrap_or_default();
    let name = entry.name.strip_prefix(&entry.kind).unwrap_or(&entry.name).trim_start();
    let label = if key.is_empty() { format!("{} {name}", entry.kind.to_lowercase()) } else { key.clone() };
    let method = match entry.access_method.as_str() {
        "" => String::new(),
        method => format!("SET LOCAL default_table_access_method = {};", double_quoted(method)),
    };
    // A schema is never dropped, since it has our ledger, and may have the target's own objects.
    let is_schema = entry.kind == "SCHEMA";
    // A partition or a sequence may have gone with its table.
    let drop = regex::regex!("^DROP (TABLE|SEQUENCE) ").replace(&entry.drop, "${0}IF EXISTS ");
    let replace = entry
        .create
        .strip_prefix("CREATE")
        .filter(|_| matches!(entry.kind.as_str(), "VIEW" | "FUNCTION" | "PROCEDURE"));
    SchemaObject {
        key,
        label,
        kind,
        table,
        schema: Some(if is_schema { &entry.name } else { &entry.schema })
            .filter(|name| !name.is_empty())
            .cloned(),
        is_after_rows: entry.is_post_data,
        // An extension may need a superuser, and a policy may name a role that the target lacks.
        is_optional: matches!(
            entry.kind.as_str(),
            "EXTENSION" | "POLICY" | "FOREIGN DATA WRAPPER" | "COMMENT"
        ),
        left_out: reason_to_leave_out(entry),
        create: vec![format!("{method}{}", entry.create)],
        drop: Vec::from_iter(Some(drop.into_owned()).filter(|drop| !drop.is_empty() && !is_schema)),
        replace: Vec::from_iter(replace.map(|rest| format!("CREATE OR REPLACE{rest}"))),
        needs: Vec::new(),
    }
}

pub(super) fn objects(database: &mut dyn Database, server: &Server) -> SqlResult<NativeSchema> {
    let version = database.number("SELECT current_setting('server_version_num')::int / 10000", &[])?;
    let qualified = |schema: &str, name: &str| format!("{}.{}", double_quoted(schema), double_quoted(name));
    let unreadable: Vec<String> =
        database.texts(UNREADABLE, &[])?.iter().map(|[schema, table]| qualified(schema, table)).collect();
    let entries = pg_dump::dump(server, version, &unreadable)?;

    let addresses =
        database.texts::<5>(&ADDRESSES.replace("{key}", KEY).replace("{objects}", OBJECTS), &[])?;
    let known: HashMap<[String; 2], _> = addresses
        .into_iter()
        .map(|[class, id, key, schema, table]| {
            ([class, id], (key, (!table.is_empty()).then(|| TableName::listed(schema, table))))
        })
        .collect();
    let kept: Vec<(&Entry, ObjectKind)> =
        entries.iter().filter_map(|entry| Some((entry, kind_of(entry)?))).collect();
    let index_of: HashMap<i64, usize> =
        kept.iter().enumerate().map(|(index, (entry, _))| (entry.id, index)).collect();
    let mut objects: Vec<SchemaObject> = Vec::new();
    for (entry, kind) in &kept {
        let mut object = object_of(entry, *kind, known.get(&entry.address));
        let earlier = entry.needs.iter().filter_map(|id| index_of.get(id).copied());
        object.needs = earlier.filter(|need| *need < objects.len()).collect();
        if object.key.is_empty() && entry.kind != "RULE" {
            object.table = object.needs.iter().find_map(|need| objects[*need].table.clone());
        }
        // The first step of a view that is made in two has no query.
        if entry.kind == "RULE" && object.key.is_empty() {
            object.needs.iter().for_each(|need| objects[*need].replace.clear());
        }
        objects.push(object);
    }

    let contents = database.texts::<4>(CONTENTS, &[])?;
    let contents: HashMap<&str, _> = contents.iter().map(|[id, rest @ ..]| (id.as_str(), rest)).collect();
    for (index, (entry, _)) in kept.iter().enumerate().filter(|(_, (entry, _))| entry.address[0] == RELATIONS)
    {
        let Some([schema, name, position]) = contents.get(entry.address[1].as_str()) else { continue };
        let name = qualified(schema, name);
        let statement = match (entry.kind.as_str(), position.parse::<i64>()) {
            ("SEQUENCE", Ok(position)) => format!("SELECT setval({}, {position})", plain_literal(&name)),
            ("SEQUENCE", Err(_)) => continue,
            _ => format!("REFRESH MATERIALIZED VIEW {name}"),
        };
        objects.push(SchemaObject::completing(&objects, index, ObjectKind::Content, vec![statement]));
    }

    let mut left_out = Vec::new();
    if entries.iter().any(|entry| entry.kind.ends_with("ACL") && entry.name != "SCHEMA public") {
        left_out.push(("owners and grants".to_owned(), "roles belong to the source's server"));
    }
    for [table, condition] in database.texts(EXTENSION_TABLES, &[])? {
        if database.has_rows(&format!("{table} {condition}"))? {
            left_out.push((format!("the rows of {table}"), "the table is an extension's"));
        }
    }
    let has_large_objects = database.has_rows("pg_largeobject_metadata")?;
    left_out.extend(has_large_objects.then(|| ("large objects".to_owned(), "no mask could reach them")));
    Ok(NativeSchema { objects, left_out })
}

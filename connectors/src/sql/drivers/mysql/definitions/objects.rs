//! The objects of a MySQL database, by its own `SHOW CREATE`.

use std::collections::HashSet;

use pipeline_api::RunError;
use pipeline_data::folded;
use pipeline_table::schema::TableName;
use regex::{Captures, regex};

use super::{INVENTORY, create_table, literal};
use crate::sql::core::{
    Database, ForeignKeys, NativeSchema, ObjectKind, SchemaObject, SqlResult, calls_out, if_answered, list,
};

const HIDDEN: &str = "the source's user may not see its definition";

/// The tables whose numbered column does not lead the primary key, and so needs another index.
const NUMBERED_APART: &str = "
    SELECT table_name FROM information_schema.columns WHERE table_schema = database() AND extra LIKE '%auto_increment%'
        AND (table_name, column_name) NOT IN (SELECT table_name, column_name FROM information_schema.statistics
            WHERE table_schema = database() AND index_name = 'PRIMARY' AND seq_in_index = 1)";

/// Makes a definition refer to the target where it names the source's database. If both are on one server, a view would
/// otherwise show the real rows, and a trigger would change them.
struct Relocation {
    source: String,
    /// Quoted.
    target: String,
    /// The names of the source's objects, and of the server's other databases, in lower case.
    own: HashSet<String>,
    others: HashSet<String>,
}

impl Relocation {
    /// The definition without its definer, and whether it names another database.
    fn apply(&self, definition: &str) -> (String, bool) {
        let definition = without_definer(definition);
        let mut names_another = false;
        let qualified = regex!(r#"(`[^`]+`|"[^"]+"|[\w$]+)\s*\.\s*(`[^`]+`|"[^"]+"|[\w$]+)"#);
        let moved = qualified.replace_all(&definition, |found: &Captures<'_>| {
            let [first, second] = [1, 2].map(|part| folded(found[part].trim_matches(['`', '"'])));
            if first == folded(&self.source) && self.own.contains(&second) {
                return format!("{}.{}", self.target, &found[2]);
            }
            names_another |= self.others.contains(&first) && !self.own.contains(&first);
            found[0].to_owned()
        });
        (moved.into_owned(), names_another)
    }
}

pub(super) fn without_definer(definition: &str) -> String {
    let definer = regex!(r#"^(CREATE(?: ALGORITHM=\w+)?) DEFINER=(?:(?:`[^`]*`|"[^"]*")@?)+"#);
    definer.replace(definition, "$1").into_owned()
}

/// The statements that make a trigger or a routine under the mode, the character set and the collation in which it was written.
pub(super) fn in_own_mode([mode, character_set, collation]: [&str; 3], create: String) -> Vec<String> {
    // We send UTF-8, which other character sets agree with only in ASCII.
    let character_set = if create.is_ascii() { character_set } else { "utf8mb4" };
    vec![
        format!(
            "SET @pipeline_mode = @@sql_mode, sql_mode = {}, character_set_client = {}, collation_connection = {}",
            literal(mode),
            literal(character_set),
            literal(collation)
        ),
        create,
        "SET sql_mode = @pipeline_mode, NAMES utf8mb4".into(),
    ]
}

/// A row of `SHOW CREATE`, which is empty if the user may not see it.
pub(super) fn show_create(database: &mut dyn Database, noun: &str, name: &str) -> SqlResult<[String; 5]> {
    let show = format!("SHOW CREATE {noun} {}", database.quote(name));
    Ok(if_answered(database.texts(&show, &[]))?.pop().unwrap_or_default())
}

struct Reader<'a> {
    database: &'a mut dyn Database,
    relocation: Relocation,
    schema: NativeSchema,
}

impl Reader<'_> {
    fn table_name(&self, table: &str) -> Option<TableName> {
        Some(TableName::listed(self.relocation.source.clone(), table.into()))
    }

    fn index_of(&self, key: &str) -> Option<usize> {
        self.schema.objects.iter().position(|object| object.key == key)
    }

    fn complete(&mut self, index: usize, kind: ObjectKind, statement: String) {
        let object = SchemaObject::completing(&self.schema.objects, index, kind, vec![statement]);
        self.schema.objects.push(object);
    }

    fn add_sequence(&mut self, name: &str) -> SqlResult<()> {
        let ([_, create, ..], quoted) =
            (show_create(self.database, "SEQUENCE", name)?, self.database.quote(name));
        let drop = format!("DROP SEQUENCE {quoted}");
        self.schema.objects.push(SchemaObject::new(
            format!("sequence {name}"),
            ObjectKind::Other,
            create,
            drop,
        ));
        let next = self.database.number(&format!("SELECT next_not_cached_value FROM {quoted}"), &[])?;
        self.complete(
            self.schema.objects.len() - 1,
            ObjectKind::Content,
            format!("DO setval({quoted}, {next}, 0)"),
        );
        Ok(())
    }

    /// Returns the table's foreign keys, which are added once every table is known.
    fn add_table(&mut self, name: &str, keeps_indexes: bool) -> SqlResult<Vec<(String, String)>> {
        let ([_, definition, ..], quoted) =
            (show_create(self.database, "TABLE", name)?, self.database.quote(name));
        if definition.is_empty() {
            return Ok(Vec::new());
        }
        let split = create_table::split(&self.relocation.apply(&definition).0, keeps_indexes);
        if split.was_remote {
            self.schema.left_out.push((format!("the engine of {name}"), "it would call another system"));
        }
        if split.create.contains("WITH SYSTEM VERSIONING") {
            self.schema.left_out.push((format!("the history of {name}"), "only the current rows are read"));
        }
        let sequences = regex!(r"nextval\((?:`[^`]+`\.)?`([^`]+)`\)").captures_iter(&split.create);
        let needs = sequences.filter_map(|found| self.index_of(&format!("sequence {}", &found[1]))).collect();
        let index = self.schema.objects.len();
        self.schema.objects.push(SchemaObject {
            table: self.table_name(name),
            needs,
            ..SchemaObject::new(
                format!("table {name}"),
                ObjectKind::Table,
                split.create,
                format!("DROP TABLE {quoted}"),
            )
        });
        // The server builds only one full-text index in a statement.
        for group in split.indexes.chunk_by(|_, next| !next.starts_with("FULLTEXT")) {
            self.complete(
                index,
                ObjectKind::Index,
                format!("ALTER TABLE {quoted} {}", list(group, |item| format!("ADD {item}"))),
            );
        }
        if let Some(next) = split.next_number {
            self.complete(
                index,
                ObjectKind::Content,
                format!("ALTER TABLE {quoted} AUTO_INCREMENT = {next}"),
            );
        }
        Ok(split.foreign_keys)
    }

    fn add_foreign_key(&mut self, table: &str, name: &str, item: &str) {
        let parent = regex!(r"\) REFERENCES `((?:[^`]|``)*)` \(")
            .captures(item)
            .map(|found| found[1].replace("``", "`"));
        let ends = [Some(table), parent.as_deref()];
        let needs: Vec<usize> =
            ends.iter().flatten().filter_map(|end| self.index_of(&format!("table {end}"))).collect();
        let alter = format!("ALTER TABLE {}", self.database.quote(table));
        let (create, drop) = (
            format!("{alter} ADD {item}"),
            format!("{alter} DROP FOREIGN KEY {}", self.database.quote(name)),
        );
        self.schema.objects.push(SchemaObject {
            table: self.table_name(table),
            is_after_rows: true,
            left_out: (needs.len() < 2).then_some("it refers to a table that the database lacks"),
            needs,
            ..SchemaObject::new(format!("foreign key {table}.{name}"), ObjectKind::ForeignKey, create, drop)
        });
    }

    /// A view, a routine or a trigger. `table` is a trigger's.
    fn program(&mut self, noun: &str, name: &str, table: &str) -> SqlResult<SchemaObject> {
        let [_, second, third, fourth, fifth] = show_create(self.database, noun, name)?;
        let (kind, definition, session): (_, _, [&str; 3]) = match noun {
            "view" => (ObjectKind::View, &second, ["", &third, &fourth]),
            "trigger" => (ObjectKind::Trigger, &third, [&second, &fourth, &fifth]),
            _ => (ObjectKind::Routine, &third, [&second, &fourth, &fifth]),
        };
        let (create, names_another) = self.relocation.apply(definition);
        let left_out = if definition.is_empty() { Some(HIDDEN) } else { calls_out(&create) };
        let drop = format!("DROP {noun} {}", self.database.quote(name));
        let sources = regex!(r"(?:from|join) \(*(?:`[^`]+`\.)?`([^`]+)`").captures_iter(&create);
        let sources: Vec<String> =
            sources.filter(|_| kind == ObjectKind::View).map(|found| found[1].to_owned()).collect();
        let keys = sources
            .iter()
            .map(String::as_str)
            .chain([table])
            .flat_map(|name| [format!("table {name}"), format!("view {name}")]);
        Ok(SchemaObject {
            table: self.table_name(table).filter(|_| kind == ObjectKind::Trigger),
            is_after_rows: true,
            // A view may have outlived a table or a column of the source, and can then not be made again.
            is_optional: kind == ObjectKind::View,
            left_out: left_out.or(names_another.then_some("it names another database")),
            needs: keys.filter_map(|key| self.index_of(&key)).collect(),
            replace: match kind {
                ObjectKind::View => in_own_mode(session, create.replacen("CREATE", "CREATE OR REPLACE", 1)),
                ObjectKind::Routine => [vec![drop.clone()], in_own_mode(session, create.clone())].concat(),
                _ => Vec::new(),
            },
            create: in_own_mode(session, create),
            ..SchemaObject::new(format!("{noun} {name}"), kind, String::new(), drop)
        })
    }

    /// Adds each view after the views that it selects from.
    fn add_views(&mut self, names: &[&str]) -> SqlResult<()> {
        let mut waiting = Vec::new();
        for name in names {
            waiting.push((*name, show_create(self.database, "view", name)?[1].clone()));
        }
        while !waiting.is_empty() {
            let selects_from = |text: &str, name: &str| {
                ["from ", "join ", "(", "`."].iter().any(|before| text.contains(&format!("{before}`{name}`")))
            };
            let is_ready = |(own, text): &(&str, String)| {
                waiting.iter().all(|(other, _)| other == own || !selects_from(text, other))
            };
            let (name, _) = waiting.remove(waiting.iter().position(is_ready).unwrap_or(0));
            let view = self.program("view", name, "")?;
            self.schema.objects.push(view);
        }
        Ok(())
    }
}

pub(super) fn objects(
    database: &mut dyn Database,
    source: String,
    target: Option<&str>,
) -> SqlResult<NativeSchema> {
    let target = target.ok_or_else(|| RunError::new("the target's URL names no database"))?;
    let listed = database.texts::<3>(INVENTORY, &[])?;
    let databases = database.texts(
        "SELECT schema_name FROM information_schema.schemata
         WHERE schema_name NOT IN (database(), 'information_schema', 'performance_schema', 'sys', 'mysql')",
        &[],
    )?;
    let relocation = Relocation {
        target: database.quote(target),
        own: listed.iter().map(|[_, name, _]| folded(name)).collect(),
        others: databases.iter().map(|[name]| folded(name)).collect(),
        source,
    };
    let mut needs_indexes: HashSet<String> =
        database.texts(NUMBERED_APART, &[])?.into_iter().map(|[name]| name).collect();
    for key in ForeignKeys::around(database, [&TableName::default()])?.0 {
        let primary_key =
            database.describe_table(&key.parent)?.map(|parent| parent.primary_key).unwrap_or_default();
        if !key.columns.iter().map(|[_, column]| column).eq(&primary_key) {
            needs_indexes.insert(key.parent.table);
        }
    }
    let grants = if_answered(database.texts::<1>("SHOW GRANTS", &[]))?;
    let has_any =
        |rights: &[&str]| grants.iter().any(|[grant]| rights.iter().any(|right| grant.contains(right)));
    let reads_catalogue =
        grants.iter().any(|[grant]| regex!(r"SELECT.* ON (\*\.\*|`mysql`\.)").is_match(grant));
    let sees_triggers = has_any(&["ALL PRIVILEGES", "TRIGGER"]);
    let sees_routines = reads_catalogue || has_any(&["ALL PRIVILEGES", "ROUTINE", "EXECUTE"]);

    let of = |noun: &'static str| listed.iter().filter(move |[kind, ..]| kind == noun);
    let mut reader = Reader { database, relocation, schema: NativeSchema::default() };
    of("sequence").try_for_each(|[_, name, _]| reader.add_sequence(name))?;
    let mut foreign_keys = Vec::new();
    for [_, name, _] in of("table") {
        foreign_keys.push((name, reader.add_table(name, needs_indexes.contains(name))?));
    }
    for (table, keys) in foreign_keys {
        keys.iter().for_each(|(name, item)| reader.add_foreign_key(table, name, item));
    }
    for [noun, name, table] in of("function").chain(of("procedure")).chain(of("trigger")) {
        let object = reader.program(noun, name, table)?;
        reader.schema.objects.push(object);
    }
    reader.add_views(&of("view").map(|[_, name, _]| name.as_str()).collect::<Vec<_>>())?;

    let mut schema = reader.schema;
    schema
        .left_out
        .extend(of("event").map(|[_, name, _]| (format!("event {name}"), "it would run by itself")));
    let hidden = [
        (sees_triggers, "any triggers", "the source's user lacks the privilege TRIGGER"),
        (
            sees_routines,
            "any routines",
            "the source's user lacks SHOW_ROUTINE, or in MariaDB SELECT on mysql.proc",
        ),
    ];
    schema.left_out.extend(
        hidden.into_iter().filter(|(is_seen, ..)| !is_seen).map(|(_, what, reason)| (what.into(), reason)),
    );
    Ok(schema)
}

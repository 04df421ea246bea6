//! Adds fields to records from the rows that they match in a database or a file.

mod cache;
mod memory;
mod processor;
mod valid_at;

use indexmap::IndexMap;
use pipeline_api::{Builder, ConnectionRef, OneOrMany, Role, Stage, StageSettings, Verbatim, selects_input};
use pipeline_data::{FieldPath, Value, same_name};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value as Json;

use self::{
    cache::Cache,
    memory::{FileSetting, MemoryFinder},
    valid_at::ValidAtSettings,
};
pub(crate) use self::{
    cache::CacheSettings,
    processor::{Lookup, OnMissing, OnMultiple},
};
use crate::{
    finder::{Finder, Request},
    sql::SqlFinder,
    tagging::sensitive::Sensitive,
};

/// Finds the rows that each record matches in a table, a query or a file, asking once for a whole batch.
/// It cannot see the rows that this run has yet to deliver. A null key matches nothing.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LookupSettings {
    /// A name under `connections`, or a URL.
    connection: Option<ConnectionRef>,
    /// Instead of `connection`: a path, or a path with settings for reading it. It is held in memory, and keys are
    /// compared as text.
    #[schemars(transform = selects_input)]
    file: Option<FileSetting>,
    /// `table` or `schema.table`. One that this pipeline is about to create counts as empty.
    #[schemars(transform = selects_input)]
    table: Option<String>,
    /// A query, instead of `table`. Without `match` it picks the rows itself, as in
    /// `WHERE id = '${record:value('/id')}'`; such values are bound, never pasted.
    #[schemars(transform = selects_input)]
    query: Option<Verbatim>,
    /// Column → the field that it must equal.
    #[serde(default, rename = "match")]
    matches: IndexMap<String, String>,
    /// For a dimension with history: of the rows that `match` finds, only the version that held at the record's time
    /// matches.
    valid_at: Option<ValidAtSettings>,
    /// Field → the column to set it from. With neither this nor `found`, every other column is fetched.
    #[serde(default)]
    fetch: IndexMap<String, String>,
    /// The default member: a field of `fetch` → its value in a record that matches no row, such as -1.
    #[serde(default)]
    default: IndexMap<String, Json>,
    /// A field to set to true or false.
    found: Option<String>,
    /// The fetched columns that hold personal data.
    #[serde(default)]
    sensitive: OneOrMany<String>,
    /// What becomes of a record that matches no row. The default is `keep`.
    #[serde(default)]
    on_missing: OnMissing,
    /// What becomes of one that matches several, if anything is fetched. The default is `error`.
    #[serde(default)]
    on_multiple: OnMultiple,
    /// Remembers answers, misses included, instead of asking again.
    cache: Option<CacheSettings>,
}

/// Where a lookup's rows come from. Each source has its own settings.
enum LookupSource {
    Database { connection: ConnectionRef, table: Option<String>, query: Option<Verbatim> },
    File(FileSetting),
}

impl LookupSource {
    /// Takes the settings of the one source that is named. `None` if there are settings of several sources, or of none.
    fn take_from(settings: &mut LookupSettings) -> Option<Self> {
        let database = settings.connection.take().map(|connection| Self::Database {
            connection,
            table: settings.table.take(),
            query: settings.query.take(),
        });
        let file = settings.file.take().map(Self::File);
        let mut named = [database, file].into_iter().flatten();
        let source = named.next()?;
        let has_others = named.next().is_some() || settings.table.is_some() || settings.query.is_some();
        (!has_others).then_some(source)
    }

    fn finder(self, request: Request, builder: &mut Builder<'_>) -> Option<Box<dyn Finder>> {
        match self {
            Self::Database { connection, table, query } => {
                let name =
                    table.as_deref().and_then(|name| name.rsplit('.').next()).unwrap_or(builder.stage_name());
                let given =
                    MemoryFinder::of_given_rows(builder.given().unwrap_or_default(), name, request.clone());
                // A test case reaches no server, but its settings are checked all the same.
                let search = SqlFinder::build(&connection, table, query, request, builder)?;
                Some(if builder.is_case() { Box::new(given) } else { Box::new(search) })
            }
            Self::File(file) => Some(Box::new(MemoryFinder::of_files(file, request, builder)?)),
        }
    }
}

impl LookupSettings {
    /// The default member's values, each under its field's name as `fetch` spells it.
    fn default_member(
        &self,
        fetch: &[(String, String)],
        builder: &mut Builder<'_>,
    ) -> Vec<(String, Value<'static>)> {
        if !self.default.is_empty() && self.on_missing != OnMissing::Keep {
            builder
                .report_error(&["default"], "no record would get the `default`; remove it, or `on_missing`");
        }
        let entry = |(name, value): (&String, &Json)| {
            let at = ["default", name];
            let name = builder.field_name(&at, name)?;
            match fetch.iter().find(|(field, _)| same_name(field, &name)) {
                Some((field, _)) => Some((field.clone(), Value::from_json(value.clone()))),
                None => builder.error(&at, format!("`{name}` is not one of the fields that `fetch` sets")),
            }
        };
        self.default.iter().filter_map(entry).collect()
    }
}

impl StageSettings for LookupSettings {
    const TYPE: &'static str = "lookup";
    const ROLE: Role = Role::Processor;
    const READS_OUTSIDE: bool = true;

    fn build(mut self, builder: &mut Builder<'_>) -> Option<Stage> {
        builder.may_change("cache");
        let source = LookupSource::take_from(&mut self);
        let sensitive = Sensitive::build(&self.sensitive, builder);
        let (columns, matches): (Vec<String>, Vec<FieldPath>) = self
            .matches
            .iter()
            .filter_map(|(column, field)| Some((column.clone(), builder.field(&["match", column], field)?)))
            .collect();
        let fetch: Vec<(String, String)> = self
            .fetch
            .iter()
            .filter_map(|(field, column)| {
                Some((builder.field_name(&["fetch", field], field)?, column.clone()))
            })
            .collect();
        let default_member = self.default_member(&fetch, builder);
        if self.valid_at.is_some() && self.on_multiple == OnMultiple::First {
            builder.report_error(
                &["on_multiple"],
                "`first` would guess between versions that overlap; remove it, or use `split`",
            );
        }
        let valid_at = self.valid_at.and_then(|settings| settings.build(builder));
        let found = self.found.and_then(|field| builder.field_name(&["found"], &field));
        let cache = self.cache.and_then(|settings| settings.build(builder));
        let asks_for_versions = valid_at.is_some() && matches!(source, Some(LookupSource::Database { .. }));
        let cache = cache.or_else(|| asks_for_versions.then(Cache::for_one_commit));
        let fetches_all = self.fetch.is_empty() && found.is_none();
        let max_matches = self.on_multiple.max_matches(fetches_all || !self.fetch.is_empty());
        let validity = valid_at.as_ref().map(|valid_at| valid_at.validity.clone());
        let max_rows = if validity.is_some() { usize::MAX } else { max_matches };
        let request = Request { matches: columns, fetch, fetches_all, sensitive, max_rows, validity };
        let Some(source) = source else {
            return builder.error(&[], "give either `connection` with a `table` or a `query`, or `file`");
        };
        Some(Stage::Processor(Box::new(Lookup {
            finder: source.finder(request, builder)?,
            matches,
            valid_at,
            max_matches,
            default_member,
            found,
            on_missing: self.on_missing,
            on_multiple: self.on_multiple,
            cache,
            step: usize::MAX,
        })))
    }
}

//! What a stage needs of its role and of its server, and how a dialect finds what is lacking.

use pipeline_api::{Prerequisite, Remedy, RunError};
use pipeline_table::schema::{TableName, TableSchema};

use super::{Database, ObjectKind, Query, SqlError, SqlResult};

/// A driver adds this to the message of a statement that was refused for the lack of a right.
pub(crate) const DENIED: &str = "; `pipeline validate --connect` lists the rights that a pipeline lacks";

pub(crate) const READ: &[&str] = &["SELECT"];
pub(crate) const READ_AND_WRITE: &[&str] = &["SELECT", "INSERT", "UPDATE", "DELETE"];

#[derive(Clone, Copy)]
pub(crate) enum Need<'a> {
    /// These privileges, by their names in SQL, on a table.
    Table(&'a TableName, &'a [&'static str]),
    /// The same on whatever tables the schema will have.
    AnyTable(Option<&'a str>, &'a [&'static str]),
    /// To see the table's rows whatever its policies say.
    AllRows(&'a TableName),
    /// To change the table's columns.
    Alter(&'a TableName),
    /// To make the table, and then to use it with these privileges.
    Create(&'a TableName, &'a [&'static str]),
    /// To make any table in the schema, with its indexes.
    CreateAny(Option<&'a str>),
    /// To make, change and drop any table of the database, and objects of these kinds.
    Rebuild(&'a [ObjectKind]),
    /// To see every foreign key of the schema's tables.
    ForeignKeys(Option<&'a str>),
    TemporaryTables,
    /// To see which transactions are open.
    OpenTransactions,
}

pub(crate) trait Rights {
    /// What would give the role all that it lacks of the need. It changes nothing.
    fn grants(&self, database: &mut dyn Database, need: Need<'_>) -> SqlResult<Vec<Remedy>>;
}

/// Gathers what a server lacks. With a dialect that has no [`Rights`], no need is ever unmet.
pub(crate) struct Checklist<'a> {
    pub database: &'a mut dyn Database,
    pub unmet: Vec<Prerequisite>,
}

impl Checklist<'_> {
    /// The stage fills in the server.
    pub(crate) fn add(&mut self, reason: impl Into<String>, remedy: Remedy) {
        self.unmet.push(Prerequisite {
            server: String::new(),
            reason: reason.into(),
            remedy,
            is_optional: false,
        });
    }

    /// `None` also for a table that the role may not describe. MySQL hides a table until it has been granted.
    pub(crate) fn describe(&mut self, table: &TableName) -> SqlResult<Option<TableSchema>> {
        match self.database.describe_table(table) {
            Err(SqlError::Failed(cause)) if cause.ends_with(DENIED) => Ok(None),
            described => described,
        }
    }

    pub(crate) fn need(&mut self, need: Need<'_>, reason: &str) -> SqlResult<()> {
        let Some(rights) = self.database.dialect().rights() else { return Ok(()) };
        for remedy in rights.grants(self.database, need)? {
            self.add(reason, remedy);
            self.unmet
                .last_mut()
                .into_iter()
                .for_each(|last| last.is_optional = matches!(need, Need::OpenTransactions));
        }
        Ok(())
    }

    /// `visible_only` says that the user accepts what a table's policies show.
    pub(crate) fn reads(&mut self, table: &TableName, visible_only: bool) -> SqlResult<()> {
        self.need(Need::Table(table, READ), &format!("it reads {table}"))?;
        if visible_only {
            Ok(())
        } else {
            self.need(Need::AllRows(table), &format!("row-level security may hide rows of {table}"))
        }
    }

    /// Asks to bypass row-level security, unless the table's policies give the role every row.
    pub(crate) fn need_all_rows(&mut self, table: &TableName, reason: &str) -> SqlResult<()> {
        if self.database.is_visible_only() || self.describe(table)?.is_none_or(|table| !table.may_hide_rows) {
            return Ok(());
        }
        self.need(Need::AllRows(table), &format!("{reason}, where row-level security may hide some"))
    }

    /// Only the server knows a query's tables, and it names just the first that is denied.
    pub(crate) fn runs(&mut self, query: &Query) -> SqlResult<()> {
        let dialect = self.database.dialect();
        let Some(values) = query.constants().filter(|_| dialect.rights().is_some()) else { return Ok(()) };
        let from = format!("{} q", dialect.derived_table(&query.render(self.database, 0)));
        match self.database.rows(&dialect.first_rows("1", &from, 0), &values) {
            Err(SqlError::Failed(ref cause)) if let Some(cause) = cause.strip_suffix(DENIED) => {
                self.add(
                    format!("its query is refused: {cause}"),
                    Remedy::Advice("grant SELECT on each table that the query reads".into()),
                );
                Ok(())
            }
            answer => answer.map(drop),
        }
    }

    /// Lists the error of a check that says what to do about it.
    pub(crate) fn note(&mut self, checked: SqlResult<()>) -> SqlResult<()> {
        match checked {
            Err(SqlError::Run(RunError { message, advice: Some(advice), .. })) => {
                self.add(message, Remedy::Advice(advice));
                Ok(())
            }
            other => other,
        }
    }

    /// For a run: fails with all that has been listed, if there is anything.
    pub(crate) fn into_result(self) -> SqlResult<()> {
        let remedy = |one: &Prerequisite| match &one.remedy {
            Remedy::Statement(sql) => format!("run {sql}"),
            Remedy::Advice(words) => words.clone(),
        };
        let reasons: Vec<_> = self.unmet.iter().map(|one| one.reason.as_str()).collect();
        let remedies: Vec<_> = self.unmet.iter().map(remedy).collect();
        if reasons.is_empty() {
            Ok(())
        } else {
            Err(RunError::new(reasons.join("; ")).advise(remedies.join("; ")).into())
        }
    }
}

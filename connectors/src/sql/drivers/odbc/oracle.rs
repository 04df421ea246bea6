//! Oracle 12.2 and later.

use std::f64::consts::LOG10_2;

use encoding_rs::Encoding;
use pipeline_data::Type;
use pipeline_table::{
    rows::Violation,
    schema::{ColumnSchema, Filling, TableName, TableSchema},
};

use super::{diagnostics::Diagnostic, staging_outside_transaction};
use crate::sql::core::{
    Database, Ddl, Dialect, DialectProperties, Dml, Introspect, OpenTransaction, Savepoint, Session,
    SqlError, SqlResult, StagingTable, Syntax, Watermarks, assignments,
};

pub(in crate::sql) struct Oracle;

pub(super) fn classify(diagnostic: &Diagnostic) -> Option<SqlError> {
    Some(match diagnostic.code {
        // 955 is a table that another session has just created.
        1 | 955 => diagnostic.refusal(Violation::Duplicate),
        1400 | 1407 => diagnostic.refusal(Violation::NotNull),
        2290 => diagnostic.refusal(Violation::Check),
        2291 | 2292 => diagnostic.refusal(Violation::ForeignKey),
        20_000..=20_999 => diagnostic.refusal(Violation::Trigger),
        1438 | 1461 | 1722 | 1830..=1899 | 12_899 => diagnostic.refusal(Violation::Value),
        942 => SqlError::MissingTable(diagnostic.in_full()),
        // A deadlock or a lock wait, a shutdown, and a lost connection.
        28 | 54 | 60 | 1033 | 1089 | 3113 | 3114 | 3135 | 12_170 | 12_541 => {
            SqlError::Transient(diagnostic.in_full())
        }
        // Syntax, rights and space.
        900..=1031 | 1536 | 1652..=1654 | 1950 => SqlError::Failed(diagnostic.in_full()),
        _ => return None,
    })
}

/// `None` if the character set has every character. An unknown set is trusted with ASCII alone.
fn code_page(set: &str) -> Option<&'static Encoding> {
    let label = match (set.split_once("MSWIN"), set.split_once("ISO8859P")) {
        (Some((_, number)), _) => format!("windows-{number}"),
        (_, Some((_, number))) => format!("iso-8859-{number}"),
        _ => String::new(),
    };
    (!set.contains("UTF")).then(|| Encoding::for_label(label.as_bytes()).unwrap_or(encoding_rs::REPLACEMENT))
}

/// DialectProperties a column to the database's character set, unless it is in the national one, which is Unicode.
fn in_character_set(mut column: ColumnSchema, set: &str) -> ColumnSchema {
    if matches!(type_name(&column), "CHAR" | "VARCHAR2" | "CLOB" | "LONG")
        && column.kind == Some(Type::String)
    {
        // The library takes the names of ISO 8859-1, -9 and -11 for the Windows code pages that extend them.
        (column.bounds.code_page, column.bounds.is_iso_8859) = (code_page(set), set.contains("ISO8859"));
    }
    column
}

fn type_name(column: &ColumnSchema) -> &str {
    column.native.split([' ', '(']).next().unwrap_or_default()
}

fn describe([name, native, precision, scale, characters, filling]: &[String; 6]) -> ColumnSchema {
    let mut info = ColumnSchema { filling: Filling::named(filling), ..ColumnSchema::of(name, Type::String) };
    info.native = format!("{native} {precision} {scale} {characters}");
    let closing_zeros = scale.strip_prefix('-').and_then(|zeros| zeros.parse().ok());
    let (precision, scale) = (precision.parse::<u32>().ok(), scale.parse::<u32>().ok());
    let kind = match native.as_str() {
        "NUMBER" if let (Some(digits @ ..=18), Some(0)) = (precision, scale) => {
            info.bounds.range = Some((1 - 10i128.pow(digits), 10i128.pow(digits) - 1));
            info.bounds.is_flag = digits == 1;
            Type::Long
        }
        "NUMBER" | "FLOAT" => {
            info.set_decimal(scale.map(|scale| (precision.unwrap_or(38), scale)));
            info.bounds.closing_zeros = closing_zeros.unwrap_or(0);
            // A `FLOAT` is a decimal whose precision is declared in bits.
            let bits = if native == "FLOAT" { precision } else { None };
            info.bounds.significant_digits = bits.map(|bits| (f64::from(bits) * LOG10_2).ceil() as u8);
            return info;
        }
        "BINARY_FLOAT" | "BINARY_DOUBLE" => Type::Double,
        "BOOLEAN" => Type::Boolean,
        // Oracle's `DATE` has a time of day.
        "DATE" => Type::DateTime,
        _ if native.starts_with("TIMESTAMP") && native.ends_with("ZONE") => Type::Zoned,
        _ if native.starts_with("TIMESTAMP") => Type::DateTime,
        "RAW" | "LONG RAW" | "BLOB" => Type::Bytes,
        _ => Type::String,
    };
    info.kind = Some(kind);
    info.bounds.fraction_digits = kind.is_temporal().then(|| scale.unwrap_or(0) as u8);
    info.bounds.characters = characters.parse().ok().filter(|max| *max > 0);
    info.bounds.no_empty = matches!(kind, Type::String | Type::Bytes);
    info.bounds.single_precision = native == "BINARY_FLOAT";
    info.respells = matches!(native.as_str(), "CHAR" | "NCHAR" | "BINARY_FLOAT");
    info
}

impl Dialect for Oracle {
    fn properties(&self) -> DialectProperties {
        DialectProperties {
            parameters: 32_767,
            name_fits: |name| name.len() <= 128,
            reads_as_declared: true,
            ..DialectProperties::CAUTIOUS
        }
    }
}

impl Syntax for Oracle {
    fn fold(&self, name: &str) -> String {
        let is_plain = name.starts_with(|first: char| first.is_ascii_alphabetic())
            && name.chars().all(|character| character.is_ascii_alphanumeric() || "_$#".contains(character));
        if is_plain { name.to_ascii_uppercase() } else { name.to_owned() }
    }

    fn except(&self) -> &'static str {
        "MINUS"
    }

    fn exact_text(&self, expression: &str) -> String {
        format!("nlssort({expression}, 'NLS_SORT=BINARY')")
    }

    /// An instant's fraction is optional in our text, but Oracle reads only a fixed form reliably, so a missing
    /// fraction is added.
    fn parameter_for(&self, placeholder: String, column: &ColumnSchema) -> String {
        match column.kind {
            Some(Type::Zoned) => format!(
                "to_timestamp_tz(regexp_replace({placeholder}, '^(.{{19}})([+-])', '\\1.0\\2'), 'YYYY-MM-DD HH24:MI:SS.FFTZH:TZM')"
            ),
            _ => placeholder,
        }
    }

    /// Text may be bound in the national character set, whose sort keys equal none of the database's own, so it is
    /// converted to the column's. It is compared without padding, so for a `CHAR` it is padded first, and never cut.
    fn comparand_for(&self, placeholder: String, column: &ColumnSchema) -> String {
        let placeholder = match type_name(column) {
            "CHAR" | "VARCHAR2" => format!("to_char({placeholder})"),
            "NCHAR" | "NVARCHAR2" => format!("to_nchar({placeholder})"),
            _ => placeholder,
        };
        match column.bounds.characters {
            Some(width) if column.respells => format!(
                "regexp_replace({placeholder} || rpad(' ', {width}), '^(.{{{width}}}(.*[^ ]|)) *$', '\\1')"
            ),
            _ => self.parameter_for(placeholder, column),
        }
    }

    /// Drivers differ over whether an instant keeps its zone.
    fn readable(&self, expression: String, column: &ColumnSchema) -> String {
        match column.kind {
            Some(Type::Zoned) => format!(
                "to_char(CAST({expression} AS TIMESTAMP(9) WITH TIME ZONE), 'YYYY-MM-DD HH24:MI:SS.FF9TZH:TZM')"
            ),
            _ => expression,
        }
    }
}

impl Introspect for Oracle {
    fn describe_table(
        &self,
        database: &mut dyn Database,
        name: &TableName,
    ) -> SqlResult<Option<TableSchema>> {
        let found = database.catalog(
            "SELECT owner, object_name FROM all_objects WHERE object_type IN ('TABLE', 'VIEW') AND upper(object_name) = upper(?)
             AND upper(owner) = upper(nvl(?, sys_context('USERENV', 'CURRENT_SCHEMA')))",
            &[name.table.as_str().into(), name.schema.as_deref().into()],
        )?;
        let Some([schema, table]) = name.choose(found) else {
            // The user's own synonym hides a public one.
            let meant = database.catalog::<2>(
                "SELECT table_owner, table_name FROM all_synonyms WHERE upper(synonym_name) = upper(?) AND db_link IS NULL
                 AND owner IN (upper(nvl(?, sys_context('USERENV', 'CURRENT_SCHEMA'))), nvl2(?, NULL, 'PUBLIC'))
                 AND (table_owner, table_name) IN (SELECT owner, object_name FROM all_objects WHERE object_type IN ('TABLE', 'VIEW'))
                 ORDER BY decode(owner, 'PUBLIC', 0, 1)",
                &[name.table.as_str().into(), name.schema.as_deref().into(), name.schema.as_deref().into()],
            )?.pop();
            return meant.map_or(Ok(None), |[schema, table]| {
                self.describe_table(database, &TableName { schema: Some(schema), table })
            });
        };
        let set = database.catalog::<1>(
            "SELECT value FROM nls_database_parameters WHERE parameter = 'NLS_CHARACTERSET'",
            &[],
        )?;
        let described = |row: &[String; 6]| match set.first() {
            Some([set]) => in_character_set(describe(row), set),
            None => describe(row),
        };
        let subject = [schema.as_str().into(), table.as_str().into()];
        let columns = database.catalog(
            "SELECT column_name, data_type, data_precision, data_scale, char_length, CASE WHEN virtual_column = 'YES' THEN 'generated'
                WHEN identity_column = 'YES' THEN 'sequence' WHEN default_length > 0 THEN 'default' END
             FROM all_tab_cols WHERE owner = ? AND table_name = ? AND hidden_column = 'NO' ORDER BY column_id",
            &subject,
        )?;
        let indexes = database.catalog(
            "SELECT i.index_name, CASE WHEN k.constraint_name IS NOT NULL THEN 'primary' WHEN i.uniqueness = 'UNIQUE' THEN 'unique' ELSE 'other' END, c.column_name
             FROM all_indexes i JOIN all_ind_columns c ON c.index_owner = i.owner AND c.index_name = i.index_name
             LEFT JOIN all_constraints k ON k.owner = i.table_owner AND k.table_name = i.table_name AND k.index_name = i.index_name AND k.constraint_type = 'P'
             WHERE i.table_owner = ? AND i.table_name = ? ORDER BY i.index_name, c.column_position",
            &subject,
        )?;
        Ok(Some(TableSchema::new(
            TableName { schema: Some(schema), table },
            columns.iter().map(described).collect(),
            &indexes,
        )))
    }

    fn tables_query(&self) -> Option<&'static str> {
        Some(
            "SELECT owner, table_name FROM all_tables WHERE temporary = 'N' AND upper(owner) = upper(nvl(?, sys_context('USERENV', 'CURRENT_SCHEMA')))",
        )
    }

    fn references_query(&self) -> Option<&'static str> {
        Some(
            "SELECT c.owner, c.table_name, c.constraint_name, p.owner, p.table_name, a.column_name, p.column_name FROM all_constraints c
             JOIN all_cons_columns a ON a.owner = c.owner AND a.constraint_name = c.constraint_name
             JOIN all_cons_columns p ON p.owner = c.r_owner AND p.constraint_name = c.r_constraint_name AND p.position = a.position
             WHERE c.owner = nvl(?, sys_context('USERENV', 'CURRENT_SCHEMA')) ORDER BY c.constraint_name, a.position",
        )
    }

    fn dependents_query(&self) -> Option<&'static str> {
        Some(
            "SELECT p.table_name, c.owner, c.table_name, c.constraint_name, decode(c.delete_rule, 'CASCADE', 'cascade', 'SET NULL', 'set', 'refuse'),
                a.column_name, p.column_name FROM all_constraints c
             JOIN all_cons_columns a ON a.owner = c.owner AND a.constraint_name = c.constraint_name
             JOIN all_cons_columns p ON p.owner = c.r_owner AND p.constraint_name = c.r_constraint_name AND p.position = a.position
             WHERE p.owner = ? AND c.status = 'ENABLED' ORDER BY c.owner, c.constraint_name, a.position",
        )
    }
}

impl Ddl for Oracle {
    fn column_sql(&self, kind: Type, is_key: bool) -> String {
        match kind {
            Type::String if is_key => "VARCHAR2(255 CHAR)",
            Type::String => "VARCHAR2(4000 CHAR)",
            Type::Decimal(Some((precision, scale))) => return format!("NUMBER({precision},{scale})"),
            Type::Decimal(None) => "NUMBER",
            Type::Boolean => "NUMBER(1)",
            Type::Integer => "NUMBER(10)",
            Type::Long => "NUMBER(19)",
            Type::Double => "BINARY_DOUBLE",
            Type::Date => "DATE",
            Type::Time => "VARCHAR2(18)",
            Type::DateTime => "TIMESTAMP(9)",
            // A key cannot have a zone.
            Type::Zoned if is_key => "TIMESTAMP(9)",
            Type::Zoned => "TIMESTAMP(9) WITH TIME ZONE",
            Type::Bytes if is_key => "RAW(255)",
            Type::Bytes => "BLOB",
        }
        .into()
    }

    fn long_text_sql(&self) -> String {
        "CLOB".into()
    }

    /// A global temporary table's definition stays for any session to use, but its rows are private. A private
    /// temporary table could hold no LOB.
    fn staging_table(&self, database: &mut dyn Database, staging: &StagingTable<'_>) -> SqlResult<String> {
        let name = self.quote(&staging.name);
        let create = format!(
            "CREATE GLOBAL TEMPORARY TABLE {name} ON COMMIT DELETE ROWS AS {} WHERE 1 = 0",
            staging.select
        );
        staging_outside_transaction(database, name, &create)
    }

    /// Moving a sequence takes DDL, which would commit.
    fn advance_sequence(
        &self,
        _database: &mut dyn Database,
        _table: &TableName,
        _column: &str,
    ) -> SqlResult<bool> {
        Ok(false)
    }
}

impl Dml for Oracle {
    /// The `MERGE` matches by row id, since it cannot set a column that its `ON` reads.
    fn update_from(&self, target: &str, staging: &str, set: &[(String, String)], on: &str) -> String {
        format!(
            "MERGE INTO {target} t USING (SELECT t.ROWID AS row_id, s.* FROM {staging} s JOIN {target} t ON {on}) s \
             ON (t.ROWID = s.row_id) WHEN MATCHED THEN UPDATE SET {}",
            assignments("t.", set)
        )
    }
}

impl Session for Oracle {
    /// Values are bound as text, in these forms. A read is resumed by its key, so `ORDER BY` and `>` must agree,
    /// whatever language the client has.
    fn session(&self) -> &'static [&'static str] {
        &[
            "ALTER SESSION SET TIME_ZONE = '+00:00'",
            "ALTER SESSION SET NLS_SORT = BINARY NLS_COMP = BINARY NLS_CALENDAR = GREGORIAN",
            // A commit is on disk when it is answered, whatever the instance's own setting.
            "ALTER SESSION SET COMMIT_WAIT = FORCE_WAIT",
            "ALTER SESSION SET NLS_NUMERIC_CHARACTERS = '.,' NLS_DATE_FORMAT = 'YYYY-MM-DD HH24:MI:SS' \
           NLS_TIMESTAMP_FORMAT = 'YYYY-MM-DD HH24:MI:SS.FF'",
        ]
    }

    fn transaction(&self) -> &'static [&'static str] {
        &["SET CONSTRAINTS ALL IMMEDIATE"]
    }

    fn savepoint(&self, database: &mut dyn Database, step: Savepoint) -> SqlResult<bool> {
        match step {
            Savepoint::Set => database.execute("SAVEPOINT slice", &[]).map(|_| true),
            Savepoint::RollBack => database.execute("ROLLBACK TO SAVEPOINT slice", &[]).map(|_| true),
            Savepoint::Release => Ok(true),
        }
    }
}

impl Watermarks for Oracle {
    fn clock(&self) -> Option<&'static str> {
        Some("SELECT sys_extract_utc(systimestamp) FROM dual")
    }

    fn open_transactions(&self, database: &mut dyn Database) -> SqlResult<Option<Vec<OpenTransaction>>> {
        let sql =
            "SELECT RAWTOHEX(xid), TO_CHAR(CEIL((SYSDATE - start_date) * 86400) + 1) FROM gv$transaction";
        OpenTransaction::listed_by(database, sql)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use pipeline_table::conversion::convert_setting;

    #[test]
    fn values_are_fitted_to_what_oracle_stores() {
        let fitted = |declared: [&str; 4], value: &str| {
            let [native, precision, scale, characters] = declared;
            let column = describe(&["C", native, precision, scale, characters, ""].map(str::to_owned));
            convert_setting("", value.into(), &column)
                .ok()
                .map(|value| format!("{} {}", value.kind(), value.clone().into_text()))
        };
        assert_eq!(fitted(["VARCHAR2", "", "", "3"], "").unwrap(), "null ");
        assert_eq!(fitted(["NUMBER", "1", "0", "0"], "true").unwrap(), "long 1");
        assert_eq!(
            fitted(["NUMBER", "", "", "0"], "0.10000000000000000001").unwrap(),
            "decimal 0.10000000000000000001"
        );
        assert_eq!(
            fitted(["DATE", "", "", "0"], "2024-01-31 09:05:00").unwrap(),
            "datetime 2024-01-31 09:05:00"
        );
        assert_eq!(
            [fitted(["DATE", "", "", "0"], "2024-01-31 09:05:00.5"), fitted(["NUMBER", "", "0", "0"], "1.5")],
            [None, None]
        );
    }

    #[test]
    fn what_oracle_would_round_or_replace_is_refused() {
        for (declared, set, kept, refused) in [
            (["NUMBER", "7", "-2", "0"], "AL32UTF8", "12300", "12345"),
            (["FLOAT", "5", "", "0"], "AL32UTF8", "120", "123"),
            (["FLOAT", "5", "", "0"], "AL32UTF8", "0.0012", "1.23"),
            (["VARCHAR2", "", "", "9"], "WE8ISO8859P1", "café", "9 €"),
            (["CLOB", "", "", "0"], "WE8ISO8859P9", "ğ", "“a”"),
            (["VARCHAR2", "", "", "9"], "WE8ISO8859P15", "9 €", "a – b"),
            (["VARCHAR2", "", "", "9"], "WE8MSWIN1252", "“9 €”", "雪"),
            (["NVARCHAR2", "", "", "2"], "WE8ISO8859P1", "€雪", "abc"),
        ] {
            let [native, precision, scale, characters] = declared;
            let column = in_character_set(
                describe(&["C", native, precision, scale, characters, ""].map(str::to_owned)),
                set,
            );
            let fits = [kept, refused].map(|value| convert_setting("", value.into(), &column).is_ok());
            assert_eq!(fits, [true, false], "{native} in {set}");
        }
    }
}

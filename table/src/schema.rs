//! Tables and columns as a database describes them, in terms that are the same for all.

use std::{fmt, sync::Arc};

use jiff::civil::Date;
use pipeline_api::RunError;
use pipeline_data::{Notation, Type, Value, did_you_mean, resolve};
use serde::{Deserialize, Serialize};

use crate::special_values::IsOutlier;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TableName {
    pub schema: Option<String>,
    pub table: String,
}

impl TableName {
    /// `table` or `schema.table`. A part that holds a dot goes in double quotes.
    pub fn parse(text: &str) -> Result<Self, String> {
        let (mut parts, mut part, mut quoted) = (Vec::new(), String::new(), false);
        let mut characters = text.chars().peekable();
        while let Some(character) = characters.next() {
            match character {
                '"' if quoted && characters.next_if_eq(&'"').is_some() => part.push('"'),
                '"' if quoted || part.is_empty() => quoted = !quoted,
                '.' if !quoted => parts.push(std::mem::take(&mut part)),
                _ => part.push(character),
            }
        }
        if quoted
            || parts.len() > 1
            || parts.iter().chain([&part]).any(|part| part.is_empty() || part.contains('\0'))
        {
            return Err(
                "a table is named `table` or `schema.table`; a part that holds a dot goes in double quotes"
                    .into(),
            );
        }
        Ok(Self { schema: parts.pop(), table: part })
    }

    /// From a catalogue's row, in which a database without schemas gives an empty one.
    pub fn listed(schema: String, table: String) -> Self {
        Self { schema: Some(schema).filter(|schema| !schema.is_empty()), table }
    }

    /// What a policy may call it, the most exact first.
    pub fn in_policy(&self) -> Vec<String> {
        self.schema
            .iter()
            .map(|schema| format!("{schema}.{}", self.table))
            .chain([self.table.clone()])
            .collect()
    }

    /// Picks from the catalogue's rows, each a schema and a table, the one that this name means.
    pub fn choose<const N: usize>(&self, mut found: Vec<[String; N]>) -> Option<[String; N]> {
        if let Some(schema) = self.schema.as_ref().filter(|schema| found.iter().any(|row| row[0] == **schema))
        {
            found.retain(|row| row[0] == *schema);
        }
        resolve(&self.table, found.iter().map(|row| row[1].as_str())).map(|index| found.swap_remove(index))
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = |name: &String| {
            if name.contains('.') || name.starts_with('"') {
                format!("\"{}\"", name.replace('"', "\"\""))
            } else {
                name.clone()
            }
        };
        f.write_str(&self.schema.iter().chain([&self.table]).map(part).collect::<Vec<_>>().join("."))
    }
}

#[derive(Clone, Debug)]
pub struct TableSchema {
    /// As the database spells it.
    pub name: TableName,
    pub columns: Vec<ColumnSchema>,
    /// Empty if there is none.
    pub primary_key: Vec<String>,
    /// Every set of columns that is unique over the whole table, the primary key included.
    pub unique_keys: Vec<Vec<String>>,
    /// The first column of each index.
    pub indexed: Vec<String>,
    /// False if the database doesn't say what the table is unique on.
    pub lists_keys: bool,
    pub transactional: bool,
    /// Differs if the table is dropped and made again. Empty where the database has nothing to tell that by.
    pub id: String,
    /// False if a crash of the server empties it.
    pub is_durable: bool,
    /// A query of it also gives the rows of the tables that inherit from it, unless it says `ONLY`.
    pub has_heirs: bool,
    /// An insert of a key that the table has already is dropped without an error, as under SQL Server's
    /// `IGNORE_DUP_KEY`. An insert that succeeds then doesn't show that its key was new.
    pub ignores_duplicates: bool,
    /// A trigger or a rule may drop an inserted row without an error.
    pub may_drop_rows: bool,
    /// The database's other sessions are in a time zone that may not be UTC, which its defaults and triggers must see.
    pub has_local_zone: bool,
}

impl TableSchema {
    /// `index_columns` has a row for each column of each index: the index, its kind (`primary`, `unique` or
    /// `other`), and the column.
    pub fn new(name: TableName, columns: Vec<ColumnSchema>, index_columns: &[[String; 3]]) -> Self {
        let indexes = || index_columns.chunk_by(|left, right| left[0] == right[0]);
        let names =
            |index: &[[String; 3]]| index.iter().map(|[_, _, column]| column.clone()).collect::<Vec<_>>();
        Self {
            name,
            columns,
            primary_key: indexes().find(|index| index[0][1] == "primary").map(names).unwrap_or_default(),
            unique_keys: indexes().filter(|index| index[0][1] != "other").map(names).collect(),
            indexed: indexes().map(|index| index[0][2].clone()).collect(),
            lists_keys: true,
            transactional: true,
            id: String::new(),
            is_durable: true,
            has_heirs: false,
            ignores_duplicates: false,
            may_drop_rows: false,
            has_local_zone: false,
        }
    }

    /// The column that a setting names, which is an error to lack.
    pub fn column(&self, setting: &str, name: &str) -> Result<&ColumnSchema, RunError> {
        find_column(&self.columns, name).ok_or_else(|| {
            let hint = did_you_mean(name, self.columns.iter().map(|column| column.name.as_str()));
            RunError::new(format!(
                "`{setting}` names `{name}`, but the table {} has no such column{hint}",
                self.name
            ))
        })
    }
}

pub fn find_column<'a>(columns: &'a [ColumnSchema], name: &str) -> Option<&'a ColumnSchema> {
    resolve(name, columns.iter().map(|column| column.name.as_str())).map(|index| &columns[index])
}

#[derive(Clone, Debug, Default)]
pub struct ColumnSchema {
    pub name: String,
    /// The database's own name for the type.
    pub native: String,
    /// `None` for a column that takes values of any type.
    pub kind: Option<Type>,
    /// Whether its text is JSON or an array.
    pub notation: Notation,
    pub bounds: Bounds,
    /// The database may store a value in a spelling of its own, as it does a UUID or a padded `char`.
    pub respells: bool,
    /// Knows the values that it holds although `kind` doesn't.
    pub special_values: Option<IsOutlier>,
    /// Known for a table's columns only.
    pub filling: Filling,
    /// It is declared `NOT NULL`. Known for a table's columns only.
    pub is_required: bool,
    /// Its type as another database of the family would take it, or else empty.
    pub declaration: String,
}

/// What a column gets when an insert leaves it out.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Filling {
    #[default]
    Null,
    Default,
    /// The next number.
    Sequence,
    /// It is computed from other columns, and cannot be written.
    Generated,
}

impl Filling {
    /// From a catalogue query, which gives a variant's name in lower case.
    pub fn named(name: &str) -> Self {
        match name {
            "default" => Self::Default,
            "sequence" => Self::Sequence,
            "generated" => Self::Generated,
            _ => Self::Null,
        }
    }
}

/// What a column cannot hold, although values of its type can. A database would often cut these silently.
#[derive(Clone, Debug, Default)]
pub struct Bounds {
    /// Or bytes, in a column of those.
    pub characters: Option<usize>,
    pub range: Option<(i128, i128)>,
    /// Of a decimal, or of a time's seconds.
    pub fraction_digits: Option<u8>,
    /// A decimal is rounded to end in so many zeros, as its scale is negative.
    pub closing_zeros: usize,
    /// A decimal is rounded to so many digits, wherever its point is.
    pub significant_digits: Option<u8>,
    /// A decimal is stored in floating point: as a single if `single_precision` is set, and else as a double.
    pub is_floating: bool,
    /// A decimal with a fraction is stored as a double.
    pub through_double: bool,
    /// Text that looks like a number is stored as one.
    pub numbers_replace_text: bool,
    /// MySQL's `enum` or `set`, which would take a number that is none of its labels for a position.
    pub labels: Option<String>,
    pub single_precision: bool,
    /// The only characters that it has, where the database would put `?` for others.
    pub code_page: Option<&'static encoding_rs::Encoding>,
    /// `code_page` stands for the ISO 8859 set that it extends, which has no characters from 0x80 to 0x9F.
    pub is_iso_8859: bool,
    /// Its text is of a type that we leave the database to parse, and that the database may round.
    pub literal: Option<Arc<Literal>>,
    /// The first and the last.
    pub days: Option<(Date, Date)>,
    pub tick: Option<Tick>,
    /// Two spellings of one time are different values.
    pub compares_as_text: bool,
    /// Text must be a UUID in its usual spelling, since the database would ignore whatever follows one.
    pub is_uuid: bool,
    /// It takes a UUID either as text or as 16 bytes, whichever is its own type.
    pub takes_uuid: bool,
    /// The database would store the current time in the place of a null.
    pub null_means_now: bool,
    /// Empty text and bytes are stored as null.
    pub no_empty: bool,
    pub no_nul: bool,
    pub no_nan: bool,
    pub no_infinity: bool,
    /// A whole-number column that stands for a boolean, so that `true` is taken as 1.
    pub is_flag: bool,
}

/// A type that has no counterpart among ours, and so is written as text.
#[derive(Debug)]
pub enum Literal {
    /// Each with the column that its elements, bounds or fields would be.
    Array(ColumnSchema),
    Range(ColumnSchema),
    Record(Vec<ColumnSchema>),
    /// As the database's locale has it. A currency with no decimal places shows no decimal point.
    Money {
        places: u8,
        point: Option<char>,
    },
    Interval(IntervalStep),
    /// A time of day with an offset.
    ZonedTime {
        fraction_digits: u8,
    },
    /// Text that is cut after so many bytes.
    Name {
        bytes: usize,
    },
    /// JSON in which a number is stored as a double, unless it is an integer of 64 bits.
    JsonOfDoubles,
}

/// The finest unit that an interval keeps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum IntervalStep {
    Year,
    Month,
    Day,
    Hour,
    Minute,
    Second { fraction_digits: u8 },
}

/// The step of a time that isn't a power of ten.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tick {
    /// A 300th of a second, which is written as milliseconds that end in 0, 3 or 7.
    ThreeHundredth,
    Minute,
}

impl ColumnSchema {
    pub fn of(name: &str, kind: Type) -> Self {
        Self { name: name.to_owned(), kind: Some(kind), ..Self::default() }
    }

    /// Whether two values that differ for us may be equal for the database.
    pub fn has_collation(&self) -> bool {
        matches!(self.kind, None | Some(Type::String))
    }

    /// Whether the database takes a time in its text to be in the session's zone, unless the text has an offset.
    pub fn is_parsed_in_session_zone(&self) -> bool {
        let has_zone = |part: &Self| part.kind == Some(Type::Zoned) || part.is_parsed_in_session_zone();
        match self.bounds.literal.as_deref() {
            Some(Literal::ZonedTime { .. }) => true,
            Some(Literal::Array(part) | Literal::Range(part)) => has_zone(part),
            Some(Literal::Record(parts)) => parts.iter().any(has_zone),
            _ => false,
        }
    }

    pub fn to_bind<'a>(&self, value: Value<'a>) -> Value<'a> {
        match value {
            // As text, `9007199254740993.00` would pass through a double on its way to an integer.
            Value::Decimal(number)
                if self.bounds.through_double
                    && let Some(Ok(whole)) =
                        number.rescale(0, None).map(|whole| whole.units().try_into()) =>
            {
                Value::Long(whole)
            }
            other => other,
        }
    }

    /// Sets the type to a decimal. One too wide for ours is left for the database to check, but for its scale.
    pub fn set_decimal(&mut self, size: Option<(u32, u32)>) {
        let small = size.filter(|(precision, scale)| *precision <= 38 && scale <= precision);
        self.kind = Some(Type::Decimal(small.map(|(precision, scale)| (precision as u8, scale as u8))));
        self.bounds.fraction_digits =
            size.filter(|_| small.is_none()).map(|(_, scale)| scale.try_into().unwrap_or(u8::MAX));
    }
}

/// Splits `decimal(12,2) unsigned` into `decimal` and its numbers.
pub fn split_type(declared: &str) -> (String, Vec<u32>) {
    let (name, rest) = declared.split_once('(').unwrap_or((declared, ""));
    let numbers =
        rest.split(')').next().unwrap_or_default().split(',').filter_map(|number| number.trim().parse().ok());
    (name.trim().to_ascii_lowercase(), numbers.collect())
}

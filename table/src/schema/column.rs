//! A column, and the limits on what it can hold.

use std::sync::Arc;

use jiff::civil::Date;
use pipeline_data::{Notation, Type, Value, resolve};

use crate::special_values::IsSpecialValue;

#[derive(Clone, Debug, Default)]
pub struct ColumnSchema {
    pub name: String,
    /// The database's own name for the type.
    pub native: String,
    /// `None` for a column that takes values of any type.
    pub kind: Option<Type>,
    /// Whether the column's text is JSON or an array.
    pub notation: Notation,
    pub bounds: Bounds,
    /// The database may store a value in a spelling of its own, as it does a UUID or a padded `char`.
    pub respells: bool,
    /// Recognises the values that the column holds although `kind` doesn't, such as `infinity`.
    pub special_values: Option<IsSpecialValue>,
    /// Known for the columns of a table, and not for those of a query.
    pub filling: Filling,
    /// An identity column that no update can set.
    pub is_immutable: bool,
    /// The column is declared `NOT NULL`. Known for the columns of a table, and not for those of a query.
    pub is_required: bool,
    /// The column's type as another database of the same family would take it, or else empty.
    pub declaration: String,
    /// What computes a generated column of PostgreSQL or MySQL, in the server's own spelling. Otherwise it is empty.
    pub expression: String,
}

impl ColumnSchema {
    pub fn of(name: &str, kind: Type) -> Self {
        Self { name: name.to_owned(), kind: Some(kind), ..Self::default() }
    }

    /// The same column, as one that takes and gives any value as it is, which SQLite's columns do.
    pub fn untyped(&self) -> Self {
        let Self { name, native, filling, is_required, declaration, .. } = self.clone();
        Self { name, native, filling, is_required, declaration, ..Self::default() }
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

    /// Sets the type to a decimal with this precision and scale. If it is too wide for our decimals, only its scale is
    /// checked here, and the rest is left to the database.
    pub fn set_decimal(&mut self, size: Option<(u32, u32)>) {
        let small = size.filter(|(precision, scale)| *precision <= 38 && scale <= precision);
        self.kind = Some(Type::Decimal(small.map(|(precision, scale)| (precision as u8, scale as u8))));
        self.bounds.fraction_digits = match (size, small) {
            (Some((_, scale)), None) => Some(scale.try_into().unwrap_or(u8::MAX)),
            _ => None,
        };
    }
}

pub fn find_column<'a>(columns: &'a [ColumnSchema], name: &str) -> Option<&'a ColumnSchema> {
    resolve(name, columns.iter().map(|column| column.name.as_str())).map(|index| &columns[index])
}

/// What a column gets when an insert leaves it out.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Filling {
    #[default]
    Null,
    Default,
    /// The next number of a sequence.
    Sequence,
    /// The column is computed from other columns, and cannot be written.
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
    /// The maximum length: of text in characters, and of a binary value in bytes.
    pub characters: Option<usize>,
    pub range: Option<(i128, i128)>,
    /// How many digits are kept after the point, in a decimal or in a time's seconds.
    pub fraction_digits: Option<u8>,
    /// A decimal is rounded to end in this many zeros, because the column's scale is negative.
    pub closing_zeros: usize,
    /// A decimal is rounded to this many digits, wherever its point is.
    pub significant_digits: Option<u8>,
    /// A decimal is stored in floating point: as a single if `single_precision` is set, and else as a double.
    pub is_floating: bool,
    /// A decimal with a fraction is stored as a double.
    pub through_double: bool,
    /// Text that looks like a number is stored as one.
    pub numbers_replace_text: bool,
    /// The labels of MySQL's `enum` or `set`, which would take a number that is not among them for a position in the
    /// list.
    pub labels: Option<String>,
    pub single_precision: bool,
    /// The column's code page. The database would store `?` for any character that it lacks.
    pub code_page: Option<&'static encoding_rs::Encoding>,
    /// `code_page` stands for the ISO 8859 set that it extends, which has no characters from 0x80 to 0x9F.
    pub is_iso_8859: bool,
    /// The column's text is of a type that we leave the database to parse, and that the database may round.
    pub literal: Option<Arc<Literal>>,
    /// The first and the last day that the column can hold.
    pub days: Option<(Date, Date)>,
    pub tick: Option<Tick>,
    /// The database compares times as text, so two spellings of one time are different values.
    pub compares_as_text: bool,
    /// Text must be a UUID in its usual spelling, since the database would ignore whatever follows one.
    pub is_uuid: bool,
    /// A UUID may be given as text or as 16 bytes, and is translated to the column's own type.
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
    /// An array, a range and a record each describe their elements, bounds or fields as columns.
    Array(ColumnSchema),
    Range(ColumnSchema),
    Record(Vec<ColumnSchema>),
    /// The decimal places and the decimal point of the database's locale. A currency with no decimal places has no
    /// point.
    Money {
        places: u8,
        point: Option<char>,
    },
    Interval(IntervalStep),
    /// A time of day with an offset.
    ZonedTime {
        fraction_digits: u8,
    },
    /// Text that is cut after this many bytes.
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

/// Splits `decimal(12,2) unsigned` into `decimal` and its numbers.
pub fn split_type(declared: &str) -> (String, Vec<u32>) {
    let (name, rest) = declared.split_once('(').unwrap_or((declared, ""));
    let numbers =
        rest.split(')').next().unwrap_or_default().split(',').filter_map(|number| number.trim().parse().ok());
    (name.trim().to_ascii_lowercase(), numbers.collect())
}

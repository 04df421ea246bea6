//! The functions of the language: a table for each family, and what a function's body is handed.

mod collection;
mod encoding;
mod field;
mod file;
mod math;
mod pipeline;
mod record;
mod text;
mod time;

use std::{borrow::Cow, fmt, rc::Rc};

use jiff::tz::TimeZone;
use pipeline_data::{DatePattern, Fault, FieldPath, Value, Zoned, find_zone};

use crate::{
    Pattern, coerce,
    evaluate::{Context, Vector},
};

pub fn functions() -> impl Iterator<Item = &'static Function> {
    [
        record::FUNCTIONS,
        field::FUNCTIONS,
        text::FUNCTIONS,
        encoding::FUNCTIONS,
        math::FUNCTIONS,
        time::FUNCTIONS,
        collection::FUNCTIONS,
        file::FUNCTIONS,
        pipeline::FUNCTIONS,
    ]
    .into_iter()
    .flatten()
}

pub struct Function {
    pub name: &'static str,
    /// One sentence for the manual.
    pub summary: &'static str,
    pub(crate) parameters: &'static [(&'static str, Kind)],
    pub(crate) needs: Needs,
    pub(crate) body: Body,
}

type Outcome<'a> = Result<Value<'a>, Fault>;

pub(crate) type TextTest = fn(&str, &Call<'_, '_>) -> Result<bool, Fault>;

#[derive(Clone, Copy)]
pub(crate) enum Body {
    Rows(for<'a> fn(&Call<'_, 'a>) -> Outcome<'a>),
    /// A test of the text that is its first argument. A field's text reaches it straight from the column.
    Test(TextTest),
    /// Takes any number of arguments, and evaluates each only where it is needed.
    Coalesce,
}

/// What a result depends on besides the arguments and the run, which decides whether it can be folded.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Needs {
    Nothing,
    /// The clock, or chance.
    Moment,
    Record,
}

impl Function {
    const fn new(
        name: &'static str,
        parameters: &'static [(&'static str, Kind)],
        summary: &'static str,
        body: for<'a> fn(&Call<'_, 'a>) -> Outcome<'a>,
    ) -> Self {
        Self { name, summary, parameters, needs: Needs::Nothing, body: Body::Rows(body) }
    }

    const fn test(
        name: &'static str,
        parameters: &'static [(&'static str, Kind)],
        summary: &'static str,
        test: TextTest,
    ) -> Self {
        Self { name, summary, parameters, needs: Needs::Nothing, body: Body::Test(test) }
    }

    const fn needs(self, needs: Needs) -> Self {
        Self { needs, ..self }
    }

    pub fn signature(&self) -> String {
        let parameters: Vec<&str> = self.parameters.iter().map(|(name, _)| *name).collect();
        format!("{}({})", self.name, parameters.join(", "))
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

/// How an argument is made ready. All but `Value` are compiled, once if the argument is constant.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Value,
    Path,
    Regex,
    WholeRegex,
    ReadingFormat,
    PrintingFormat,
    Zone,
}

const fn any(name: &'static str) -> (&'static str, Kind) {
    (name, Kind::Value)
}

#[derive(Debug)]
pub(crate) enum Prepared {
    /// `None` is the whole record.
    Path(Option<FieldPath>),
    Regex(Pattern),
    Format(DatePattern),
    Zone(TimeZone),
}

impl Kind {
    pub(crate) fn prepare(self, value: &Value<'_>) -> Option<Result<Prepared, String>> {
        let text = coerce::text(value);
        let prepared = match self {
            Self::Value => return None,
            Self::Path if text.is_empty() || text == "/" => Ok(Prepared::Path(None)),
            Self::Path if !text.starts_with('/') => {
                Err("a field's path starts with `/`, as in '/name'".into())
            }
            Self::Path => FieldPath::parse(&text).map(|path| Prepared::Path(Some(path))),
            Self::Regex => Pattern::anywhere(&text).map(Prepared::Regex),
            Self::WholeRegex => Pattern::whole(&text).map(Prepared::Regex),
            Self::ReadingFormat => DatePattern::for_reading(&text).map(Prepared::Format),
            Self::PrintingFormat => DatePattern::for_printing(&text).map(Prepared::Format),
            Self::Zone => find_zone(&text).map(Prepared::Zone),
        };
        Some(prepared)
    }
}

pub(crate) enum Argument<'a> {
    Values(Vector<'a>),
    Prepared(&'a Prepared),
    PreparedPerRow(Vec<Option<Rc<Prepared>>>),
}

/// One row's call. Each accessor coerces an argument to the type that it returns.
pub(crate) struct Call<'c, 'a> {
    pub arguments: &'c [Argument<'a>],
    /// The position in the selection.
    pub index: usize,
    /// The position in the batch.
    pub row: usize,
    pub context: &'c Context<'a>,
}

macro_rules! prepared_accessors {
    ($($name:ident: $variant:ident => $type:ty),*) => {$(
        #[inline]
        fn $name(&self, position: usize) -> Result<&'c $type, Fault> {
            match self.prepared(position) {
                Some(Prepared::$variant(prepared)) => Ok(prepared),
                // The compiler's message could quote the argument, which here is a record's value.
                _ => Err(Fault::expression(concat!("the computed ", stringify!($name), " is not valid"))),
            }
        }
    )*};
}

impl<'c, 'a> Call<'c, 'a> {
    #[inline]
    fn value(&self, position: usize) -> &'c Value<'a> {
        match &self.arguments[position] {
            Argument::Values(values) => values.get(self.index),
            _ => &Value::Null,
        }
    }

    #[inline]
    pub(crate) fn text(&self, position: usize) -> Cow<'a, str> {
        coerce::text(self.value(position))
    }

    fn long(&self, position: usize) -> Result<i64, Fault> {
        coerce::long(self.value(position))
    }

    fn count(&self, position: usize) -> Result<usize, Fault> {
        self.long(position)?.try_into().map_err(|_| Fault::expression("a position or length is negative"))
    }

    fn moment(&self, position: usize) -> Result<Option<Zoned>, Fault> {
        coerce::moment(self.value(position))
    }

    fn is_constant(&self, position: usize) -> bool {
        matches!(self.arguments[position], Argument::Prepared(_) | Argument::Values(Vector::Constant(_)))
    }

    #[inline]
    fn prepared(&self, position: usize) -> Option<&'c Prepared> {
        match &self.arguments[position] {
            Argument::Prepared(prepared) => Some(prepared),
            Argument::PreparedPerRow(all) => all[self.index].as_deref(),
            Argument::Values(_) => None,
        }
    }

    prepared_accessors!(
        path: Path => Option<FieldPath>, regex: Regex => Pattern, format: Format => DatePattern, zone: Zone => TimeZone
    );
}

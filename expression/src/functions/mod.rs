//! The functions of the language: a table for each prefix, and the [`Call`] that a function's body is given.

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
    evaluate::{EvalContext, Vector},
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
    pub(crate) parameters: &'static [(&'static str, ParameterKind)],
    pub(crate) needs: Dependency,
    pub(crate) body: FunctionBody,
}

type CallResult<'a> = Result<Value<'a>, Fault>;

pub(crate) type TextTest = fn(&str, &Call<'_, '_>) -> Result<bool, Fault>;

#[derive(Clone, Copy)]
pub(crate) enum FunctionBody {
    /// Called once for each row.
    Rows(for<'a> fn(&Call<'_, 'a>) -> CallResult<'a>),
    /// A test of the text in the first argument. If that argument is a field, the text is read straight from the
    /// column.
    Test(TextTest),
    /// Takes any number of arguments, and evaluates each only where it is needed.
    Coalesce,
}

/// What a result depends on besides the arguments and the run. Only a function that needs nothing is folded to a
/// constant.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Dependency {
    Nothing,
    /// The clock, or a random number.
    Volatile,
    Record,
}

impl Function {
    const fn new(
        name: &'static str,
        parameters: &'static [(&'static str, ParameterKind)],
        summary: &'static str,
        body: for<'a> fn(&Call<'_, 'a>) -> CallResult<'a>,
    ) -> Self {
        Self { name, summary, parameters, needs: Dependency::Nothing, body: FunctionBody::Rows(body) }
    }

    const fn test(
        name: &'static str,
        parameters: &'static [(&'static str, ParameterKind)],
        summary: &'static str,
        test: TextTest,
    ) -> Self {
        Self { name, summary, parameters, needs: Dependency::Nothing, body: FunctionBody::Test(test) }
    }

    const fn needs(self, needs: Dependency) -> Self {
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

/// What a parameter takes. Every kind but `Value` is compiled from text: only once, if the argument is a constant.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ParameterKind {
    Value,
    Path,
    Regex,
    WholeRegex,
    ReadingFormat,
    PrintingFormat,
    Zone,
}

const fn any(name: &'static str) -> (&'static str, ParameterKind) {
    (name, ParameterKind::Value)
}

/// A compiled argument.
#[derive(Debug)]
pub(crate) enum CompiledArgument {
    /// `None` is the whole record.
    Path(Option<FieldPath>),
    Regex(Pattern),
    Format(DatePattern),
    Zone(TimeZone),
}

impl ParameterKind {
    /// Compiles an argument. `None` for a parameter that takes a plain value.
    pub(crate) fn compile(self, value: &Value<'_>) -> Option<Result<CompiledArgument, String>> {
        let text = coerce::text(value);
        let compiled = match self {
            Self::Value => return None,
            Self::Path if text.is_empty() || text == "/" => Ok(CompiledArgument::Path(None)),
            Self::Path if !text.starts_with('/') => {
                Err("a field's path starts with `/`, as in '/name'".into())
            }
            Self::Path => FieldPath::parse_input(&text).map(|path| CompiledArgument::Path(Some(path))),
            Self::Regex => Pattern::anywhere(&text).map(CompiledArgument::Regex),
            Self::WholeRegex => Pattern::whole(&text).map(CompiledArgument::Regex),
            Self::ReadingFormat => DatePattern::for_reading(&text).map(CompiledArgument::Format),
            Self::PrintingFormat => DatePattern::for_printing(&text).map(CompiledArgument::Format),
            Self::Zone => find_zone(&text).map(CompiledArgument::Zone),
        };
        Some(compiled)
    }
}

pub(crate) enum Argument<'a> {
    Values(Vector<'a>),
    Compiled(&'a CompiledArgument),
    /// `None` for a row whose text does not compile.
    CompiledPerRow(Vec<Option<Rc<CompiledArgument>>>),
}

/// A function's call for one row. Each accessor coerces an argument to the type that it returns.
pub(crate) struct Call<'c, 'a> {
    pub arguments: &'c [Argument<'a>],
    /// The row's position among the selected rows.
    pub index: usize,
    /// The row's position in the batch.
    pub row: usize,
    pub context: &'c EvalContext<'a>,
}

macro_rules! compiled_accessors {
    ($($name:ident: $variant:ident => $type:ty),*) => {$(
        #[inline]
        fn $name(&self, position: usize) -> Result<&'c $type, Fault> {
            match self.compiled(position) {
                Some(CompiledArgument::$variant(compiled)) => Ok(compiled),
                // The error from compiling could quote the argument, which here is a record's value.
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

    fn datetime(&self, position: usize) -> Result<Option<Zoned>, Fault> {
        coerce::datetime(self.value(position))
    }

    fn is_constant(&self, position: usize) -> bool {
        matches!(self.arguments[position], Argument::Compiled(_) | Argument::Values(Vector::Constant(_)))
    }

    #[inline]
    fn compiled(&self, position: usize) -> Option<&'c CompiledArgument> {
        match &self.arguments[position] {
            Argument::Compiled(compiled) => Some(compiled),
            Argument::CompiledPerRow(all) => all[self.index].as_deref(),
            Argument::Values(_) => None,
        }
    }

    compiled_accessors!(
        path: Path => Option<FieldPath>, regex: Regex => Pattern, format: Format => DatePattern, zone: Zone => TimeZone
    );
}

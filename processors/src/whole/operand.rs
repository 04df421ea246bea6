//! A field that a sort or an aggregate reads, as the type that its `as` names.

use pipeline_engine::{Batch, Builder, Output, Rejects, Result};
use pipeline_expression::{Column, Conversion, Decimal, FieldPath, Type};

#[derive(Clone)]
pub(super) struct Operand {
    pub path: FieldPath,
    pub conversion: Option<Conversion>,
}

impl Operand {
    pub(super) fn build(
        at: &[&str],
        field: &str,
        read_as: Option<&str>,
        builder: &mut Builder<'_>,
    ) -> Option<Self> {
        let read_as = builder.check(at, read_as.map(str::parse::<Type>).transpose());
        Some(Self { path: builder.field(at, field)?, conversion: read_as?.map(Conversion::to) })
    }

    pub(super) fn read(&self, batch: &Batch, rejects: &mut Rejects, output: &mut Output) -> Result<Column> {
        let column = output.field(batch, &self.path)?;
        let Some(conversion) = &self.conversion else { return Ok(column) };
        Ok(rejects.convert(conversion, &column))
    }

    /// For a field whose order matters: numbers read from a CSV file are text, in which 10 comes before 9.
    pub(super) fn warn_of_digits(&self, column: &Column, output: &mut Output) {
        let Some(texts) = column.cells().as_text().filter(|_| self.conversion.is_none()) else { return };
        let number = |text| Some((text, Decimal::parse(text)?));
        let Some(mut sample) = texts.iter().flatten().take(100).map(number).collect::<Option<Vec<_>>>()
        else {
            return;
        };
        sample.sort_by_key(|(text, _)| *text);
        if !sample.is_sorted_by(|(_, earlier), (_, later)| earlier.compare(*later).is_le()) {
            let name = &column.name;
            let warning = format!(
                "`{name}` is text, in which 10 comes before 9; to compare numbers, add \"as\": \"decimal\""
            );
            output.warn(&format!("order of {name}"), warning);
        }
    }
}

//! A field that a sort or an aggregate reads, as the type that its `as` names.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use pipeline_api::{Batch, Builder, Output, Rejects, Result, RunError};
use pipeline_data::{Column, Conversion, Decimal, FieldPath, Type};

#[derive(Clone)]
pub(super) struct Operand {
    pub path: FieldPath,
    pub conversion: Option<Conversion>,
    /// The numbers seen as text so far. `None` once the field has had a text that is not a number.
    numbers: Arc<Mutex<Option<NumbersAsText>>>,
}

impl Operand {
    pub(super) fn build(
        at: &[&str],
        field: &str,
        read_as: Option<&str>,
        builder: &mut Builder<'_>,
    ) -> Option<Self> {
        let read_as = builder.check(at, read_as.map(str::parse::<Type>).transpose());
        let numbers = Arc::new(Mutex::new(Some(NumbersAsText::default())));
        Some(Self { path: builder.field(at, field)?, conversion: read_as?.map(Conversion::to), numbers })
    }

    pub(super) fn read(&self, batch: &Batch, rejects: &mut Rejects, output: &mut Output) -> Result<Column> {
        let column = output.field(batch, &self.path)?;
        let Some(conversion) = &self.conversion else { return Ok(column) };
        Ok(rejects.convert(conversion, &column))
    }

    /// Call this for a field whose order matters. Numbers read from a CSV file are text, in which 10 sorts before 9.
    /// This fails if the field has held only numbers so far, and their order as text differs from their order as
    /// numbers.
    pub(super) fn check_order(&self, column: &Column) -> Result<()> {
        let mut numbers = self.numbers.lock();
        let (Some(seen), Some(texts), None) = (&mut *numbers, column.cells().as_text(), &self.conversion)
        else {
            return Ok(());
        };
        let are_all_numbers = texts.iter().flatten().all(|text| seen.add(text));
        if !seen.orders_agree() {
            let message = format!("`{}` holds numbers as text, in which 10 comes before 9", column.name);
            return Err(RunError::new(message)
                .advise("add \"as\": \"decimal\" to order them as numbers, or \"as\": \"string\" to order them as text"));
        } else if !are_all_numbers {
            *numbers = None;
        }
        Ok(())
    }
}

/// For each sign and each count of digits before the point, the lowest and the highest text. Within such a group, text
/// order is either numeric order or its reverse, so checking these extremes checks every value.
#[derive(Default)]
struct NumbersAsText(BTreeMap<(bool, usize), [String; 2]>);

impl NumbersAsText {
    /// Returns false if the text is not a plain number.
    fn add(&mut self, text: &str) -> bool {
        let digits = text.strip_prefix('-').unwrap_or(text);
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        if whole.is_empty() || !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
            return false;
        }
        let group = (digits.len() < text.len(), whole.len());
        let [first, last] = self.0.entry(group).or_insert_with(|| [text.into(), text.into()]);
        if text < first.as_str() {
            text.clone_into(first);
        } else if text > last.as_str() {
            text.clone_into(last);
        }
        true
    }

    fn orders_agree(&self) -> bool {
        let mut texts: Vec<&String> = self.0.values().flatten().collect();
        texts.sort();
        let numbers = texts.into_iter().filter_map(|text| Decimal::parse(text));
        numbers.is_sorted_by(|earlier, later| earlier.compare(*later).is_le())
    }
}

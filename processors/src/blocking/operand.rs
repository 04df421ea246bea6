//! A field that a blocking operator reads, as the type that its `as` names.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use pipeline_api::{Batch, Builder, Output, Rejects, Result, RunError};
use pipeline_data::{Column, Conversion, Decimal, FieldPath, Type};

const SAY_THE_TYPE: &str =
    "add \"as\": \"decimal\" to order them as numbers, or \"as\": \"string\" to order them as text";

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
            return Err(RunError::new(message).advise(SAY_THE_TYPE));
        } else if !are_all_numbers {
            *numbers = None;
        }
        Ok(())
    }

    /// Fails if [`Self::check_order`] has seen only numbers as text, and one number may have two spellings among them.
    pub(super) fn check_ties(&self) -> Result<()> {
        if self.numbers.lock().as_ref().is_some_and(NumbersAsText::may_respell) {
            let message = format!("`{}` holds numbers as text, in which 1.5 and 1.50 do not tie", self.path);
            return Err(RunError::new(message).advise(SAY_THE_TYPE));
        }
        Ok(())
    }
}

#[derive(Default)]
struct NumbersAsText {
    /// For each sign and each count of digits before the point, the lowest and the highest text. Within such a group,
    /// text order is either numeric order or its reverse, so checking these extremes checks every value.
    extremes: BTreeMap<(bool, usize), [String; 2]>,
    whole: Padding,
    fraction: Padding,
}

/// How the digits on one side of the point have been written.
#[derive(Default)]
struct Padding {
    first_length: Option<usize>,
    lengths_differ: bool,
    has_spare_zero: bool,
}

impl Padding {
    #[inline]
    fn add(&mut self, length: usize, has_spare_zero: bool) {
        self.lengths_differ |= *self.first_length.get_or_insert(length) != length;
        self.has_spare_zero |= has_spare_zero;
    }
}

impl NumbersAsText {
    /// Returns false if the text is not a plain number.
    fn add(&mut self, text: &str) -> bool {
        let digits = text.strip_prefix('-').unwrap_or(text);
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        if whole.is_empty() || !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
            return false;
        }
        self.whole.add(whole.len(), whole.len() > 1 && whole.starts_with('0'));
        self.fraction.add(fraction.len(), fraction.ends_with('0'));
        let group = (digits.len() < text.len(), whole.len());
        let [first, last] = self.extremes.entry(group).or_insert_with(|| [text.into(), text.into()]);
        if text < first.as_str() {
            text.clone_into(first);
        } else if text > last.as_str() {
            text.clone_into(last);
        }
        true
    }

    fn may_respell(&self) -> bool {
        [&self.whole, &self.fraction].iter().any(|side| side.lengths_differ && side.has_spare_zero)
    }

    fn orders_agree(&self) -> bool {
        let mut texts: Vec<&String> = self.extremes.values().flatten().collect();
        texts.sort();
        let numbers = texts.into_iter().filter_map(|text| Decimal::parse(text));
        numbers.is_sorted_by(|earlier, later| earlier.compare(*later).is_le())
    }
}

/// The columns as a batch of their own, in which they are named by number, since several may be of one field.
pub(super) fn numbered(columns: Vec<Column>, batch: &Batch) -> Batch {
    let renamed = |(index, column): (usize, Column)| Column { name: index.to_string().into(), ..column };
    Batch::new(
        columns.into_iter().enumerate().map(renamed).collect(),
        Arc::default(),
        batch.positions().clone(),
    )
}

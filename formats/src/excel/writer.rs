//! Writes a workbook. A value that a cell cannot hold exactly is written as text, and no text is ever a formula.

use std::{
    any::Any,
    borrow::Cow,
    collections::HashMap,
    io::{self, Write},
};

use indexmap::IndexMap;
use jiff::civil::{DateTime, date};
use pipeline_api::{
    Batch, Reason, Rejects, Result, RunError,
    format::{Compression, Draft, Encoder, Header, PartEncoder, stage_batch, staged_batches},
};
use pipeline_data::{Column, Decimal, Fault, Value, resolve};
use rust_xlsxwriter::{Format, Workbook, Worksheet, XlsxError};

const MAX_ROWS: u32 = 1_048_575;
const MAX_SHEETS: usize = 200;
/// In units of UTF-16.
const MAX_CELL_LENGTH: usize = 32_767;
const EXACT_DIGITS: u8 = 15;
/// Excel takes 1900 for a leap year, so its day numbers count from here only after that February.
const DAY_ZERO: DateTime = DateTime::constant(1899, 12, 30, 0, 0, 0, 0);

pub(super) const SHEET_NAMES: &str = r"a sheet's name has 1 to 31 characters, none of \ / ? * [ ] :, and no ' at either end, and is not History";

pub(super) fn is_sheet_name(name: &str) -> bool {
    rust_xlsxwriter::utility::check_sheet_name(name).is_ok()
        && !name.contains(char::is_control)
        && !name.eq_ignore_ascii_case("history")
}

/// The value as a cell's number, with its number format. `None` if that would change it.
fn as_number(value: &Value<'_>) -> Option<(f64, Cow<'static, str>)> {
    let days = |moment: DateTime| moment.duration_since(DAY_ZERO).as_millis() as f64 / 86_400_000.0;
    let clock =
        |nanos: i32| (nanos % 1_000_000 == 0).then_some(if nanos == 0 { "hh:mm:ss" } else { "hh:mm:ss.000" });
    let exact = |number: Decimal| {
        let format = if number.scale() == 0 {
            "0".into()
        } else {
            format!("0.{}", "0".repeat(number.scale().min(30).into())).into()
        };
        number.trimmed().fits(EXACT_DIGITS).then(|| (number.to_double(), format))
    };
    match value {
        Value::Integer(number) => exact(i64::from(*number).into()),
        Value::Long(number) => exact((*number).into()),
        Value::Decimal(number) => exact(*number),
        Value::Double(number) if number.is_finite() => Some((*number, "General".into())),
        Value::Date(day) if *day >= date(1900, 3, 1) => Some((days((*day).into()), "yyyy-mm-dd".into())),
        Value::Time(time) => {
            Some((days(DAY_ZERO.date().to_datetime(*time)), clock(time.subsec_nanosecond())?.into()))
        }
        Value::DateTime(moment) if moment.date() >= date(1900, 3, 1) => {
            Some((days(*moment), format!("yyyy-mm-dd {}", clock(moment.subsec_nanosecond())?).into()))
        }
        _ => None,
    }
}

/// The formats that have been used, by their number format.
#[derive(Default)]
struct Formats(HashMap<Cow<'static, str>, Format>);

impl Formats {
    fn write(
        &mut self,
        sheet: &mut Worksheet,
        row: u32,
        column: u16,
        value: Value<'_>,
    ) -> Result<(), XlsxError> {
        let mut format = |code: Cow<'static, str>| {
            self.0.entry(code).or_insert_with_key(|code| Format::new().set_num_format(&**code)).clone()
        };
        match (as_number(&value), value) {
            (_, Value::Null) => return Ok(()),
            (_, Value::Boolean(flag)) => sheet.write_boolean(row, column, flag),
            (Some((number, code)), _) => sheet.write_number_with_format(row, column, number, &format(code)),
            // With this format, the text stays text when somebody edits the cell.
            (None, value) => {
                sheet.write_string_with_format(row, column, value.into_text(), &format("@".into()))
            }
        }
        .map(drop)
    }
}

pub(super) struct ExcelEncoder {
    pub sheet: String,
    pub sheet_by: Option<String>,
}

impl ExcelEncoder {
    fn naming_column<'a>(&self, batch: &'a Batch) -> Option<&'a Column> {
        resolve(self.sheet_by.as_ref()?, batch.field_names()).map(|place| &batch.columns[place])
    }

    fn sheet_of<'a>(&'a self, column: Option<&'a Column>, row: usize) -> Cow<'a, str> {
        column
            .map(|column| column.cells().get(row))
            .filter(|value| !value.is_null())
            .map_or(self.sheet.as_str().into(), Value::into_text)
    }

    /// Returns the fields, and the width of each one's column.
    fn survey(&self, draft: &mut Draft<'_>) -> Result<(Header, Vec<usize>)> {
        let (mut header, mut widths) = (Header::default(), Vec::new());
        staged_batches(draft, |batch| {
            let columns = header.arrange(&batch)?;
            widths.extend(
                header.fields[widths.len()..].iter().map(|name| name.chars().count()).collect::<Vec<_>>(),
            );
            for (column, width) in columns.iter().zip(&mut widths) {
                let lengths = (0..batch.len()).map(|row| column.cells().get(row).into_text().chars().count());
                *width = lengths.fold(*width, usize::max);
            }
            Ok(())
        })?;
        Ok((header, widths))
    }

    /// Adds the draft's sheets to the workbook.
    fn write(&self, mut draft: Draft<'_>, workbook: &mut Workbook) -> Result<()> {
        let (mut header, widths) = self.survey(&mut draft)?;
        let (first, mut formats, names) =
            (workbook.worksheets().len(), Formats::default(), header.fields.clone());
        let add_sheet = |workbook: &mut Workbook, name: &str| -> Result<(), XlsxError> {
            let sheet =
                workbook.add_worksheet_with_constant_memory()?.set_name(name)?.set_freeze_panes(1, 0)?;
            for (column, (name, width)) in (0..).zip(names.iter().zip(&widths)) {
                sheet.set_column_width(column, (width + 2).min(60) as f64)?;
                sheet.write_string_with_format(
                    0,
                    column,
                    name,
                    &Format::new().set_bold().set_num_format("@"),
                )?;
            }
            Ok(())
        };
        // The last row of each sheet. Names that differ only in case are one sheet.
        let mut last_rows = IndexMap::<String, u32>::new();
        staged_batches(&mut draft, |batch| {
            let (columns, naming) = (header.arrange(&batch)?, self.naming_column(&batch));
            let cells: Vec<_> = columns.iter().map(Column::cells).collect();
            for row in 0..batch.len() {
                let name = self.sheet_of(naming, row);
                let entry = last_rows.entry(name.to_lowercase());
                let (index, last) = (first + entry.index(), entry.or_insert(0));
                if *last == MAX_ROWS || index == MAX_SHEETS {
                    return Err(RunError::new(format!(
                        "a workbook holds {MAX_SHEETS} sheets, each of {MAX_ROWS} records"
                    ))
                    .advise("write CSV, or divide the records with `sheet_by` or `partition_by`"));
                } else if *last == 0 {
                    add_sheet(workbook, &name).map_err(failed)?;
                }
                *last += 1;
                let sheet = workbook.worksheet_from_index(index).map_err(failed)?;
                (0..)
                    .zip(&cells)
                    .try_for_each(|(column, cells)| formats.write(sheet, *last, column, cells.get(row)))
                    .map_err(failed)?;
            }
            Ok(())
        })?;
        if last_rows.is_empty() {
            add_sheet(workbook, &self.sheet).map_err(failed)?;
        }
        Ok(())
    }
}

fn failed(error: XlsxError) -> RunError {
    RunError::new(format!("cannot write the workbook: {error}"))
}

impl PartEncoder for ExcelEncoder {
    fn finish_together(
        &self,
        parts: Vec<(&dyn PartEncoder, Draft<'_>)>,
        out: &mut (dyn Write + Send),
    ) -> Result<()> {
        let mut workbook = Workbook::new();
        for (encoder, draft) in parts {
            let encoder = (encoder as &dyn Any).downcast_ref::<Self>();
            encoder
                .ok_or_else(|| RunError::internal("a part of a workbook is no sheet"))?
                .write(draft, &mut workbook)?;
        }
        workbook.save_to_writer(out).map_err(failed)
    }

    fn part_name(&self) -> Option<&str> {
        self.sheet_by.is_none().then_some(&self.sheet)
    }
}

impl Encoder for ExcelEncoder {
    fn reject_unwritable(&self, batch: &Batch, rejects: &mut Rejects) {
        let (cells, naming) =
            (batch.columns.iter().map(Column::cells).collect::<Vec<_>>(), self.naming_column(batch));
        let is_too_long = |value: Value<'_>| {
            value.byte_size() > MAX_CELL_LENGTH / 8
                && value.into_text().encode_utf16().count() > MAX_CELL_LENGTH
        };
        for row in 0..batch.len() {
            let (cause, field) = if let Some(place) =
                cells.iter().position(|cells| is_too_long(cells.get(row)))
            {
                ("a cell holds 32,767 characters", Some(&*batch.columns[place].name))
            } else if naming.is_some() && !is_sheet_name(&self.sheet_of(naming, row)) {
                (SHEET_NAMES, self.sheet_by.as_deref())
            } else if cells.iter().all(|cells| cells.is_null(row) || cells.get(row).as_str() == Some("")) {
                ("every field is null or empty, and readers skip such a row", None)
            } else {
                continue;
            };
            rejects.add(row, Reason::new(Fault::new("excel", cause), field));
        }
    }

    fn append(&self, batch: &Batch, _: &mut Header, out: &mut Vec<u8>) -> Result<()> {
        match &self.sheet_by {
            Some(name) if self.naming_column(batch).is_none() && !batch.is_sparse => {
                Err(RunError::new(format!("`sheet_by` names `{name}`, which the records lack")))
            }
            _ => stage_batch(batch, out),
        }
    }

    fn finish(
        &self,
        draft: Draft<'_>,
        _: Option<Compression>,
        out: &mut (dyn Write + Send),
    ) -> io::Result<()> {
        self.finish_together(vec![(self, draft)], out).map_err(io::Error::other)
    }

    fn as_part(&self) -> Option<&dyn PartEncoder> {
        Some(self)
    }
}

//! Copies one sheet of a workbook out as CSV.

use std::{
    collections::HashSet,
    io::{BufReader, BufWriter, Read, Seek, Write},
    ops::Range,
};

use calamine::{Data, DataRef, Reader, SheetType, SheetVisible, Sheets, Xls, Xlsx};
use pipeline_api::MAX_FIELDS;
use pipeline_data::{did_you_mean, resolve};
use regex::bytes::regex;
use tempfile::SpooledTempFile;

use super::{cell, types::CellTypes};

/// A larger copy of a sheet goes to a temporary file.
const MAX_COPY_IN_MEMORY: usize = 1 << 20;
/// The parts of an `.xlsx` file other than its sheets, such as its table of texts, are read into memory.
const MAX_PART_BYTES: u64 = 512 << 20;

pub(super) trait WorkbookBytes: Read + Seek {}

impl<T: Read + Seek> WorkbookBytes for T {}

type WorkbookError = Box<dyn std::error::Error>;

struct Workbook {
    sheets: Sheets<BufReader<Box<dyn WorkbookBytes>>>,
    /// The program that wrote the workbook computes no formula, and saves 0 for each unless it is handed a result.
    has_placeholders: bool,
}

/// What a first pass over a sheet finds.
struct SheetExtent {
    sheet: String,
    /// The columns that the sheet fills.
    columns: Range<usize>,
    /// The columns in which some date has a time of day.
    timed_columns: HashSet<usize>,
}

/// Copies out `sheet`, or else the only visible sheet that holds data.
pub(super) fn sheet_as_csv(
    file: Box<dyn WorkbookBytes>,
    sheet: Option<&str>,
) -> Result<(SpooledTempFile, CellTypes), WorkbookError> {
    let mut workbook = open(file)?;
    let extent = choose(&mut workbook, sheet)?;
    write_csv(&mut workbook, &extent)
}

fn open(mut file: Box<dyn WorkbookBytes>) -> Result<Workbook, WorkbookError> {
    let mut magic = Vec::new();
    file.by_ref().take(2).read_to_end(&mut magic)?;
    file.rewind()?;
    match &magic[..] {
        b"" => Err("the file is empty".into()),
        b"PK" => {
            check_sizes(&mut file)?;
            let has_placeholders = is_from_xlsxwriter(&mut file).unwrap_or(false);
            file.rewind()?;
            Ok(Workbook { sheets: Sheets::Xlsx(Xlsx::new(BufReader::new(file))?), has_placeholders })
        }
        b"\xd0\xcf" => {
            Ok(Workbook { sheets: Sheets::Xls(Xls::new(BufReader::new(file))?), has_placeholders: false })
        }
        _ => Err("it is not an Excel workbook; if it is text, set \"format\": \"csv\"".into()),
    }
}

/// Refuses a small file that would unpack to more than memory holds. A damaged one is left for its reader to describe.
fn check_sizes(file: impl Read + Seek) -> Result<(), WorkbookError> {
    let Ok(mut archive) = zip::ZipArchive::new(file) else { return Ok(()) };
    for index in 0..archive.len() {
        let Ok(part) = archive.by_index_raw(index) else { continue };
        let is_held = |name: &str| {
            name.ends_with(".xml") && !name.contains("worksheets/") && !name.contains("pivotCache/")
        };
        if part.size() > MAX_PART_BYTES && std::str::from_utf8(part.name_raw()).is_ok_and(is_held) {
            return Err(format!(
                "its texts or styles take over {} MiB; save it as CSV",
                MAX_PART_BYTES >> 20
            )
            .into());
        }
    }
    Ok(())
}

/// XlsxWriter and its ports ask for a full calculation on loading, under a fixed id. Excel drops both when it saves.
fn is_from_xlsxwriter(file: impl Read + Seek) -> Result<bool, WorkbookError> {
    let mut xml = Vec::new();
    zip::ZipArchive::new(file)?.by_name("xl/workbook.xml")?.take(16 << 20).read_to_end(&mut xml)?;
    Ok(regex!(r#"<calcPr calcId="124519"[^>]* fullCalcOnLoad="1""#).is_match(&xml))
}

/// Calls `visit` with the row, the column and the value of each filled cell, in order.
fn each_cell(
    workbook: &mut Workbook,
    sheet: &str,
    mut visit: impl FnMut(usize, usize, &Data) -> Result<(), WorkbookError>,
) -> Result<(), WorkbookError> {
    let mut visit =
        |row, column, value: &Data| if *value == Data::Empty { Ok(()) } else { visit(row, column, value) };
    let Workbook { sheets, has_placeholders } = workbook;
    // An `.xlsx` sheet is streamed, since loading its range takes memory for every cell up to the farthest stray value.
    if let Sheets::Xlsx(workbook) = sheets {
        let is_1904 = workbook.has_1904_epoch();
        let mut cells = workbook.worksheet_cells_reader(sheet)?;
        let meanings: Vec<_> = cells.styles().iter().map(cell::NumberMeaning::of).collect();
        // `calamine` gives a cell's formula or its style but not both, so a workbook whose styles matter takes a second pass.
        let needs_styles = meanings.iter().any(Option::is_some);
        while let Some(cell) = cells.next_cell_with_formula()? {
            let (row, column) = cell.pos;
            let is_unsaved =
                cell.value == DataRef::Empty || (*has_placeholders && cell::is_zero(&cell.value));
            if cell.formula.is_some() && is_unsaved {
                return Err(format!(
                    "a formula in row {} has no saved result; open the workbook, recalculate it and save it",
                    row + 1
                )
                .into());
            }
            if !needs_styles {
                visit(row as usize, column as usize, &cell.value.into())?;
            }
        }
        if !needs_styles {
            return Ok(());
        }
        drop(cells);
        let mut cells = workbook.worksheet_cells_reader(sheet)?;
        while let Some((cell, style)) = cells.next_cell_with_style_id()? {
            let (row, column) = cell.get_position();
            let value = match (cell.get_value(), meanings.get(style)) {
                (DataRef::Float(number), Some(Some(meaning))) => meaning.apply(*number, is_1904),
                (value, _) => value.clone().into(),
            };
            visit(row as usize, column as usize, &value)?;
        }
        return Ok(());
    }
    let range = sheets.worksheet_range(sheet)?;
    let (top, left) = range.start().unwrap_or_default();
    range
        .used_cells()
        .try_for_each(|(row, column, value)| visit(top as usize + row, left as usize + column, value))
}

/// Finds the sheet to read.
fn choose(workbook: &mut Workbook, wanted: Option<&str>) -> Result<SheetExtent, WorkbookError> {
    let sheets: Vec<_> = workbook
        .sheets
        .sheets_metadata()
        .iter()
        .filter(|sheet| sheet.typ == SheetType::WorkSheet)
        .cloned()
        .collect();
    let names = || sheets.iter().map(|sheet| sheet.name.as_str());
    let candidates = match wanted {
        Some(name) => vec![
            &sheets[resolve(name, names())
                .ok_or_else(|| format!("it has no sheet `{name}`{}", did_you_mean(name, names())))?],
        ],
        None => sheets.iter().filter(|sheet| sheet.visible == SheetVisible::Visible).collect(),
    };
    let mut filled = Vec::new();
    for sheet in &candidates {
        let (mut first, mut end) = (usize::MAX, 0);
        let mut timed_columns = HashSet::new();
        each_cell(workbook, &sheet.name, |_, column, value| {
            (first, end) = (first.min(column), end.max(column + 1));
            timed_columns.extend(cell::has_date_and_time(value).then_some(column));
            Ok(())
        })?;
        filled.extend((end > 0).then(|| SheetExtent {
            sheet: sheet.name.clone(),
            columns: first..end,
            timed_columns,
        }));
    }
    match &filled[..] {
        [] => {
            let sheet = candidates.first().ok_or("it has no sheet")?.name.clone();
            Ok(SheetExtent { sheet, columns: 0..0, timed_columns: HashSet::new() })
        }
        [only] if only.columns.len() > MAX_FIELDS => {
            Err(format!("the sheet has more than {MAX_FIELDS} columns").into())
        }
        [_] => Ok(filled.remove(0)),
        _ => Err(format!(
            "it has several sheets; set `sheet` to one of {}",
            filled.iter().map(|extent| &*extent.sheet).collect::<Vec<_>>().join(", ")
        )
        .into()),
    }
}

fn write_csv(
    workbook: &mut Workbook,
    SheetExtent { sheet, columns, timed_columns }: &SheetExtent,
) -> Result<(SpooledTempFile, CellTypes), WorkbookError> {
    let mut out = BufWriter::new(SpooledTempFile::new(MAX_COPY_IN_MEMORY));
    let mut cells = vec![String::new(); columns.len()];
    let (mut current, mut types) = (0, CellTypes::new(columns.len()));
    each_cell(workbook, sheet, |row, column, value| {
        if row < current {
            return Err("its rows are out of order".into());
        }
        if row > current {
            write!(out, "{}{}", cells.join(","), "\n".repeat(row - current))?;
            cells.iter_mut().for_each(String::clear);
            current = row;
        }
        cells[column - columns.start] = cell::text(value, timed_columns.contains(&column));
        types.add(row as u64 + 1, column - columns.start, value);
        Ok(())
    })?;
    writeln!(out, "{}", cells.join(","))?;
    let mut file = out.into_inner()?;
    file.rewind()?;
    Ok((file, types))
}

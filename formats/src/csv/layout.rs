//! Finds a file's delimiter, title lines and header from its first rows. `docs/formats.md` states the rules.
//!
//! Messages give lines and positions, never a cell: what seems a header may be someone's record.

use std::collections::HashMap;

use pipeline_api::MAX_FIELDS;

use super::{
    named_columns::is_header,
    options::CsvOptions,
    tokenizer::{CsvDialect, RowKind, Tokens},
};

const DELIMITERS: [(u8, &str); 4] =
    [(b',', "commas"), (b';', "semicolons"), (b'\t', "tabs"), (b'|', "pipes")];
pub(super) const SAMPLE_ROWS: usize = 200;
const MAX_TITLES: usize = 20;

pub(super) struct CsvLayout {
    pub dialect: CsvDialect,
    pub names: Vec<String>,
    /// The most cells that a row may have; the cells past the names must be empty.
    pub width: usize,
    /// The rows before the first record, and how many of them are neither the header nor a record.
    pub leading_rows: usize,
    pub skipped_rows: usize,
}

/// A row of the sample that isn't blank.
struct SampleLine {
    /// The row's place among all the rows of the sample.
    index: usize,
    /// The line of the file on which the row starts.
    number: u64,
    /// The line on which the next row starts.
    end: u64,
    cells: Vec<String>,
    /// The row has no broken quote.
    is_sound: bool,
    /// A space or a quote follows each of the row's delimiters.
    is_spaced: bool,
}

impl SampleLine {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.trim().is_empty()).count()
    }

    /// The row's width without the empty cells at its end.
    fn filled_width(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.trim().is_empty()).map_or(0, |last| last + 1)
    }

    /// Whether some cell looks like a value and not a name. Years are common as names, and so are the positions
    /// 0, 1, 2 and so on, so neither counts.
    fn holds_data(&self) -> bool {
        let is_name = |(index, cell): (usize, &String)| {
            !is_data(cell)
                || cell.trim().parse().is_ok_and(|number: usize| {
                    (1900..2100).contains(&number)
                        || (number == index
                            && self.cells.len() > 1
                            && self.cells[0].trim() == "0"
                            && self.cells[1].trim() == "1")
                })
        };
        !self.cells.iter().enumerate().all(is_name)
    }
}

/// Whether a cell looks like a number, a date, a time or an e-mail address.
fn is_data(cell: &str) -> bool {
    let is_address = cell
        .split_once('@')
        .is_some_and(|(user, domain)| !user.is_empty() && domain.contains('.') && !cell.trim().contains(' '));
    is_address
        || (cell.contains(|c: char| c.is_ascii_digit())
            && cell.chars().all(|c| c.is_ascii_digit() || " +-.,:/".contains(c)))
}

/// The sample as it reads with one of the possible delimiters.
struct Candidate {
    dialect: CsvDialect,
    lines: Vec<SampleLine>,
    /// How many of the lines are titles.
    titles: usize,
    /// Set if the first lines could be either titles or the start of a single column: the number of the last such line.
    doubtful_title: Option<u64>,
}

impl Candidate {
    fn new(sample: &[u8], is_last: bool, first_line: u64, dialect: CsvDialect, options: &CsvOptions) -> Self {
        let mut tokens = Tokens::default();
        tokens.scan(sample, is_last, SAMPLE_ROWS, dialect);
        let lines = tokens.rows.iter().enumerate().filter(|(_, row)| row.kind != RowKind::Comment).map(
            |(index, row)| {
                let cell = |index| {
                    let span = tokens.cell(row, index);
                    let start = span.start + dialect.padding(sample, span.start, index > 0);
                    String::from_utf8_lossy(&dialect.unquote(&sample[start..span.end])).into_owned()
                };
                // Many writers leave the space out before a quote, as other readers would miss the quote.
                let is_spaced = (1..row.width())
                    .map(|index| &sample[tokens.cell(row, index)])
                    .all(|cell| matches!(cell, [] | [b' ', ..]) || dialect.is_quoted(cell));
                let is_sound = row.kind == RowKind::Cells;
                let cells = if is_sound {
                    (0..row.width().min(MAX_FIELDS + 1)).map(cell).collect()
                } else {
                    vec!["?".to_owned()]
                };
                SampleLine {
                    index,
                    number: first_line + row.line,
                    end: first_line + tokens.rows.get(index + 1).map_or(tokens.lines, |next| next.line),
                    cells,
                    is_sound,
                    is_spaced,
                }
            },
        );
        let mut candidate = Self {
            dialect,
            lines: lines.filter(|line| line.filled() > 0).collect(),
            titles: 0,
            doubtful_title: None,
        };
        if options.skip_lines.is_none() && options.header.unwrap_or(options.columns.is_none()) {
            candidate.find_titles();
        }
        candidate
    }

    /// Applies the rules for titles, and sets `titles` or `doubtful_title`.
    fn find_titles(&mut self) {
        let titles = self.lines.iter().take(MAX_TITLES).take_while(|line| line.filled() == 1).count();
        let (above, [header, below @ ..]) = self.lines.split_at(titles) else { return };
        let Some(title) = above.last() else { return };
        let names: Vec<String> =
            header.cells[..header.filled_width()].iter().map(|name| name.trim().to_owned()).collect();
        let as_wide = below.iter().filter(|line| line.cells.len() >= names.len()).count();
        if header.filled() < 2
            || header.holds_data()
            || repeated(&names).is_some()
            || as_wide * 2 <= below.len().saturating_sub(1) && !below.is_empty()
        {
            return;
        }
        // `name` above `Smith, John` and `Doe, Jane` has the same shape as a title above a header and a record.
        let is_set_off = title.cells.len() > 1 || title.index + 1 < header.index;
        let contrasts = below.iter().any(|line| line.cells.iter().any(|cell| is_data(cell)));
        let is_prose = header.cells[1..].iter().all(|cell| cell.starts_with(' '));
        let is_phrase = above[0].cells[0].trim().contains(|c: char| !c.is_alphanumeric() && c != '_');
        let looks_titled = match above {
            [_] => is_set_off || contrasts || (is_phrase && !is_prose),
            // Several lines could also be a header and its records, above a stray row.
            _ => title.cells.len() > 1 || (is_phrase && !below.is_empty() && (is_set_off || contrasts)),
        };
        if looks_titled {
            self.titles = titles;
        } else if !below.is_empty() || titles == 1 {
            self.doubtful_title = Some(title.number);
        }
    }

    /// The first line below the titles.
    fn first(&self) -> Option<&SampleLine> {
        self.lines.get(self.titles)
    }

    /// The second line, if the first looks like headings for groups of columns and the second like the columns' names.
    fn second_header(&self) -> Option<&SampleLine> {
        let [groups, names, records @ ..] = self.lines.get(self.titles..)? else { return None };
        let is_data_in_all = |column: usize| {
            records.iter().all(|line| line.cells.get(column).is_some_and(|cell| is_data(cell)))
        };
        let is_header = groups.filled() < names.filled()
            && names.filled() == names.filled_width()
            && names.filled_width() <= groups.cells.len()
            && !names.holds_data()
            && !records.is_empty()
            && (0..names.filled_width()).any(is_data_in_all);
        is_header.then_some(names)
    }

    /// The lines that are as wide as the first, including the first. There are none if the first has a single cell.
    fn agreeing(&self) -> impl Iterator<Item = &SampleLine> {
        let first = self.first().filter(|first| first.is_sound && first.cells.len() > 1);
        let agrees = move |line: &&SampleLine| {
            first.is_some_and(|first| {
                line.is_sound
                    && line.cells.len() >= first.filled_width()
                    && line.filled_width() <= first.cells.len()
            })
        };
        self.lines[self.titles..].iter().filter(agrees)
    }

    /// How many of the lines are [agreeing](Self::agreeing), in thousandths. `None` for a single column.
    fn agreement(&self) -> Option<usize> {
        Some(self.agreeing().count())
            .filter(|count| *count > 0)
            .map(|count| count * 1000 / (self.lines.len() - self.titles))
    }
}

/// The positions, from 1, of the first name that comes twice.
pub(super) fn repeated(names: &[String]) -> Option<(usize, usize)> {
    let mut seen = HashMap::new();
    (1..).zip(names).find_map(|(position, name)| Some((seen.insert(name, position)?, position)))
}

/// Picks the candidate whose lines agree most on their width. A tie is an error.
fn choose(mut candidates: Vec<Candidate>) -> Result<Candidate, String> {
    // A line that is a record under one delimiter is never promoted to header under another.
    let records: Vec<_> = candidates
        .iter()
        .flat_map(|candidate| candidate.agreeing().skip(1))
        .map(|line| line.number..line.end)
        .collect();
    for candidate in &mut candidates {
        if candidate
            .first()
            .is_some_and(|header| records.iter().any(|record| record.contains(&header.number)))
        {
            candidate.titles = 0;
        }
    }
    let name = |candidate: &Candidate| {
        DELIMITERS.iter().find(|(byte, _)| *byte == candidate.dialect.delimiter).map_or("", |(_, name)| name)
    };
    let best = candidates.iter().filter_map(Candidate::agreement).max();
    let fitting: Vec<usize> =
        (0..candidates.len()).filter(|&index| candidates[index].agreement() == best).collect();
    match (best, &fitting[..]) {
        (Some(_), [first, second, ..]) => Err(format!(
            "its cells could be separated by {} or by {}; set `delimiter`",
            name(&candidates[*first]),
            name(&candidates[*second])
        )),
        (None, _) if let Some(line) = candidates.iter().find_map(|candidate| candidate.doubtful_title) => {
            Err(format!(
                "line {line} could be a title above the header, or part of a single column; set `skip_lines` to {line} if it is a title, or to 0 if not"
            ))
        }
        _ => Ok(candidates.swap_remove(fitting[0])),
    }
}

impl CsvLayout {
    /// `None` when the sample has nothing but blank rows and comments.
    pub(super) fn find(
        sample: &[u8],
        is_last: bool,
        first_line: u64,
        options: &CsvOptions,
    ) -> Result<Option<Self>, String> {
        let delimiters =
            options.delimiter.map_or_else(|| DELIMITERS.map(|(byte, _)| byte).to_vec(), |set| vec![set]);
        let read = |delimiter| {
            let dialect = options.dialect(delimiter);
            let read = |dialect| Candidate::new(sample, is_last, first_line, dialect, options);
            let plain = read(dialect);
            let pads_names = |first: &SampleLine| {
                first.is_spaced
                    && first.cells.iter().skip(1).any(|cell| cell.starts_with(' '))
                    && !first.cells.iter().any(|cell| cell.ends_with(' '))
            };
            let spaced = (options.delimiter.is_none() && plain.first().is_some_and(pads_names))
                .then(|| read(CsvDialect { is_spaced: true, ..dialect }));
            spaced
                .filter(|spaced| {
                    spaced.titles == plain.titles
                        && spaced.lines[spaced.titles..].iter().all(|line| line.is_spaced)
                })
                .unwrap_or(plain)
        };
        let candidate = choose(delimiters.into_iter().map(read).collect())?;
        let Some(first) = candidate.first() else { return Ok(None) };
        let cells: Vec<String> = first.cells.iter().map(|cell| cell.trim().to_owned()).collect();
        let has_header = match &options.columns {
            Some(names) => is_header(&cells, first.number, names, options.header)?,
            None => options.header.unwrap_or(true),
        };
        let is_guessed =
            options.header.is_none() && options.skip_lines.is_none() && options.columns.is_none();
        if is_guessed && let Some(SampleLine { number, .. }) = candidate.second_header() {
            return Err(format!(
                "line {number} could be the second row of the header, or a record; set `skip_lines` to {} if it names the \
                 fields, or `header` to true if it is a record",
                number - 1
            ));
        }
        let names = match &options.columns {
            Some(names) => names.clone(),
            None if cells.len() > MAX_FIELDS => {
                return Err(format!(
                    "line {} has more than {MAX_FIELDS} cells, the most that a file may have",
                    first.number
                ));
            }
            None if has_header => names_in(first, &cells[..first.filled_width()], options)?,
            None => (0..cells.len()).map(|index| index.to_string()).collect(),
        };
        // A delimiter at the end of every record is an unnamed column, whether or not the header has one too.
        let records = &candidate.lines[candidate.titles + usize::from(has_header)..];
        let padded =
            |line: &SampleLine| line.cells.len() == names.len() + 1 && line.filled_width() <= names.len();
        let width = names.len() + usize::from(!records.is_empty() && records.iter().all(padded));
        Ok(Some(Self {
            dialect: candidate.dialect,
            width: if has_header { width.max(cells.len()) } else { width },
            names,
            leading_rows: if has_header { first.index + 1 } else { 0 },
            skipped_rows: if has_header { first.index } else { 0 },
        }))
    }
}

/// The names of the fields, from the trimmed cells of the header.
fn names_in(header: &SampleLine, cells: &[String], options: &CsvOptions) -> Result<Vec<String>, String> {
    let line = header.number;
    if !header.is_sound {
        return Err(format!("the header on line {line} has a broken quote; correct it, or set `quote`"));
    }
    if cells.iter().any(|cell| cell.contains(['\u{fffd}', '\0'])) {
        return Err(format!(
            "the header on line {line} is not text in the file's encoding; set `encoding`, such as windows-1252"
        ));
    }
    if options.header.is_none() && header.holds_data() {
        return Err(format!(
            "line {line} looks like a record, not a header; set `header` to false if it is one, or to true if it does name the fields"
        ));
    }
    let name = |(position, cell): (usize, &String)| {
        if cell.is_empty() { format!("column_{position}") } else { cell.clone() }
    };
    let names: Vec<String> = (1..).zip(cells).map(name).collect();
    match repeated(&names) {
        Some((first, second)) => Err(format!(
            "the header on line {line} gives cells {first} and {second} the same name; rename one, or set `columns` and \"header\": true"
        )),
        None => Ok(names),
    }
}

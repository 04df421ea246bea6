//! Finds a file's delimiter, title lines and header from its first rows. `docs/files.md` states the rules.
//!
//! Messages give lines and positions, never a cell: what seems a header may be someone's record.

use std::collections::HashMap;

use pipeline_api::MOST_FIELDS;

use super::{
    CsvOptions,
    tokenizer::{Dialect, Kind, Tokens},
};

const DELIMITERS: [(u8, &str); 4] =
    [(b',', "commas"), (b';', "semicolons"), (b'\t', "tabs"), (b'|', "pipes")];
pub(super) const SAMPLE_ROWS: usize = 200;
const MOST_TITLES: usize = 20;

pub(super) struct Layout {
    pub dialect: Dialect,
    pub names: Vec<String>,
    /// The most cells that a row may have; those past the names must be empty.
    pub width: usize,
    /// The rows before the first record, and how many of them are neither the header nor a record.
    pub leading_rows: usize,
    pub skipped_rows: usize,
}

/// A row of the sample that isn't blank.
struct Line {
    index: usize,
    number: u64,
    /// The number of the line after it.
    end: u64,
    cells: Vec<String>,
    is_sound: bool,
    /// A space or a quote follows each of its delimiters.
    is_spaced: bool,
}

impl Line {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.trim().is_empty()).count()
    }

    /// Its width without empty cells at the end.
    fn reach(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.trim().is_empty()).map_or(0, |last| last + 1)
    }

    /// Years, and the numbers 0, 1, 2 in their places, are common enough as names.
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

/// A number, a date, a time or an e-mail address.
fn is_data(cell: &str) -> bool {
    let is_address = cell
        .split_once('@')
        .is_some_and(|(user, domain)| !user.is_empty() && domain.contains('.') && !cell.trim().contains(' '));
    is_address
        || (cell.contains(|c: char| c.is_ascii_digit())
            && cell.chars().all(|c| c.is_ascii_digit() || " +-.,:/".contains(c)))
}

/// The sample as one delimiter would have it.
struct Reading {
    dialect: Dialect,
    lines: Vec<Line>,
    /// How many of the lines are titles.
    titles: usize,
    /// The last of the lines that could be titles, or the start of a single column.
    doubtful_title: Option<u64>,
}

impl Reading {
    fn new(sample: &[u8], is_last: bool, first_line: u64, dialect: Dialect, options: &CsvOptions) -> Self {
        let mut tokens = Tokens::default();
        tokens.scan(sample, is_last, SAMPLE_ROWS, dialect);
        let lines = tokens.rows.iter().enumerate().filter(|(_, row)| row.kind != Kind::Comment).map(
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
                let is_sound = row.kind == Kind::Cells;
                let cells = if is_sound {
                    (0..row.width().min(MOST_FIELDS + 1)).map(cell).collect()
                } else {
                    vec!["?".to_owned()]
                };
                Line {
                    index,
                    number: first_line + row.line,
                    end: first_line + tokens.rows.get(index + 1).map_or(tokens.lines, |next| next.line),
                    cells,
                    is_sound,
                    is_spaced,
                }
            },
        );
        let mut reading = Self {
            dialect,
            lines: lines.filter(|line| line.filled() > 0).collect(),
            titles: 0,
            doubtful_title: None,
        };
        if options.skip_lines.is_none() && options.header.unwrap_or(options.columns.is_none()) {
            reading.find_titles();
        }
        reading
    }

    fn find_titles(&mut self) {
        let titles = self.lines.iter().take(MOST_TITLES).take_while(|line| line.filled() == 1).count();
        let (above, [header, below @ ..]) = self.lines.split_at(titles) else { return };
        let Some(title) = above.last() else { return };
        let names: Vec<String> =
            header.cells[..header.reach()].iter().map(|name| name.trim().to_owned()).collect();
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

    fn first(&self) -> Option<&Line> {
        self.lines.get(self.titles)
    }

    /// The line below the first, if the first looks like headings for groups of columns, and this like their names.
    fn second_header(&self) -> Option<&Line> {
        let [groups, names, records @ ..] = self.lines.get(self.titles..)? else { return None };
        let is_data_in_all = |column: usize| {
            records.iter().all(|line| line.cells.get(column).is_some_and(|cell| is_data(cell)))
        };
        let is_header = groups.filled() < names.filled()
            && names.filled() == names.reach()
            && names.reach() <= groups.cells.len()
            && !names.holds_data()
            && !records.is_empty()
            && (0..names.reach()).any(is_data_in_all);
        is_header.then_some(names)
    }

    /// The lines that agree with the first on a width of several cells, the first among them.
    fn agreeing(&self) -> impl Iterator<Item = &Line> {
        let first = self.first().filter(|first| first.is_sound && first.cells.len() > 1);
        let agrees = move |line: &&Line| {
            first.is_some_and(|first| {
                line.is_sound && line.cells.len() >= first.reach() && line.reach() <= first.cells.len()
            })
        };
        self.lines[self.titles..].iter().filter(agrees)
    }

    /// In thousandths of the lines; `None` for a single column.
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

fn choose(mut readings: Vec<Reading>) -> Result<Reading, String> {
    // A line that is a record under one delimiter is never promoted to header under another.
    let records: Vec<_> = readings
        .iter()
        .flat_map(|reading| reading.agreeing().skip(1))
        .map(|line| line.number..line.end)
        .collect();
    for reading in &mut readings {
        if reading.first().is_some_and(|header| records.iter().any(|record| record.contains(&header.number)))
        {
            reading.titles = 0;
        }
    }
    let name = |reading: &Reading| {
        DELIMITERS.iter().find(|(byte, _)| *byte == reading.dialect.delimiter).map_or("", |(_, name)| name)
    };
    let best = readings.iter().filter_map(Reading::agreement).max();
    let fitting: Vec<usize> =
        (0..readings.len()).filter(|&index| readings[index].agreement() == best).collect();
    match (best, &fitting[..]) {
        (Some(_), [first, second, ..]) => Err(format!(
            "its cells could be separated by {} or by {}; set `delimiter`",
            name(&readings[*first]),
            name(&readings[*second])
        )),
        (None, _) if let Some(line) = readings.iter().find_map(|reading| reading.doubtful_title) => {
            Err(format!(
                "line {line} could be a title above the header, or part of a single column; set `skip_lines` to {line} if it is a title, or to 0 if not"
            ))
        }
        _ => Ok(readings.swap_remove(fitting[0])),
    }
}

impl Layout {
    /// `None` when the sample has nothing but blank rows and comments.
    pub(super) fn find(
        sample: &[u8],
        is_last: bool,
        first_line: u64,
        options: &CsvOptions,
    ) -> Result<Option<Self>, String> {
        let candidates =
            options.delimiter.map_or_else(|| DELIMITERS.map(|(byte, _)| byte).to_vec(), |set| vec![set]);
        let read = |delimiter| {
            let dialect = options.dialect(delimiter);
            let read = |dialect| Reading::new(sample, is_last, first_line, dialect, options);
            let plain = read(dialect);
            let pads_names = |first: &Line| {
                first.is_spaced
                    && first.cells.iter().skip(1).any(|cell| cell.starts_with(' '))
                    && !first.cells.iter().any(|cell| cell.ends_with(' '))
            };
            let spaced = (options.delimiter.is_none() && plain.first().is_some_and(pads_names))
                .then(|| read(Dialect { is_spaced: true, ..dialect }));
            spaced
                .filter(|spaced| {
                    spaced.titles == plain.titles
                        && spaced.lines[spaced.titles..].iter().all(|line| line.is_spaced)
                })
                .unwrap_or(plain)
        };
        let reading = choose(candidates.into_iter().map(read).collect())?;
        let Some(first) = reading.first() else { return Ok(None) };
        let cells: Vec<String> = first.cells.iter().map(|cell| cell.trim().to_owned()).collect();
        let spells = |names: &Vec<String>| {
            names.len() == first.reach()
                && names.iter().zip(&cells).all(|(name, cell)| pipeline_data::same_name(name, cell))
        };
        let has_header = options.header.unwrap_or_else(|| options.columns.as_ref().is_none_or(spells));
        let is_guessed =
            options.header.is_none() && options.skip_lines.is_none() && options.columns.is_none();
        if let Some(Line { number, .. }) = reading.second_header().filter(|_| is_guessed) {
            return Err(format!(
                "line {number} could be the second row of the header, or a record; set `skip_lines` to {} if it names the \
                 fields, or `header` to true if it is a record",
                number - 1
            ));
        }
        let names = match &options.columns {
            Some(names) => names.clone(),
            None if cells.len() > MOST_FIELDS => {
                return Err(format!(
                    "line {} has more than {MOST_FIELDS} cells, the most that a file may have",
                    first.number
                ));
            }
            None if has_header => names_in(first, &cells[..first.reach()], options)?,
            None => (0..cells.len()).map(|index| index.to_string()).collect(),
        };
        // A delimiter at the end of every record is an unnamed column, whether or not the header has one too.
        let records = &reading.lines[reading.titles + usize::from(has_header)..];
        let padded = |line: &Line| line.cells.len() == names.len() + 1 && line.reach() <= names.len();
        let width = names.len() + usize::from(!records.is_empty() && records.iter().all(padded));
        Ok(Some(Self {
            dialect: reading.dialect,
            width: if has_header { width.max(cells.len()) } else { width },
            names,
            leading_rows: if has_header { first.index + 1 } else { 0 },
            skipped_rows: if has_header { first.index } else { 0 },
        }))
    }
}

fn names_in(header: &Line, cells: &[String], options: &CsvOptions) -> Result<Vec<String>, String> {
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

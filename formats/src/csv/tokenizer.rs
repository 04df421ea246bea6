//! Finds the rows and cells in a buffer. It does no I/O and copies nothing.

use std::{borrow::Cow, ops::Range};

use wide::u8x16;

#[derive(Clone, Copy, Debug)]
pub(super) struct CsvDialect {
    pub delimiter: u8,
    pub quote: Option<u8>,
    pub escape: Option<u8>,
    pub comment: Option<u8>,
    /// Line breaks inside a row are not counted.
    pub numbers_rows: bool,
    /// A space after a delimiter belongs to the delimiter.
    pub is_spaced: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum RowKind {
    Cells,
    Comment,
    /// A row with this flaw or the next is cut to its first line, and reading goes on at the line below.
    /// Otherwise one stray quote would swallow the good rows after it.
    UnclosedQuote,
    TextAfterQuote,
}

#[derive(Clone, Debug)]
pub(super) struct TokenRow {
    pub kind: RowKind,
    /// The lines before the row in the buffer.
    pub line: u64,
    /// The row's part of [`Tokens::bounds`]: where each cell starts, and one past where the last ends.
    bounds: Range<u32>,
}

#[derive(Default)]
pub(super) struct Tokens {
    pub rows: Vec<TokenRow>,
    bounds: Vec<u32>,
    /// The bytes and lines that the rows take up, line ends included.
    pub length: usize,
    pub lines: u64,
}

impl TokenRow {
    pub(super) fn width(&self) -> usize {
        self.bounds.len() - 1
    }
}

impl Tokens {
    /// A cell as it stands in the buffer, with any quotes.
    #[inline]
    pub(super) fn cell(&self, row: &TokenRow, index: usize) -> Range<usize> {
        let at = row.bounds.start as usize + index;
        self.bounds[at] as usize..self.bounds[at + 1] as usize - 1
    }

    /// Where each of a row's cells starts, and one past where the last ends.
    #[inline]
    pub(super) fn bounds(&self, row: &TokenRow) -> &[u32] {
        &self.bounds[row.bounds.start as usize..row.bounds.end as usize]
    }

    /// A row without its line end.
    pub(super) fn span(&self, row: &TokenRow) -> Range<usize> {
        self.cell(row, 0).start..self.cell(row, row.width() - 1).end
    }

    /// Finds up to `max_rows` whole rows. Unless `is_last`, a row that may go on past the buffer is left out.
    pub(super) fn scan(&mut self, text: &[u8], is_last: bool, max_rows: usize, dialect: CsvDialect) {
        self.rows.clear();
        self.bounds.clear();
        (self.length, self.lines) = (0, 0);
        let mut scanner = Scanner::new(text, is_last, dialect);
        while self.rows.len() < max_rows && self.length < text.len() {
            let first = self.bounds.len();
            self.bounds.push(self.length as u32);
            scanner.inner_lines = 0;
            let scanned = if dialect.comment == Some(text[self.length]) {
                Err(ScanStop::Flawed(RowKind::Comment))
            } else {
                scanner.row(self.length, &mut self.bounds)
            };
            let (kind, end) = match scanned {
                Ok(end) => (RowKind::Cells, end),
                Err(ScanStop::Incomplete) => return,
                Err(ScanStop::Flawed(kind)) => {
                    self.bounds.truncate(first + 1);
                    scanner.inner_lines = 0;
                    (
                        kind,
                        memchr::memchr2(b'\n', b'\r', &text[self.length..])
                            .map_or(text.len(), |found| self.length + found),
                    )
                }
            };
            let next = match text[end..] {
                [b'\r', b'\n', ..] => end + 2,
                [] | [b'\r'] if !is_last => return,
                _ => text.len().min(end + 1),
            };
            if kind != RowKind::Cells || next != end + 1 {
                scanner.seek(next);
            }
            self.bounds.push(end as u32 + 1);
            self.rows.push(TokenRow {
                kind,
                line: self.lines,
                bounds: first as u32..self.bounds.len() as u32,
            });
            self.length = next;
            self.lines += 1 + if dialect.numbers_rows { 0 } else { scanner.inner_lines };
        }
    }
}

impl CsvDialect {
    /// The bytes to pass over at the start of a cell: 1 or 0.
    #[inline]
    pub(super) fn padding(self, text: &[u8], start: usize, follows_delimiter: bool) -> usize {
        usize::from(self.is_spaced && follows_delimiter && text.get(start) == Some(&b' '))
    }

    #[inline]
    pub(super) fn is_quoted(self, cell: &[u8]) -> bool {
        cell.first().is_some_and(|first| Some(*first) == self.quote)
    }

    /// A cell's text, without its quotes and escapes.
    pub(super) fn unquote(self, cell: &[u8]) -> Cow<'_, [u8]> {
        let (inner, doubled) = match self.quote {
            Some(quote) if self.is_quoted(cell) => {
                (cell.get(1..memchr::memrchr(quote, cell).unwrap_or(0)).unwrap_or_default(), Some(quote))
            }
            _ => (cell, None),
        };
        let escapes = |byte: &u8| Some(*byte) == doubled || Some(*byte) == self.escape;
        if [doubled, self.escape]
            .into_iter()
            .flatten()
            .all(|special| memchr::memchr(special, inner).is_none())
        {
            return inner.into();
        }
        let mut bytes = inner.iter();
        std::iter::from_fn(|| {
            bytes.next().map(|byte| if escapes(byte) { *bytes.next().unwrap_or(byte) } else { *byte })
        })
        .collect()
    }
}

/// Why a row was not scanned to its end.
enum ScanStop {
    /// The row may go on past the buffer.
    Incomplete,
    Flawed(RowKind),
}

const BLOCK: usize = 64;

/// Steps from one special byte to the next, finding them a block at a time with vector compares.
struct Scanner<'a> {
    text: &'a [u8],
    is_last: bool,
    dialect: CsvDialect,
    specials: [u8x16; 5],
    block_start: usize,
    /// A bit for each special byte of the block that is yet to be visited.
    pending: u64,
    /// Line breaks inside the current row.
    inner_lines: u64,
}

impl<'a> Scanner<'a> {
    fn new(text: &'a [u8], is_last: bool, dialect: CsvDialect) -> Self {
        let specials = [
            dialect.delimiter,
            b'\n',
            b'\r',
            dialect.quote.unwrap_or(b'\n'),
            dialect.escape.unwrap_or(b'\n'),
        ];
        let mut scanner = Self {
            text,
            is_last,
            dialect,
            specials: specials.map(u8x16::splat),
            block_start: 0,
            pending: 0,
            inner_lines: 0,
        };
        scanner.seek(0);
        scanner
    }

    #[inline]
    fn seek(&mut self, position: usize) {
        let rest = self.text.get(position..).unwrap_or_default();
        self.block_start = position;
        self.pending = match rest.first_chunk::<BLOCK>() {
            Some(block) => self.find_specials(block),
            None => {
                let mut block = [0; BLOCK];
                block[..rest.len()].copy_from_slice(rest);
                self.find_specials(&block) & ((1 << rest.len()) - 1)
            }
        };
    }

    #[inline]
    fn find_specials(&self, block: &[u8; BLOCK]) -> u64 {
        block.as_chunks::<16>().0.iter().enumerate().fold(0, |mask, (index, lane)| {
            let lane = u8x16::from_array(*lane);
            let [a, b, c, d, e] = self.specials.map(|special| lane.simd_eq(special));
            mask | u64::from((a | b | c | d | e).to_bitmask()) << (index * 16)
        })
    }

    #[inline]
    fn next_special(&mut self) -> Option<usize> {
        while self.pending == 0 {
            if self.block_start + BLOCK >= self.text.len() {
                return None;
            }
            self.seek(self.block_start + BLOCK);
        }
        let position = self.block_start + self.pending.trailing_zeros() as usize;
        self.pending &= self.pending - 1;
        Some(position)
    }

    /// Notes where each further cell starts, and returns where the row ends.
    #[inline]
    fn row(&mut self, start: usize, bounds: &mut Vec<u32>) -> Result<usize, ScanStop> {
        let mut cell_start = start;
        while let Some(position) = self.next_special() {
            match self.text[position] {
                byte if byte == self.dialect.delimiter => {
                    cell_start = position + 1;
                    bounds.push(cell_start as u32);
                }
                b'\n' | b'\r' => return Ok(position),
                byte if Some(byte) == self.dialect.escape => self.skip_escaped(position),
                // A quote inside an unquoted cell is an ordinary character, as in `5" disk`.
                quote
                    if position
                        == cell_start + self.dialect.padding(self.text, cell_start, cell_start > start) =>
                {
                    self.quoted(quote)?
                }
                _ => {}
            }
        }
        Ok(self.text.len())
    }

    fn skip_escaped(&mut self, escape: usize) {
        self.inner_lines += u64::from(self.text.get(escape + 1) == Some(&b'\n'));
        self.seek(escape + 2);
    }

    /// Passes over a quoted cell, up to its closing quote.
    fn quoted(&mut self, quote: u8) -> Result<(), ScanStop> {
        while let Some(position) = self.next_special() {
            match (self.text[position], self.text.get(position + 1)) {
                (b'\r', Some(b'\n')) => {}
                (b'\n' | b'\r', _) => self.inner_lines += 1,
                (byte, _) if Some(byte) == self.dialect.escape => self.skip_escaped(position),
                (byte, next) if byte == quote && next == Some(&quote) => _ = self.next_special(),
                (byte, _) if byte == quote => {
                    let delimiter = self.dialect.delimiter;
                    return match self.text[position + 1..]
                        .iter()
                        .find(|&&byte| byte != b' ' || byte == delimiter)
                    {
                        Some(&byte) if byte != delimiter && byte != b'\n' && byte != b'\r' => {
                            Err(ScanStop::Flawed(match self.inner_lines {
                                0 => RowKind::TextAfterQuote,
                                _ => RowKind::UnclosedQuote,
                            }))
                        }
                        _ => Ok(()),
                    };
                }
                _ => {}
            }
        }
        Err(if self.is_last { ScanStop::Flawed(RowKind::UnclosedQuote) } else { ScanStop::Incomplete })
    }
}

//! Plain text for a terminal.

/// Aligns the columns. The first `text_columns` and the last column go to the left, and those between to the right.
pub fn table(rows: &[Vec<String>], text_columns: usize) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let line = |row: &Vec<String>| {
        let cell = |(column, cell): (usize, &String)| {
            let width = width(column);
            if column < text_columns || column + 1 == row.len() {
                format!("{cell:<width$}")
            } else {
                format!("{cell:>width$}")
            }
        };
        format!("{}\n", row.iter().enumerate().map(cell).collect::<Vec<_>>().join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}

/// Escapes control characters, so that a value cannot move the cursor or break a line.
pub fn printable(text: &str) -> String {
    let escape = |character: char| {
        if character.is_control() { character.escape_default().collect() } else { String::from(character) }
    };
    text.chars().map(escape).collect()
}

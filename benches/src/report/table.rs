//! A Markdown table whose columns also line up as plain text.

use std::fmt;

pub struct Table {
    /// The headings come first.
    rows: Vec<Vec<String>>,
    /// This many columns are aligned to the left; the rest hold numbers.
    text_columns: usize,
}

impl Table {
    pub fn new<'a>(headings: impl IntoIterator<Item = &'a str>, text_columns: usize) -> Self {
        let rows = vec![headings.into_iter().map(str::to_owned).collect()];
        Self { rows, text_columns }
    }

    pub fn push(&mut self, row: impl IntoIterator<Item = String>) {
        self.rows.push(row.into_iter().collect());
    }

    pub fn is_empty(&self) -> bool {
        self.rows.len() == 1
    }

    fn width(&self, column: usize) -> usize {
        let cells = self.rows.iter().filter_map(|row| row.get(column));
        cells.map(|cell| cell.chars().count()).fold(3, usize::max)
    }

    fn write_row(&self, f: &mut fmt::Formatter<'_>, row: &[String]) -> fmt::Result {
        for (column, cell) in row.iter().enumerate() {
            let width = self.width(column);
            if column < self.text_columns {
                write!(f, "| {cell:<width$} ")?;
            } else {
                write!(f, "| {cell:>width$} ")?;
            }
        }
        writeln!(f, "|")
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rule = |column| {
            let end = if column < self.text_columns { '-' } else { ':' };
            format!("{end:->width$}", width = self.width(column))
        };
        self.write_row(f, &self.rows[0])?;
        self.write_row(f, &(0..self.rows[0].len()).map(rule).collect::<Vec<_>>())?;
        self.rows[1..]
            .iter()
            .try_for_each(|row| self.write_row(f, row))
    }
}

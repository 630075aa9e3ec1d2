//! What a command prints. All of it passes through here, and is made harmless on the way.

use std::env;
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use comfy_table::{CellAlignment, presets};
use ratatui::crossterm::style::Stylize;
use serde_json::Value;

use crate::error::{Error, tell};
use crate::text::harmless;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Heading,
    Warning,
    Bad,
}

/// A command's result, for people and for programs.
pub struct Report {
    json: Value,
    lines: Vec<(Tone, String)>,
    /// For standard error, with or without `--json`.
    notes: Vec<String>,
    pub code: ExitCode,
}

/// A table's row, with one cell for each heading.
pub type Row<const N: usize> = (Tone, [String; N]);

impl Report {
    pub fn new(json: Value) -> Self {
        Self {
            json,
            lines: Vec::new(),
            notes: Vec::new(),
            code: ExitCode::SUCCESS,
        }
    }

    pub fn line(&mut self, line: &str) {
        self.lines.push((Tone::Plain, harmless(line)));
    }

    pub fn note(&mut self, note: impl Into<String>) {
        self.notes.push(note.into());
    }

    /// Adds a table, unless it is empty. A heading that starts with `>` aligns its column right.
    pub fn table<const N: usize>(&mut self, headings: [&str; N], rows: Vec<Row<N>>) {
        if rows.is_empty() {
            return;
        }
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING);
        table.set_header(headings.map(|heading| heading.trim_start_matches('>')));
        table.add_rows((rows.iter()).map(|(_, cells)| cells.iter().map(|cell| harmless(cell))));
        for (column, heading) in table.column_iter_mut().zip(headings) {
            column.set_padding((0, 2));
            if heading.starts_with('>') {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        if !self.lines.is_empty() {
            self.line("");
        }
        let tones = [Tone::Heading]
            .into_iter()
            .chain(rows.iter().map(|row| row.0));
        let lines = table.lines().map(|line| line.trim_end().to_owned());
        self.lines.extend(tones.zip(lines));
    }

    pub fn print(self, as_json: bool) -> Result<ExitCode, Error> {
        let has_colour = has_colour();
        let paint = |(tone, line): (Tone, String)| match tone {
            Tone::Heading if has_colour => format!("{}\n", line.bold()),
            Tone::Warning if has_colour => format!("{}\n", line.dark_yellow()),
            Tone::Bad if has_colour => format!("{}\n", line.dark_red()),
            _ => line + "\n",
        };
        let text = if as_json {
            in_ascii(&format!("{:#}\n", self.json))
        } else {
            self.lines.into_iter().map(paint).collect()
        };
        forgive_closed_pipe(io::stdout().write_all(text.as_bytes()))?;
        self.notes.iter().for_each(|note| tell(note));
        Ok(self.code)
    }
}

/// JSON lets a string hold characters that a terminal obeys, such as U+009B.
pub fn in_ascii(json: &str) -> String {
    let mut ascii = String::with_capacity(json.len());
    for unit in json.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => ascii.push(byte.into()),
            _ => ascii += &format!("\\u{unit:04x}"),
        }
    }
    ascii
}

/// A reader such as `head` has all that it wants.
pub fn forgive_closed_pipe(written: io::Result<()>) -> Result<(), Error> {
    match written {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

pub fn is_screen() -> bool {
    io::stdout().is_terminal() && env::var_os("TERM").is_none_or(|term| term != "dumb")
}

pub fn has_colour() -> bool {
    is_screen() && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

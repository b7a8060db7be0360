//! A table that can be written as aligned text or as CSV.

use std::fmt::Display;
use std::io::{self, Write};

use blackreel_schemas::Usd;
use blackreel_schemas::duration::format_millis;
use blackreel_schemas::report::escape_csv_cell;
use comfy_table::{CellAlignment, presets};

use super::sanitize::{sanitize_line, truncate_line};

pub struct ReportTable {
    column_names: Vec<String>,
    rows: Vec<Vec<TableCell>>,
}

/// A value in two forms: formatted for the terminal, and exact for CSV.
pub struct TableCell {
    display_text: String,
    csv_text: String,
    is_number: bool,
}

impl TableCell {
    pub fn from_text(text: impl Display) -> Self {
        let text = text.to_string();
        Self {
            display_text: sanitize_line(&text),
            csv_text: escape_csv_cell(&text),
            is_number: false,
        }
    }

    /// Text that is truncated to `width` characters on the terminal.
    pub fn from_truncated_text(text: &str, width: usize) -> Self {
        Self { display_text: truncate_line(text, width), ..Self::from_text(text) }
    }

    pub fn from_number(number: impl Display) -> Self {
        Self::from_numeric_forms(&number, &number)
    }

    /// An `amount` of `None` is an unknown price.
    pub fn from_cost(amount: Option<Usd>) -> Self {
        amount.map_or_else(
            || Self::from_numeric_forms("unpriced", ""),
            |amount| Self::from_numeric_forms(amount, amount.to_dollars()),
        )
    }

    pub fn from_millis(millis: Option<f64>) -> Self {
        millis.map_or_else(Self::empty, |millis| {
            Self::from_numeric_forms(format_millis(millis), millis)
        })
    }

    pub fn empty() -> Self {
        Self::from_number("")
    }

    /// Prefixes the terminal text with `prefix`, such as `~`, if `condition` is true.
    pub fn with_prefix_if(self, prefix: &str, condition: bool) -> Self {
        if condition {
            Self { display_text: format!("{prefix}{}", self.display_text), ..self }
        } else {
            self
        }
    }

    /// Hides the cell on the terminal if `condition` is true. CSV output is unaffected.
    pub fn hide_if(self, condition: bool) -> Self {
        if condition { Self { display_text: String::new(), ..self } } else { self }
    }

    fn from_numeric_forms(display_value: impl Display, csv_value: impl Display) -> Self {
        Self {
            display_text: display_value.to_string(),
            csv_text: csv_value.to_string(),
            is_number: true,
        }
    }
}

impl ReportTable {
    pub fn new<'a>(column_names: impl IntoIterator<Item = &'a str>) -> Self {
        Self {
            column_names: column_names.into_iter().map(str::to_owned).collect(),
            rows: Vec::new(),
        }
    }

    pub fn add_row(&mut self, cells: impl IntoIterator<Item = TableCell>) {
        self.rows.push(cells.into_iter().collect());
    }

    /// Writes aligned text, omitting the columns whose cells are all empty.
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        if self.rows.is_empty() {
            return writeln!(out, "Nothing to show.");
        }
        let cells = |column: usize| self.rows.iter().map(move |row| &row[column]);
        let visible_columns: Vec<usize> = (0..self.column_names.len())
            .filter(|&column| cells(column).any(|cell| !cell.display_text.is_empty()))
            .collect();
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING);
        table.set_header(visible_columns.iter().map(|&column| {
            sanitize_line(&self.column_names[column]).replace('_', " ").to_uppercase()
        }));
        table.add_rows(
            self.rows
                .iter()
                .map(|row| visible_columns.iter().map(|&column| &row[column].display_text)),
        );
        for (output_column, &column) in table.column_iter_mut().zip(&visible_columns) {
            output_column.set_padding((0, 2));
            if cells(column).all(|cell| cell.is_number) {
                output_column.set_cell_alignment(CellAlignment::Right);
            }
        }
        writeln!(out, "{}", table.trim_fmt())
    }

    pub fn write_csv(&self, out: &mut impl Write) -> io::Result<()> {
        let mut csv = csv::Writer::from_writer(Vec::new());
        csv.write_record(self.column_names.iter().map(|name| escape_csv_cell(name)))?;
        for row in &self.rows {
            csv.write_record(row.iter().map(|cell| &cell.csv_text))?;
        }
        out.write_all(&csv.into_inner().map_err(csv::IntoInnerError::into_error)?)
    }
}

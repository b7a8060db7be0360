//! Prints reports as terminal tables, JSON or CSV. Much of the text comes from models and tools, so
//! terminal control codes and spreadsheet formulas are escaped.

pub mod costs;
pub mod findings;
mod output_format;
pub mod runs;
mod sanitize;
mod table;
mod terminal;

pub use self::output_format::OutputFormat;
pub use self::sanitize::{sanitize_line, sanitize_lines};
pub use self::table::{ReportTable, TableCell};
pub use self::terminal::{format_diff, print_notices, prompt_for_confirmation};

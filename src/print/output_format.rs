//! The `--json` and `--csv` flags.

use std::io::{self, Write};

use serde::Serialize;

use super::ReportTable;

#[derive(Clone, Copy, clap::Args)]
#[group(multiple = false)]
pub struct OutputFormat {
    /// Print JSON, as the API does
    #[arg(long)]
    json: bool,
    /// Print CSV
    #[arg(long)]
    csv: bool,
}

impl OutputFormat {
    pub fn is_human_readable(&self) -> bool {
        !self.json && !self.csv
    }

    pub fn print(&self, report: &impl Serialize, table: &ReportTable) -> io::Result<()> {
        let out = &mut io::BufWriter::new(io::stdout().lock());
        if self.json {
            serde_json::to_writer_pretty(&mut *out, report)?;
            writeln!(out)?;
        } else if self.csv {
            table.write_csv(out)?;
        } else {
            table.write(out)?;
        }
        out.flush()
    }
}

//! Reports that need both the analysis and the store, for the CLI, the API and the pages.

mod diff;
mod queries;
mod step;

pub use self::diff::{
    ChangeSubject, DiffInput, DiffStep, DiffTotals, RunDiff, StepChange, StepPair,
};
pub use self::queries::ReportQueries;
pub use self::step::{ExchangeItems, ItemCost, StepContent};

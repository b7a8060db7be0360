//! The parameters of the reports that list, search, compare or export runs.

use std::num::ParseFloatError;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::CommonParameters;
use super::parameter::{InvalidQueryError, Parameter, parse_field, parse_required_field};
use crate::report::{CostFilter, RunFilter, RunOutcome};
use crate::{FindingKind, Id, Usd};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct RunParameters {
    /// Only runs that are ok, failed or open
    #[cfg_attr(feature = "clap", arg(long))]
    outcome: Option<Parameter<RunOutcome>>,
    /// Only the runs of this launch
    #[cfg_attr(feature = "clap", arg(long, value_name = "ID"))]
    launch: Option<Parameter<Id>>,
    /// Only runs with this kind of finding
    #[cfg_attr(feature = "clap", arg(long, value_name = "KIND"))]
    finding: Option<Parameter<FindingKind>>,
    /// Only runs that cost at least this many dollars
    #[cfg_attr(feature = "clap", arg(long, value_name = "DOLLARS"))]
    min_cost: Option<Parameter<CostThreshold>>,
    /// The id of the last run on the previous page
    #[cfg_attr(feature = "clap", arg(skip))]
    before: Option<Parameter<Id>>,
    #[cfg_attr(feature = "clap", command(flatten))]
    #[serde(flatten)]
    pub common: CommonParameters,
}

#[derive(Deserialize, JsonSchema)]
pub struct SearchParameters {
    /// Search terms that must all occur in one step
    #[schemars(required)]
    q: Option<Parameter<String>>,
    #[serde(flatten)]
    pub runs: RunParameters,
}

#[derive(Deserialize, JsonSchema)]
pub struct DiffParameters {
    /// The first run
    #[schemars(required)]
    a: Option<Parameter<String>>,
    /// The second run
    #[schemars(required)]
    b: Option<Parameter<String>>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct CassetteParameters {
    /// The id, id prefix or name of a run or launch, or `last` or `last-failed`
    #[schemars(required)]
    run: Option<Parameter<String>>,
}

/// A decimal number of dollars, with an optional `$` prefix.
#[derive(JsonSchema)]
#[schemars(with = "f64")]
struct CostThreshold(Usd);

impl RunParameters {
    pub fn to_filter(&self) -> Result<RunFilter, InvalidQueryError> {
        let CostFilter { since, until, limit, app, model, tool, tags, .. } =
            self.common.to_filter()?;
        Ok(RunFilter {
            since,
            until,
            limit,
            app,
            model,
            tool,
            tags,
            before: parse_field!(self.before)?,
            outcome: parse_field!(self.outcome)?,
            launch: parse_field!(self.launch)?,
            finding: parse_field!(self.finding)?.map(|kind| kind.to_string()),
            min_cost: parse_field!(self.min_cost)?.map(|amount| amount.0),
        })
    }
}

impl AsMut<CommonParameters> for RunParameters {
    fn as_mut(&mut self) -> &mut CommonParameters {
        &mut self.common
    }
}

impl SearchParameters {
    pub fn parse_terms(&self) -> Result<String, InvalidQueryError> {
        parse_required_field!(self.q)
    }
}

impl DiffParameters {
    pub fn parse_selectors(&self) -> Result<[String; 2], InvalidQueryError> {
        Ok([parse_required_field!(self.a)?, parse_required_field!(self.b)?])
    }
}

impl CassetteParameters {
    pub fn from_run(selector: String) -> Self {
        Self { run: Some(selector.into()) }
    }

    pub fn parse_selector(&self) -> Result<String, InvalidQueryError> {
        parse_required_field!(self.run)
    }
}

impl FromStr for CostThreshold {
    type Err = ParseFloatError;

    fn from_str(text: &str) -> Result<Self, ParseFloatError> {
        Ok(Self(Usd::from_dollars(text.trim_start_matches('$').parse()?)))
    }
}

//! The parameters of the reports that aggregate exchanges: costs, totals and findings.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::CommonParameters;
use super::parameter::{InvalidQueryError, Parameter, parse_field};
use crate::FindingKind;
use crate::report::costs::MAIN_AGENT;
use crate::report::{CostFilter, FindingFilter, GroupBy};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct CostParameters {
    /// tool, server, model, app, run, turn, agent, hour, day, month or tag:KEY [default: tool]
    #[cfg_attr(feature = "clap", arg(long, value_name = "GROUP"))]
    #[schemars(with = "Option<String>")]
    by: Option<Parameter<GroupBy>>,
    #[cfg_attr(feature = "clap", command(flatten))]
    #[serde(flatten)]
    pub totals: TotalsParameters,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct TotalsParameters {
    #[cfg_attr(feature = "clap", command(flatten))]
    #[serde(flatten)]
    turns: TurnParameters,
    #[cfg_attr(feature = "clap", command(flatten))]
    #[serde(flatten)]
    scope: ScopeParameters,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct FindingParameters {
    /// Only this kind, such as cache_miss or tool_loop
    #[cfg_attr(feature = "clap", arg(long))]
    kind: Option<Parameter<FindingKind>>,
    #[cfg_attr(feature = "clap", arg(skip))]
    #[serde(flatten)]
    turns: TurnParameters,
    #[cfg_attr(feature = "clap", command(flatten))]
    #[serde(flatten)]
    scope: ScopeParameters,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
struct TurnParameters {
    /// Only this turn
    #[cfg_attr(feature = "clap", arg(long, value_name = "N"))]
    turn: Option<Parameter<u32>>,
    /// Only this sub-agent, or "(main)"
    #[cfg_attr(feature = "clap", arg(long))]
    agent: Option<Parameter<String>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
struct ScopeParameters {
    /// Only this run or launch
    #[cfg_attr(feature = "clap", arg(long))]
    run: Option<Parameter<String>>,
    /// Only the tools of this MCP server
    #[cfg_attr(feature = "clap", arg(long, value_name = "NAME"))]
    mcp_server: Option<Parameter<String>>,
    #[cfg_attr(feature = "clap", command(flatten))]
    #[serde(flatten)]
    common: CommonParameters,
}

impl CostParameters {
    /// Selects the bill of one run or launch, by tool.
    pub fn from_run(selector: String) -> Self {
        let mut parameters = Self::default();
        parameters.totals.scope.run = Some(selector.into());
        parameters
    }

    pub fn parse_group(&self) -> Result<GroupBy, InvalidQueryError> {
        Ok(parse_field!(self.by)?.unwrap_or(GroupBy::Tool))
    }
}

impl TotalsParameters {
    pub fn to_filter(&self) -> Result<CostFilter, InvalidQueryError> {
        build_cost_filter(&self.scope, &self.turns)
    }
}

impl FindingParameters {
    pub fn to_filter(&self) -> Result<FindingFilter, InvalidQueryError> {
        let exchanges = build_cost_filter(&self.scope, &self.turns)?;
        Ok(FindingFilter { exchanges, kind: parse_field!(self.kind)? })
    }
}

impl AsMut<CommonParameters> for CostParameters {
    fn as_mut(&mut self) -> &mut CommonParameters {
        self.totals.as_mut()
    }
}

impl AsMut<CommonParameters> for TotalsParameters {
    fn as_mut(&mut self) -> &mut CommonParameters {
        &mut self.scope.common
    }
}

impl AsMut<CommonParameters> for FindingParameters {
    fn as_mut(&mut self) -> &mut CommonParameters {
        &mut self.scope.common
    }
}

fn build_cost_filter(
    scope: &ScopeParameters,
    turns: &TurnParameters,
) -> Result<CostFilter, InvalidQueryError> {
    let common_filter = scope.common.to_filter()?;
    // The store represents the top-level agent as an empty name.
    let to_stored_name = |agent: String| if agent == MAIN_AGENT { String::new() } else { agent };
    Ok(CostFilter {
        run: parse_field!(scope.run)?,
        server: parse_field!(scope.mcp_server)?,
        turn: parse_field!(turns.turn)?,
        agent: parse_field!(turns.agent)?.map(to_stored_name),
        ..common_filter
    })
}
